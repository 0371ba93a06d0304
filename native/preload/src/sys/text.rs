//! Builds paths. They lie on the library's heap, since a thread's whole stack may be 16 KiB.

use arrayvec::ArrayVec;
use rustix::fd::RawFd;
use rustix::fs::{CWD, readlinkat_raw};
use stoker_format::layout::MAX_PATH_BYTES;

use crate::{Errno, Result};

/// A path that `append` keeps within the kernel's limit. An empty one allocates nothing.
pub type PathBuffer = Vec<u8>;

pub fn append(text: &mut PathBuffer, bytes: &[u8]) -> Result<()> {
    if text.len() + bytes.len() > MAX_PATH_BYTES {
        return Err(Errno::NAMETOOLONG);
    }
    reserve(text)?;
    text.extend_from_slice(bytes);
    Ok(())
}

fn reserve(text: &mut PathBuffer) -> Result<()> {
    text.try_reserve_exact(MAX_PATH_BYTES + 1 - text.len()).map_err(|_| Errno::NOMEM)
}

/// The link in /proc that leads to a descriptor's file.
pub fn own_link(fd: RawFd) -> ArrayVec<u8, 32> {
    let mut path = ArrayVec::new();
    let _ = std::io::Write::write_fmt(&mut path, format_args!("/proc/self/fd/{fd}"));
    path
}

/// Replaces `target` with what the link at `path` holds.
pub fn read_link(path: &[u8], target: &mut PathBuffer) -> Result<()> {
    target.clear();
    reserve(target)?;
    let length = readlinkat_raw(CWD, path, target.spare_capacity_mut())?.0.len();
    // SAFETY: the kernel has written that many bytes.
    unsafe { target.set_len(length) };
    Ok(())
}

/// All but the last name. The root is the empty path.
pub fn parent_of(path: &[u8]) -> &[u8] {
    &path[..memchr::memrchr(b'/', path).unwrap_or(0)]
}

/// Whether `path` is `folder` or lies below it.
pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    matches!(path.strip_prefix(folder), Some([] | [b'/', ..]))
}
