//! The job's own changes in a cached folder. They go to the real folder, but before the call
//! returns, every node must have stopped serving what it makes stale.

use std::mem::MaybeUninit;

use rustix::fd::{AsRawFd, RawFd};
use rustix::fs::{
    Access, CWD, FileType, Mode, OFlags, {self},
};
use stoker_protocol::cache::state::ANY_PATH;
use stoker_protocol::cache::status::Status;

use super::changes::Change;
use super::{LastLink, Location, locate};
use crate::descriptors::cached;
use crate::store::cache::link::CacheLink;
use crate::store::cache::{
    CachedRoot, {self},
};
use crate::sys::borrow;
use crate::sys::text::{PathBuffer, own_link, read_link};

/// What is left to do once the kernel has made the change.
pub struct Pending {
    link: &'static CacheLink,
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
    if matches!(change, Change::Create | Change::CreateLink) {
        return None;
    }
    if path.is_empty() {
        return before_on(folder, change);
    }
    let name = &path[..=path.iter().rposition(|&byte| byte != b'/')?];
    let text = &mut PathBuffer::new();
    if let Ok(Location::Cached(cache)) = locate(folder, name, LastLink::Keep, text) {
        return before(cache, text, change);
    }
    let folder = if folder < 0 { CWD } else { borrow(folder) };
    let is_link = || fs::readlinkat_raw(folder, name, &mut [MaybeUninit::uninit()]).is_ok();
    let target = || fs::openat(folder, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    before_on((follows(change) && is_link()).then(target)??.as_raw_fd(), change)
}

fn follows(change: Change) -> bool {
    matches!(change, Change::Alter | Change::Write)
}

fn before(cache: &'static CachedRoot, path: &[u8], change: Change) -> Option<Box<Pending>> {
    use Change::*;
    let link = cache.link()?;
    let found =
        if follows(change) { fs::stat(path) } else { fs::lstat(path) }.map(Status::from).ok();
    let check = match (found.map(|it| (it.kind(), it)), change) {
        (Some((_, file)), _) if link.state.predates_launch(&file) => {
            announce(link, file.inode);
            return None;
        }
        (Some((FileType::Directory, _)), Alter | AlterLink) => AfterChange::Restricted,
        (Some((FileType::Directory, it)), Move | Replace) => AfterChange::Moved(it.inode),
        (Some((FileType::Symlink, it)), Move | Replace | Remove) => AfterChange::Moved(it.inode),
        (Some((FileType::Directory | FileType::Symlink, _)), _) => return None,
        _ => {
            // Somebody outside the job may have touched, replaced or removed a cached file.
            link.known_record(path).inspect(|record| announce(link, record.status.inode));
            (found.is_none() && change == Write).then_some(AfterChange::Created)?
        }
    };
    if !matches!(check, AfterChange::Created) {
        cached::open_for_real(None);
    }
    Some(Box::new(Pending { link, path: path.into(), check }))
}

/// For a change by way of a descriptor, or of a link from outside, whose path only the kernel knows.
fn before_on(fd: RawFd, change: Change) -> Option<Box<Pending>> {
    let mut path = PathBuffer::new();
    read_link(&own_link(fd), &mut path).ok()?;
    before(cache::holding(&path)?, &path, change)
}

impl Pending {
    pub fn finish(self) {
        let (link, path) = (self.link, &self.path[..]);
        match self.check {
            AfterChange::Created => {
                let created = fs::stat(path).map(Status::from).ok();
                created
                    .filter(|it| link.state.predates_launch(it))
                    .inspect(|it| link.announce(it.inode));
            }
            AfterChange::Moved(inode)
                if fs::lstat(path).is_ok_and(|it| Status::from(it).inode == inode) => {}
            AfterChange::Restricted if fs::access(path, Access::EXEC_OK).is_ok() => {}
            _ => link.announce(ANY_PATH),
        }
    }
}

fn announce(link: &CacheLink, inode: u64) {
    cached::open_for_real(Some(inode));
    link.announce(inode);
}
