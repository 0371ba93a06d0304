//! The job's own changes in a dataset. They go to the real folder, but before the call returns, every
//! node must have stopped serving what it makes stale.

use std::mem::MaybeUninit;

use rustix::fd::{AsRawFd, RawFd};
use rustix::fs::{self, Access, CWD, FileType, Mode, OFlags};
use stoker_protocol::datasets::listing::{self, Listed};
use stoker_protocol::datasets::state::{ANY_PATH, announcement};
use stoker_protocol::datasets::status::Status;
use stoker_protocol::datasets::{checksum, extension, is_code, owner, split};
use stoker_protocol::tuning::LEAST_SAMPLES;

use super::changes::Change;
use super::{LastLink, Location, folder_cache, is_on_way_to_mount, locate};
use crate::descriptors::{live, locks};
use crate::store::datasets::link::DatasetLink;
use crate::store::datasets::{self, Dataset};
use crate::sys::borrow;
use crate::sys::text::{PathBuffer, own_link, read_link};

/// What is left to do once the kernel has made the change.
pub struct Pending {
    /// Where `path` starts from.
    folder: RawFd,
    path: Vec<u8>,
    check: AfterChange,
}

enum AfterChange {
    /// With a file server's clock behind, a new file may seem to be older than the launch.
    Created,
    /// A folder or link that paths lead through, with its inode.
    Moved(u64),
    /// A folder whose permissions may have changed.
    Restricted,
}

/// For a call on `path` from `folder`, or with an empty path on that descriptor itself.
#[inline(never)]
pub fn before_call(folder: RawFd, path: &[u8], change: Change) -> Option<Box<Pending>> {
    if path.is_empty() {
        return before_on(folder, change);
    }
    let name = &path[..=path.iter().rposition(|&byte| byte != b'/')?];
    let text = &mut PathBuffer::new();
    if let Ok(Location::Live { dataset, .. }) = locate(folder, name, LastLink::Keep, text) {
        return before(dataset, text, change);
    }
    let start = if folder < 0 { CWD } else { borrow(folder) };
    if matches!(change, Change::Move | Change::Replace) && is_on_way_to_mount(split(name).1) {
        let above =
            fs::statat(start, name, fs::AtFlags::SYMLINK_NOFOLLOW).ok().map(Status::from)?;
        live::open_for_real(None);
        return Some(Box::new(Pending {
            folder,
            path: name.into(),
            check: AfterChange::Moved(above.inode),
        }));
    }
    let is_link = || fs::readlinkat_raw(start, name, &mut [MaybeUninit::uninit()]).is_ok();
    let target = || fs::openat(start, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    before_on((follows(change) && is_link()).then(target)??.as_raw_fd(), change)
}

/// A lock file guards the files beside it, which somebody outside the job may change at any time, as
/// LMDB's does. So those are left to the file system from now on, except for samples and code.
pub fn before_lock(fd: RawFd, is_exclusive: bool) -> Option<()> {
    let is_writable =
        || fs::fcntl_getfl(borrow(fd)).is_ok_and(|it| it & OFlags::RWMODE != OFlags::RDONLY);
    let (dataset, absolute) = (is_exclusive || is_writable()).then(|| dataset_of(fd))??;
    let (link, folder) = (dataset.link()?, split(dataset.relative(&absolute)).0);
    // It is announced last, as if it were an inode.
    let guard = checksum(&dataset.absolute(folder)) >> 2;
    (!link.state.is_changed(guard)).then_some(())?;
    let real =
        fs::open(dataset.absolute(folder), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let listed = listing::read(real.ok()?, usize::MAX).ok()?;
    let may_be_guarded = |it: &Listed| {
        matches!(it.file_type(), FileType::RegularFile | FileType::Unknown)
            && !is_code(it.name)
            && !locks::is_lock_file(it.name)
    };
    let mut files = Vec::from_iter(listing::children(&listed).filter(may_be_guarded));
    files.sort_unstable_by_key(|it| extension(it.name));
    let kinds = files.chunk_by(|a, b| extension(a.name) == extension(b.name));
    kinds
        .filter(|kind| kind.len() < LEAST_SAMPLES)
        .flatten()
        .for_each(|it| announce(link, it.inode, true));
    link.announce(announcement(guard, false));
    Some(())
}

/// The dataset that holds what `fd` is open on, with its path, which only the kernel knows.
pub fn dataset_of(fd: RawFd) -> Option<(&'static Dataset, PathBuffer)> {
    let mut path = PathBuffer::new();
    read_link(&own_link(fd), &mut path).ok()?;
    Some((datasets::holding(&path)?, path))
}

fn follows(change: Change) -> bool {
    matches!(change, Change::Alter | Change::Write)
}

fn before_on(fd: RawFd, change: Change) -> Option<Box<Pending>> {
    dataset_of(fd).and_then(|(dataset, path)| before(dataset, &path, change))
}

fn before(dataset: &'static Dataset, absolute: &[u8], change: Change) -> Option<Box<Pending>> {
    use Change::*;
    let (link, path) = (dataset.link()?, dataset.relative(absolute));
    if matches!(change, Create | CreateLink) {
        announce_folder(dataset, link, path);
        announce_recalled(dataset, link, path, false);
        return None;
    }
    let found = if follows(change) { fs::stat(absolute) } else { fs::lstat(absolute) }
        .map(Status::from)
        .ok();
    if matches!(change, Remove | Replace | Move) || change == Write && found.is_none() {
        announce_folder(dataset, link, path);
    }
    let kind = found.map(|it| it.kind());
    match found.filter(|it| link.state.predates_launch(it) || link.state.is_changed(it.inode)) {
        _ if change == Write && kind == Some(FileType::Directory) => {}
        Some(old) => announce(link, old.inode, follows(change)),
        // Somebody outside the job may have touched, replaced or removed what is being served.
        None => announce_recalled(dataset, link, path, follows(change)),
    }
    let check = match (kind, change) {
        (None, Write) => AfterChange::Created,
        (Some(FileType::Directory), Alter | AlterLink) => AfterChange::Restricted,
        (Some(FileType::Directory), Move | Replace)
        | (Some(FileType::Symlink), Move | Replace | Remove) => {
            live::open_for_real(None);
            AfterChange::Moved(found?.inode)
        }
        _ => return None,
    };
    if matches!(check, AfterChange::Restricted) {
        live::open_for_real(None);
    }
    Some(Box::new(Pending { folder: libc::AT_FDCWD, path: absolute.into(), check }))
}

/// Before a name comes or goes at `path`. It is done once for each folder and process.
fn announce_folder(dataset: &Dataset, link: &DatasetLink, path: &[u8]) {
    let (folder, stamp) = (split(path).0, link.state.stamp());
    let (absolute, key) = (dataset.absolute(folder), dataset.keys.folder(folder));
    let done = folder_cache::Key::announced(stamp, &absolute);
    if path.is_empty() || done.is_known() {
        return;
    }
    let Ok(found) = fs::stat(&absolute[..]).map(Status::from) else { return };
    if link.state.predates_launch(&found) {
        announce(link, found.inode, false);
    } else if !link.state.is_changed(found.inode) {
        link.recall(link.folder_owner(&key), &key, true)
            .inspect(|&inode| announce(link, inode, false));
        announce_recalled(dataset, link, folder, false);
    }
    done.remember();
}

fn announce_recalled(dataset: &Dataset, link: &DatasetLink, path: &[u8], may_write: bool) {
    let (keys, target) = (dataset.keys, dataset.keys.target(path));
    let by_name = (link.folder_owner(&keys.folder(split(path).0)), keys.name(path));
    let by_contents = owner(link.owners, &target).map(|node| (node, target));
    for (node, key) in by_contents.into_iter().chain([by_name]) {
        link.recall(node, &key, false).inspect(|&inode| announce(link, inode, may_write));
    }
}

pub fn announce(link: &DatasetLink, inode: u64, may_write: bool) {
    live::open_for_real(Some(inode));
    link.announce(announcement(inode, may_write));
}

impl Pending {
    pub fn finish(self) {
        let start = if self.folder < 0 { CWD } else { borrow(self.folder) };
        let path = &self.path[..];
        let found =
            || fs::statat(start, path, fs::AtFlags::SYMLINK_NOFOLLOW).ok().map(Status::from);
        match self.check {
            AfterChange::Created => _ = found().and_then(|found| after_creation(path, found)),
            AfterChange::Moved(inode) if found().is_some_and(|it| it.inode == inode) => {}
            AfterChange::Restricted if fs::access(path, Access::EXEC_OK).is_ok() => {}
            _ => datasets::links().for_each(|link| link.announce(ANY_PATH)),
        }
    }
}

fn after_creation(absolute: &[u8], found: Status) -> Option<()> {
    if found.kind().is_symlink() {
        let target = fs::open(absolute, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let (dataset, path) = dataset_of(target.as_raw_fd())?;
        announce_folder(dataset, dataset.link()?, dataset.relative(&path));
        return after_creation(&path, fs::fstat(&target).ok()?.into());
    }
    let link = datasets::holding(absolute)?.link()?;
    link.state.predates_launch(&found).then(|| link.announce(announcement(found.inode, true)))
}
