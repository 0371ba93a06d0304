//! What stat and its kin say of an entry of a snapshot, or of a real file.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use stoker_format::Kind;
use stoker_format::layout::{MAX_NAME_BYTES, PAGE_BYTES};
use stoker_protocol::datasets::status::{Status, split_time};

use crate::store::node::Inode;

/// The kernel numbers its own anonymous devices upwards from zero, and never gets here.
const FIRST_DEVICE_MINOR: u32 = 0xf_0000;
const FILE_SYSTEM_TYPE: u32 = u32::from_be_bytes(*b"STOK");

static USER: AtomicU32 = AtomicU32::new(0);
static GROUP: AtomicU32 = AtomicU32::new(0);

/// A pack records no owners: its files belong to whoever reads them.
pub fn remember_owner() {
    USER.store(rustix::process::geteuid().as_raw(), Relaxed);
    GROUP.store(rustix::process::getegid().as_raw(), Relaxed);
}

pub fn modified(node: Inode) -> (i64, i64) {
    split_time(node.entry().mtime_ns)
}

/// False too where an ACL might decide.
pub fn may_read(status: &Status) -> bool {
    let bits = if status.user == USER.load(Relaxed) { 0o400 } else { 0o044 };
    status.mode & bits == bits
}

/// `out` arrives zeroed, here and below.
pub fn stat(node: Inode, out: &mut libc::stat) {
    let entry = node.entry();
    let size = if entry.kind() == Kind::Directory { PAGE_BYTES } else { entry.size };
    out.st_dev = libc::makedev(0, FIRST_DEVICE_MINOR + node.mount.number as u32);
    out.st_ino = node.inode();
    out.st_mode = entry.mode.into();
    // A count of 1 tells tree walkers not to infer the number of subfolders from it.
    let open_ended = node.mount.writes.is_some() || node.ancestor_path().is_some();
    out.st_nlink = if open_ended && entry.kind() == Kind::Directory { 1 } else { entry.links as _ };
    (out.st_uid, out.st_gid) = (USER.load(Relaxed), GROUP.load(Relaxed));
    (out.st_size, out.st_blksize) = (size as i64, PAGE_BYTES as _);
    out.st_blocks = (size.next_multiple_of(PAGE_BYTES) / 512) as i64;
    let time = modified(node);
    (out.st_atime, out.st_atime_nsec) = time;
    (out.st_mtime, out.st_mtime_nsec) = time;
    (out.st_ctime, out.st_ctime_nsec) = time;
}

#[inline]
pub fn real_stat(from: &Status, out: &mut libc::stat) {
    (out.st_dev, out.st_ino, out.st_mode) = (from.device, from.inode, from.mode);
    (out.st_nlink, out.st_uid, out.st_gid) = (from.links as _, from.user, from.group);
    (out.st_size, out.st_blocks) = (from.size as i64, from.blocks as i64);
    out.st_blksize = from.block_bytes as _;
    (out.st_atime, out.st_atime_nsec) = split_time(from.accessed_ns);
    (out.st_mtime, out.st_mtime_nsec) = split_time(from.modified_ns);
    (out.st_ctime, out.st_ctime_nsec) = split_time(from.changed_ns);
}

pub fn statx(from: &libc::stat, out: &mut libc::statx) {
    out.stx_mask = libc::STATX_BASIC_STATS;
    (out.stx_dev_major, out.stx_dev_minor) = (libc::major(from.st_dev), libc::minor(from.st_dev));
    (out.stx_ino, out.stx_mode) = (from.st_ino, from.st_mode as u16);
    (out.stx_uid, out.stx_gid, out.stx_nlink) = (from.st_uid, from.st_gid, from.st_nlink as _);
    (out.stx_size, out.stx_blocks) = (from.st_size as u64, from.st_blocks as u64);
    out.stx_blksize = from.st_blksize as u32;
    (out.stx_atime.tv_sec, out.stx_atime.tv_nsec) = (from.st_atime, from.st_atime_nsec as u32);
    (out.stx_mtime.tv_sec, out.stx_mtime.tv_nsec) = (from.st_mtime, from.st_mtime_nsec as u32);
    (out.stx_ctime.tv_sec, out.stx_ctime.tv_nsec) = (from.st_ctime, from.st_ctime_nsec as u32);
}

pub fn statfs(node: Inode, out: &mut libc::statfs64) {
    out.f_type = FILE_SYSTEM_TYPE.into();
    (out.f_bsize, out.f_frsize) = (PAGE_BYTES as _, PAGE_BYTES as _);
    out.f_blocks = node.pack.index.header.bytes.div_ceil(PAGE_BYTES);
    out.f_files = node.pack.index.entries.len() as u64;
    out.f_namelen = MAX_NAME_BYTES as _;
    let writes = node.mount.writes.as_ref().and_then(|path| rustix::fs::statvfs(&path[..]).ok());
    let free = writes.as_ref().map_or(0, |space| space.f_bavail * space.f_frsize / PAGE_BYTES);
    (out.f_blocks, out.f_bfree, out.f_bavail) = (out.f_blocks + free, free, free);
    out.f_flags = if writes.is_some() { 0 } else { libc::ST_RDONLY as _ };
}
