//! Lists a folder. A snapshot has `.` and `..`, and then its names in byte order. A dataset has the real
//! folder's own order. Names that were made with `--writes` come last.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use rustix::fd::RawFd;
use rustix::fs::{self, Mode, OFlags, SeekFrom};
use stoker_format::{Kind, ROOT};
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::datasets::join;
use stoker_protocol::datasets::listing::{self, Listed, kind_of};
use stoker_protocol::frames::Request;

use super::file::OpenFile;
use super::position::Position;
use super::{live, locks};
use crate::store::datasets::file::LiveFile;
use crate::store::mounts;
use crate::store::node::Inode;
use crate::sys::borrow;
use crate::{Errno, Result};

#[derive(Default)]
pub struct Listing {
    /// The number of a packed entry, and past those, of a byte of `unpacked`.
    pub position: Position,
    /// As they were when the listing first reached them.
    unpacked: Mutex<Option<Vec<u8>>>,
}

/// Fills `out` and moves on. Returns false at the end.
pub fn next(fd: RawFd, folder: &OpenFile, out: &mut libc::dirent64) -> Result<bool> {
    if folder.kind() != Kind::Directory || folder.is_path_only() {
        return Err(if folder.is_path_only() { Errno::BADF } else { Errno::NOTDIR });
    }
    let (position, node) = (&folder.listing.position, folder.node());
    let at = position.update(|at| at).unwrap_or(0);
    let mut fill = |Listed { name, inode, kind }: Listed, next: u64| {
        position.update(|_| next);
        (out.d_ino, out.d_off, out.d_type) = (inode, next as i64, kind);
        let used = std::mem::offset_of!(libc::dirent64, d_name) + name.len() + 1;
        out.d_reclen = used.next_multiple_of(8) as u16;
        out.d_name[..name.len()].copy_from_slice(bytemuck::cast_slice(name));
        out.d_name[name.len()] = 0;
        true
    };
    let packed_count = node.map_or(0, |node| 2 + children(node).len() as u64);
    if let Some(node) = node.filter(|_| at < packed_count) {
        return Ok(fill(packed_entry(node, at as u32), at + 1));
    }
    // Never waits: the holder may be the code that a handler interrupted, or gone by a fork.
    let (mut held, mut unshared) = (folder.listing.unpacked.try_lock().ok(), None);
    let unpacked = held.as_deref_mut().unwrap_or(&mut unshared);
    if at == packed_count || unpacked.is_none() {
        *unpacked = Some(match (node, folder.live()) {
            (Some(node), _) => beyond_pack(node)?,
            (_, live) => of_dataset(fd, live.ok_or(Errno::NOTDIR)?)?,
        });
    }
    let rest = unpacked.as_ref().and_then(|it| it.get((at - packed_count) as usize..));
    Ok(rest.and_then(Listed::first).is_some_and(|it| fill(it, at + it.encoded_bytes() as u64)))
}

fn children(node: Inode) -> std::ops::Range<u32> {
    node.ancestor_path().map_or_else(|| node.pack.index.children(node.entry()), |_| 0..0)
}

fn packed_entry(folder: Inode, number: u32) -> Listed<'static> {
    let (name, node): (&[u8], _) = match number {
        0 => (b".", folder),
        1 => (b"..", folder.with_id(folder.entry().parent)),
        _ => {
            let child = folder.with_id(children(folder).start + number - 2);
            (folder.pack.index.name(child.entry()), child)
        }
    };
    Listed { name, inode: node.inode(), kind: kind_of(node.entry().mode.into()) }
}

fn beyond_pack(folder: Inode) -> Result<Vec<u8>> {
    let mut listed = Vec::new();
    let Some(ancestor) = folder.ancestor_path() else {
        let is_packed = |name: &[u8]| folder.pack.index.child(folder.id, name).is_some();
        return add_written(folder.writes_folder(), is_packed, &mut listed).map(|()| listed);
    };
    let below = mounts::all().iter().filter(|mount| mount.is_below(ancestor));
    let names =
        below.filter_map(|mount| mount.real[ancestor.len()..].split(|&it| it == b'/').nth(1));
    let (inode, kind) = (1 + u64::from(ROOT), libc::DT_DIR);
    BTreeSet::from_iter(names)
        .into_iter()
        .try_for_each(|name| Listed { name, inode, kind }.append_to(&mut listed))?;
    Ok(listed)
}

/// Adds the names in the folder for `writes` in byte order, unless the folder has them already.
fn add_written(
    writes: Option<Vec<u8>>,
    has: impl Fn(&[u8]) -> bool,
    listed: &mut Vec<u8>,
) -> Result<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let written = match writes.map(|path| fs::open(path, flags, Mode::empty())) {
        None | Some(Err(Errno::NOENT | Errno::NOTDIR)) => return Ok(()),
        Some(opened) => listing::read(opened?, usize::MAX)?,
    };
    let is_new = |it: &Listed| it.name != locks::FOLDER_NAME && !has(it.name);
    let mut new = Vec::from_iter(listing::children(&written).filter(is_new));
    new.sort_unstable_by_key(|entry| entry.name);
    new.into_iter().try_for_each(|entry| entry.append_to(listed))
}

fn of_dataset(fd: RawFd, folder: &LiveFile) -> Result<Vec<u8>> {
    let (dataset, path) = (folder.dataset, folder.path());
    let is_served = live::is_served(fd, folder)? && !folder.is_orphaned();
    let real = match is_served.then(|| from_agent(folder, &dataset.absolute(&path))).flatten() {
        Some(listed) => listed,
        // It has been moved or removed, and only in the second case would it be empty.
        None if !live::give_up(fd, folder)? => return Err(Errno::NOENT),
        None => match fs::seek(borrow(fd), SeekFrom::Start(0))
            .and_then(|_| listing::read(borrow(fd), usize::MAX))
        {
            Err(Errno::NOENT) => Vec::new(),
            listed => listed?,
        },
    };
    let Some((mount, source)) = dataset
        .mount
        .and_then(|it| Some((it, it.source.as_ref()?)))
        .filter(|it| it.0.changes_listings())
    else {
        return Ok(real);
    };
    let is_hidden = |entry: &Listed| {
        let path = join(&path, entry.name);
        let hides = |is_folder| {
            source.exclusions.matches(std::ffi::OsStr::from_bytes(&path).as_ref(), is_folder)
        };
        let is_folder = || dataset.status(&path, true).is_ok_and(|it| it.kind().is_dir());
        !entry.is_dots() && (hides(false) || hides(true) && is_folder())
    };
    let (mut listed, mut names) = (Vec::new(), BTreeSet::new());
    for entry in
        listing::entries(&real).filter(|entry| source.exclusions.is_empty() || !is_hidden(entry))
    {
        entry.append_to(&mut listed)?;
        names.extend(mount.writes.as_ref().map(|_| entry.name));
    }
    let writes = mount.writes.as_ref().map(|writes| join(writes, &path));
    add_written(writes, |name| names.contains(name), &mut listed).map(|()| listed)
}

/// Each reply starts with the folder's version and the listing's length.
fn from_agent(folder: &LiveFile, absolute: &[u8]) -> Option<Vec<u8>> {
    let (client, mut listed, mut head) = (&folder.dataset.link()?.client, Vec::new(), None);
    while head.is_none_or(|[_, length]: [u64; 2]| (listed.len() as u64) < length) {
        let (offset, mut reply) = (listed.len() as u64, Vec::new());
        let question =
            Question { verb: Request::LIST, offset, body: absolute, ..Question::default() };
        client.ask(client.own_node, question, Reply::Any(&mut reply))?;
        let (start, part) = reply.split_first_chunk::<16>()?;
        (*head.get_or_insert(bytemuck::cast(*start)) == bytemuck::cast::<_, [u64; 2]>(*start))
            .then_some(())?;
        listed.try_reserve_exact((head?[1] - offset) as usize).ok()?;
        listed.extend_from_slice(part);
    }
    Some(listed)
}
