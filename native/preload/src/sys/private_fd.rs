//! A descriptor that the library owns, and that the program cannot close by mistake.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};

use super::close_in_kernel;
use super::tags::{
    Tag, {self},
};
use crate::{Errno, Result};

/// These tags lie above those of cached descriptors.
static NEXT_TAG: AtomicU64 = AtomicU64::new(1 << 32);

/// Unlike a `CachedFd`, it is never duplicated, since closing any duplicate would release the
/// process's fcntl locks on the file.
pub struct PrivateFd {
    fd: RawFd,
    tag: Tag,
}

impl PrivateFd {
    pub fn new(file: OwnedFd) -> Result<Self> {
        if file.as_raw_fd() >= tags::LIMIT {
            return Err(Errno::MFILE);
        }
        let (fd, tag) = (file.into_raw_fd(), NEXT_TAG.fetch_add(1, Relaxed));
        tags::set(fd, tag);
        Ok(Self { fd, tag })
    }

    /// `None` once the program has replaced it with dup2, or closed a range that held it.
    pub fn get(&self) -> Option<RawFd> {
        (tags::get(self.fd) == self.tag).then_some(self.fd)
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if tags::exchange(self.fd, self.tag, tags::FOREIGN) {
            close_in_kernel(self.fd);
        }
    }
}
