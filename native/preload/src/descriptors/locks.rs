//! A lock in a dataset is the real file's. In a snapshot with a folder for writes, the kernel takes
//! it on an empty stand-in file in that folder. So it excludes whoever it would exclude on the
//! folder's own file system, other nodes and other runs included.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use once_cell::race::OnceBox;
use rustix::fd::{OwnedFd, RawFd};
use rustix::fs::{
    Mode, OFlags, {self},
};
use stoker_protocol::datasets::status::Status;
use xxhash_rust::xxh3::xxh3_128;

use super::file::{OpenFile, Target};
use super::{handover, live, table};
use crate::store::datasets::file::LiveFile;
use crate::store::node::Inode;
use crate::sys::borrow;
use crate::sys::private_fd::PrivateFd;
use crate::{Errno, Result};

/// In the folder for writes. Listings of the mount leave it out.
pub const FOLDER_NAME: &[u8] = b".stoker-locks";

/// How SQLite's databases and LMDB's lock files start. Both libraries go on to read only if they
/// get EROFS, and would fail halfway if they got a descriptor that takes no writes.
const READ_ONLY_FALLBACKS: [&[u8]; 2] = [b"SQLite format 3\0", &0xBEEF_C0DE_u32.to_le_bytes()];
const LOCK_FILE_SUFFIXES: [&[u8]; 3] = [b"lock", b".lck", b".pid"];

/// The latest real files on which this process has taken an fcntl lock, and how many there were.
static LOCKED_INODES: [AtomicU64; 64] = [const { AtomicU64::new(0) }; _];
static LOCKED_COUNT: AtomicUsize = AtomicUsize::new(0);

/// As in libc/stoker.h. Linux keeps the two kinds of lock apart, and so do their stand-ins.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum LockApi {
    Flock,
    #[allow(dead_code, reason = "C makes the value")]
    Fcntl,
}

/// The stand-ins that one open file has locked. Closing them releases its locks.
#[derive(Default)]
pub struct Locks {
    /// By `LockApi`.
    stand_ins: [OnceBox<PrivateFd>; 2],
    /// The file's own descriptors now lead to the stand-in for flock.
    is_handed_over: AtomicBool,
}

pub fn is_lock_file(path: &[u8]) -> bool {
    LOCK_FILE_SUFFIXES.iter().any(|suffix| path.to_ascii_lowercase().ends_with(suffix))
}

/// Whether a file in a mount with a folder for writes may be opened for writing. Nothing can be
/// written even so, and an open that would empty it is refused unless it is named as a lock file.
pub fn may_open_for_writing(
    name: &[u8],
    size: u64,
    flags: i32,
    read_start: impl FnOnce(&mut [u8]) -> Result<usize>,
) -> Result<bool> {
    if size == 0 || flags & libc::O_TRUNC != 0 {
        return Ok(size == 0 || is_lock_file(name));
    }
    let mut start = [0; 16];
    read_start(&mut start)?;
    Ok(!READ_ONLY_FALLBACKS.iter().any(|magic| start.starts_with(magic)))
}

/// Closing any descriptor of a file releases the process's fcntl locks on it. So such a file gets
/// no placeholder, which could be replaced only by opening and closing one.
#[inline]
pub fn may_hold(file: &Status) -> bool {
    LOCKED_INODES.iter().take(LOCKED_COUNT.load(Relaxed)).any(|it| it.load(Relaxed) == file.inode)
}

/// The descriptor on which the kernel is to lock the file behind `fd`, or `None` if nobody can
/// hold a lock that conflicts.
///
/// A reader of a file with contents makes no stand-in for a shared lock: HDF5 takes one on every
/// file that it opens, which would cost the shared file system a new file for each.
pub fn target(file: &OpenFile, fd: RawFd, api: LockApi, exclusive: bool) -> Result<Option<RawFd>> {
    let node = match &file.target {
        Target::Live(live) => return real_target(file, live, fd, api),
        Target::Packed(node) => *node,
    };
    if node.mount.writes.is_none() || node.ancestor_path().is_some() {
        return Ok(None);
    }
    let locks = file.locks.get_or_init(Box::default);
    if api == LockApi::Flock && locks.is_handed_over.load(Relaxed) {
        return Ok(Some(fd));
    }
    let creates = exclusive || file.is_for_writing() || node.entry().size == 0;
    let flags = OFlags::RDWR | if creates { OFlags::CREATE } else { OFlags::empty() };
    let open = || PrivateFd::new(open_stand_in(node, api, flags)?).map(Box::new);
    match locks.stand_ins[api as usize].get_or_try_init(open) {
        Err(Errno::NOENT) if !creates => Ok(None),
        opened => opened?.get().map(Some).ok_or(Errno::NOLCK),
    }
}

fn real_target(file: &OpenFile, live: &LiveFile, fd: RawFd, api: LockApi) -> Result<Option<RawFd>> {
    let inode = live.status().inode;
    if api == LockApi::Fcntl && !may_hold(live.status()) {
        LOCKED_INODES[LOCKED_COUNT.fetch_add(1, Relaxed) % LOCKED_INODES.len()]
            .store(inode, Relaxed);
        live::open_for_real(Some(inode));
    }
    if !handover::put_real_behind(fd)? {
        return Ok(None);
    }
    live.note_lock();
    // The kernel has a source's file open only for reading, which is not enough for these.
    if !file.is_for_writing() || api == LockApi::Flock && !is_nfs(fs::fstatfs(borrow(fd))) {
        return Ok(Some(fd));
    }
    let open = || PrivateFd::new(live.open_real(OFlags::RDWR)?.ok_or(Errno::NOLCK)?).map(Box::new);
    let private =
        file.locks.get_or_init(Box::default).stand_ins[api as usize].get_or_try_init(open)?;
    private.get().map(Some).ok_or(Errno::NOLCK)
}

fn is_nfs(system: Result<fs::StatFs>) -> bool {
    system.is_ok_and(|system| system.f_type == fs::NFS_SUPER_MAGIC)
}

/// The stand-in to give another program in place of a copy, as in `exec 9>FILE; flock 9`. That
/// suits only a file from which nothing can be read, and which has not been locked yet.
pub fn stand_in_for_child(file: &OpenFile) -> Option<OwnedFd> {
    let node = file.node()?;
    let writes = node.mount.writes.as_ref()?;
    let is_unlocked = |locks: &Locks| locks.stand_ins[LockApi::Flock as usize].get().is_none();
    if file.readable_bytes() > 0 || !file.locks.get().is_none_or(is_unlocked) {
        return None;
    }
    // Writes are to fail, but NFS grants an exclusive flock only to a writer.
    let access = if is_nfs(fs::statfs(&writes[..])) { OFlags::RDWR } else { OFlags::RDONLY };
    open_stand_in(node, LockApi::Flock, access | OFlags::CREATE).ok()
}

pub fn note_handed_over(file: &OpenFile) {
    file.locks.get_or_init(Box::default).is_handed_over.store(true, Relaxed);
}

/// Keeps the locks of an inherited file until the next program ends.
pub fn keep_across_exec(file: &OpenFile) {
    let stand_ins = file.locks.get().into_iter().flat_map(|locks| &locks.stand_ins);
    for fd in stand_ins.filter_map(|stand_in| stand_in.get()?.get()) {
        let _ = table::set_close_on_exec(fd, false);
    }
}

/// A stand-in is named after its file's path, which a repack keeps. Hard links share one.
fn open_stand_in(node: Inode, api: LockApi, flags: OFlags) -> Result<OwnedFd> {
    let writes = node.mount.writes.as_ref().ok_or(Errno::ROFS)?;
    let folder = [writes, FOLDER_NAME].join(&b'/');
    let hash = xxh3_128(&node.pack.index.path(node.entry().inode));
    let name = format!("/{hash:032x}.{}", ["flock", "fcntl"][api as usize]);
    let path = [&folder, name.as_bytes()].concat();
    let open = || fs::open(&path[..], flags | OFlags::CLOEXEC, Mode::from(0o666));
    match open() {
        Err(Errno::NOENT) if flags.contains(OFlags::CREATE) => {
            crate::sys::make_folders(&folder).and_then(|()| open())
        }
        opened => opened,
    }
}
