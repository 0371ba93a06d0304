//! Descriptors on the files of a cached folder.
//!
//! A small file gets a placeholder, so that opening it costs the file system nothing. A large one
//! is really opened, and only its bytes come from the cache. A small file becomes like that as soon
//! as a call needs more than its bytes and status, and is so from the start if it is read first-hand.

use std::mem::MaybeUninit;

use rustix::fd::{IntoRawFd, RawFd};
use rustix::fs::{
    CWD, Mode, OFlags, SeekFrom, {self},
};
use stoker_protocol::cache::status::Status;
use stoker_protocol::tuning::SMALL_FILE_BYTES;

use super::file::{OpenFile, Target};
use super::{handover, table};
use crate::store::cache::CachedRoot;
use crate::store::cache::file::CachedFile;
use crate::store::cache::link::CacheLookup;
use crate::sys::{borrow, process, tags};
use crate::{Errno, Result};

/// Any other flag leaves the file to the kernel. The last is O_LARGEFILE, which libc may call 0.
const PLAIN_FLAGS: i32 =
    libc::O_CLOEXEC | libc::O_NOCTTY | libc::O_NONBLOCK | OFlags::LARGEFILE.bits() as i32;

/// `None` leaves the open to the caller.
pub fn open(cache: &'static CachedRoot, path: &[u8], flags: i32) -> Result<Option<RawFd>> {
    // `tar`, `cp -r` and `grep -r` refuse links, which the cache would follow.
    let is_no_link =
        || fs::readlinkat_raw(CWD, path, &mut [MaybeUninit::uninit()]).err() == Some(Errno::INVAL);
    let other_flags = flags & !PLAIN_FLAGS;
    let is_plain = (other_flags == 0 || other_flags == libc::O_NOFOLLOW && is_no_link())
        && !process::in_vfork_child();
    let Some(link) = is_plain.then(|| cache.link()).flatten() else { return Ok(None) };
    let target = |file| Target::Cached(Box::new(file));
    let errand = match link.look_up(path) {
        CacheLookup::Served(small) => {
            let fd = table::open(target(CachedFile::small(link, path, small)), flags)?;
            return handover::if_standard(fd).map(Some);
        }
        CacheLookup::FirstHand(errand) => Some(errand),
        CacheLookup::NotServed => None,
    };
    let Ok(real) = fs::open(path, OFlags::from_bits_retain(flags as u32), Mode::empty()) else {
        return Ok(None);
    };
    let status =
        fs::fstat(&real).map(Status::from).ok().filter(|it| it.kind().is_file() && it.size > 0);
    let fd = real.into_raw_fd();
    table::forget(fd, fd);
    let Some(status) = status else { return Ok(Some(fd)) };
    let file = match errand {
        _ if !link.state.admits(&status) || fd >= tags::LIMIT => None,
        _ if status.size > SMALL_FILE_BYTES => CachedFile::large(link, path, status).ok(),
        errand => errand
            .and_then(|errand| link.read_first_hand(errand, path, borrow(fd), status))
            .map(|small| CachedFile::small(link, path, small)),
    };
    match file {
        Some(file) => table::adopt(fd, target(file), flags),
        None => link.count_bypass(status.size),
    }
    Ok(Some(fd))
}

/// `None` once the kernel is to answer for `fd`, which then leads to the real file.
pub fn if_current(fd: RawFd, cached: &CachedFile) -> Result<Option<&CachedFile>> {
    match cached.follows_real(borrow(fd)) {
        true => handover::hand_to_kernel(fd).map(|()| None),
        false => Ok(Some(cached)),
    }
}

/// `None` leaves the call to the kernel, here and below.
pub fn read(
    fd: RawFd,
    file: &OpenFile,
    cached: &CachedFile,
    out: &mut [u8],
) -> Result<Option<usize>> {
    if if_current(fd, cached)?.is_none() {
        return Ok(None);
    }
    if let Some(got) = file.read(out) {
        return got.map(Some);
    }
    // One step takes the bytes, as it must for threads and children that share the offset.
    let wanted = (out.len() as u64).min(cached.status.size).min(i32::MAX as u64) as i64;
    let offset = fs::seek(borrow(fd), SeekFrom::Current(wanted))? - wanted as u64;
    let got = read_current(fd, file, cached, offset, &mut out[..wanted as usize]);
    let unused = wanted - got.ok().flatten().unwrap_or(0) as i64;
    if unused > 0 {
        fs::seek(borrow(fd), SeekFrom::Current(-unused))?;
    }
    got
}

pub fn read_at(
    fd: RawFd,
    file: &OpenFile,
    cached: &CachedFile,
    offset: u64,
    out: &mut [u8],
) -> Result<Option<usize>> {
    if_current(fd, cached)?.map_or(Ok(None), |cached| read_current(fd, file, cached, offset, out))
}

fn read_current(
    fd: RawFd,
    file: &OpenFile,
    cached: &CachedFile,
    offset: u64,
    out: &mut [u8],
) -> Result<Option<usize>> {
    if offset.checked_add(out.len() as u64).is_none_or(|end| end > i64::MAX as u64) {
        return Err(Errno::INVAL);
    }
    let length = file.available(offset, out);
    Ok(cached.read(Some(borrow(fd)), offset, &mut out[..length])?.then_some(length))
}

/// Before this process changes `inode`, or with `None` any path: its descriptors on the file must
/// go on following it, also once it has another name or none.
pub fn open_for_real(inode: Option<u64>) {
    for (fd, slot) in table::open_slots().filter(|_| !process::in_vfork_child()) {
        if slot.file.cached().is_some_and(|it| inode.is_none_or(|inode| it.status.inode == inode)) {
            let _ = handover::hand_to_kernel(fd);
        }
    }
}
