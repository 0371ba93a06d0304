//! Lists a folder: `.` and `..`, the packed names in byte order, then names that are not packed.

use std::sync::Mutex;

use rustix::fs::{
    AtFlags, Mode, OFlags, {self},
};
use stoker_format::{Kind, ROOT};

use super::file::OpenFile;
use super::locks;
use crate::store::mounts;
use crate::store::node::Inode;
use crate::{Errno, Result};

/// Holds the names that are not packed, as they were when the listing first reached them.
#[derive(Default)]
pub struct Listing(Mutex<Vec<UnpackedEntry>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UnpackedEntry {
    name: Vec<u8>,
    inode: u64,
    mode: u32,
}

/// Fills `out` and moves on. Returns false at the end.
pub fn next(folder: &OpenFile, out: &mut libc::dirent64) -> Result<bool> {
    let node = folder.node().ok_or(Errno::NOTDIR)?;
    if node.kind() != Kind::Directory || folder.is_path_only() {
        return Err(if folder.is_path_only() { Errno::BADF } else { Errno::NOTDIR });
    }
    let at = folder.position.update(|at| at.saturating_add(1).min(i64::MAX as u64)).unwrap_or(0);
    let packed =
        node.ancestor_path().map_or_else(|| node.pack.index.children(node.entry()), |_| 0..0);
    let mut fill = |name: &[u8], inode, mode: u32| {
        (out.d_ino, out.d_off, out.d_type) = (inode, at as i64 + 1, (mode >> 12) as u8);
        let used = std::mem::offset_of!(libc::dirent64, d_name) + name.len() + 1;
        out.d_reclen = used.next_multiple_of(8) as u16;
        out.d_name[..name.len()].copy_from_slice(bytemuck::cast_slice(name));
        out.d_name[name.len()] = 0;
        true
    };
    let mut fill_node = |name, node: Inode| fill(name, node.inode(), node.entry().mode.into());
    Ok(match at {
        0 => fill_node(b".", node),
        1 => fill_node(b"..", node.with_id(node.entry().parent)),
        _ if at - 2 < packed.len() as u64 => {
            let child = node.with_id(packed.start + (at - 2) as u32);
            fill_node(node.pack.index.name(child.entry()), child)
        }
        _ => {
            let number = (at - 2) as usize - packed.len();
            // Never waits: the holder may be the code that a handler interrupted, or gone by a fork.
            let (mut held, mut unshared) = (folder.listing.0.try_lock().ok(), Vec::new());
            let unpacked = held.as_deref_mut().unwrap_or(&mut unshared);
            if number == 0 || unpacked.is_empty() {
                let read = node
                    .ancestor_path()
                    .map(entries_toward_mounts)
                    .map_or_else(|| written_entries(node), Ok);
                *unpacked = read.inspect_err(|_| _ = folder.position.update(|_| at))?;
                unpacked.sort_unstable();
                unpacked.dedup_by(|a, b| a.name == b.name);
            }
            let found = unpacked.get(number).is_some_and(|e| fill(&e.name, e.inode, e.mode));
            folder.position.update(|_| at + u64::from(found));
            found
        }
    })
}

fn entries_toward_mounts(ancestor: &[u8]) -> Vec<UnpackedEntry> {
    let below = mounts::all().iter().filter(|mount| mount.is_below(ancestor));
    let name = |path: &[u8]| path.split(|&byte| byte == b'/').nth(1).map(Vec::from);
    let names = below.filter_map(|mount| name(&mount.real[ancestor.len()..]));
    names
        .map(|name| UnpackedEntry { name, inode: 1 + u64::from(ROOT), mode: libc::S_IFDIR })
        .collect()
}

fn written_entries(folder: Inode) -> Result<Vec<UnpackedEntry>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let real = match folder.writes_folder().map(|path| fs::open(path, flags, Mode::empty())) {
        None | Some(Err(Errno::NOENT | Errno::NOTDIR)) => return Ok(Vec::new()),
        Some(opened) => opened?,
    };
    let mut buffer = vec![std::mem::MaybeUninit::uninit(); 32 << 10];
    let (mut entries, mut unpacked) = (fs::RawDir::new(&real, &mut buffer), Vec::new());
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name().to_bytes();
        let is_new = ![b".", &b".."[..], locks::FOLDER_NAME].contains(&name)
            && folder.pack.index.child(folder.id, name).is_none();
        if is_new && let Ok(stat) = fs::statat(&real, name, AtFlags::SYMLINK_NOFOLLOW) {
            unpacked.push(UnpackedEntry {
                name: name.into(),
                inode: stat.st_ino,
                mode: stat.st_mode,
            });
        }
    }
    Ok(unpacked)
}
