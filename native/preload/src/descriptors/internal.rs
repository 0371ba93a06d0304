//! Descriptors that the library keeps for itself. A program may close or replace any descriptor,
//! so each is checked by its tag before use, and opened again if it is gone.

use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

use rustix::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use rustix::process::{Resource, getrlimit};

use super::{borrow, tags};
use crate::{Result, process};

/// Programs and shell scripts expect the first few numbers to be theirs.
const LOWEST: i32 = 10;

static MADE: AtomicU32 = AtomicU32::new(0);
static KEPT: AtomicU32 = AtomicU32::new(0);

pub struct Kept {
    fd: AtomicI32,
    tag: u32,
}

impl Default for Kept {
    fn default() -> Self {
        Self { fd: AtomicI32::new(-1), tag: tags::FIRST_INTERNAL + MADE.fetch_add(1, Relaxed) }
    }
}

impl Kept {
    pub fn with<T>(
        &self,
        open: impl FnOnce() -> Result<OwnedFd>,
        mut use_it: impl FnMut(BorrowedFd) -> Result<T>,
    ) -> Result<T> {
        let known = self.fd.load(Relaxed);
        let is_open = tags::get(known) == self.tag;
        if is_open && let Ok(result) = use_it(borrow(known)) {
            return Ok(result);
        }
        let file = open()?;
        if !is_open && !process::in_vfork_child() && (known >= 0 || has_room()) {
            self.keep(&file);
        }
        use_it(file.as_fd())
    }

    fn keep(&self, file: &OwnedFd) {
        let copy = rustix::io::fcntl_dupfd_cloexec(file, LOWEST).ok();
        if let Some(copy) = copy.filter(|fd| rustix::fd::AsRawFd::as_raw_fd(fd) < tags::LIMIT) {
            let fd = copy.into_raw_fd();
            tags::set(fd, self.tag);
            self.fd.store(fd, Relaxed);
            KEPT.fetch_add(1, Relaxed);
        }
    }
}

/// The library takes at most a quarter of the process's descriptors.
fn has_room() -> bool {
    getrlimit(Resource::Nofile)
        .current
        .is_none_or(|limit| u64::from(KEPT.load(Relaxed)) < limit / 4)
}
