//! Descriptors that the library keeps for itself. A program may close or replace any descriptor,
//! so each is checked by its tag before use.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use rustix::process::{Resource, getrlimit};

use super::{borrow, close_in_kernel, tags};
use crate::Result;
use crate::sys::process;

/// Programs and shell scripts expect the first few numbers to be theirs.
const LOWEST: RawFd = 10;

static TAGS_MADE: AtomicU32 = AtomicU32::new(0);
static ADOPTED: AtomicU32 = AtomicU32::new(0);

/// A file that threads and forked children may all read at once.
pub struct CachedFd {
    fd: AtomicI32,
    tag: u32,
}

impl Default for CachedFd {
    fn default() -> Self {
        Self { fd: AtomicI32::new(-1), tag: new_tag() }
    }
}

impl CachedFd {
    pub fn with<T>(
        &self,
        open: impl FnOnce() -> Result<OwnedFd>,
        mut use_it: impl FnMut(BorrowedFd) -> Result<T>,
    ) -> Result<T> {
        let known = self.fd.load(Relaxed);
        let is_open = tags::get(known) == u64::from(self.tag);
        if is_open && let Ok(result) = use_it(borrow(known)) {
            return Ok(result);
        }
        let file = open()?;
        if !is_open && let Some(fd) = adopt(&file, self.tag) {
            self.fd.store(fd, Relaxed);
        }
        use_it(file.as_fd())
    }
}

/// Idle connections to one peer. Each has one user at a time, in the process that made it.
#[derive(Default)]
pub struct IdleSockets {
    /// A count of forks and a descriptor, or 0.
    slots: [AtomicU64; 16],
    tag: AtomicU32,
}

impl IdleSockets {
    /// `None` if there is no idle connection. One that fails is closed.
    pub fn with_idle<T>(&self, use_it: impl FnOnce(BorrowedFd) -> Result<T>) -> Option<Result<T>> {
        let slots =
            self.slots.iter().filter(|slot| slot.load(Relaxed) != 0 && !process::in_vfork_child());
        let fd = slots.map(|slot| slot.swap(0, AcqRel)).find_map(|word| {
            let fd = Some(word as RawFd)
                .filter(|&fd| word != 0 && tags::get(fd) == u64::from(self.tag()))?;
            let is_inherited = (word >> 32) as u32 != process::forks();
            if is_inherited {
                release(fd);
            }
            (!is_inherited).then_some(fd)
        })?;
        Some(use_it(borrow(fd)).inspect(|_| self.put(fd)).inspect_err(|_| release(fd)))
    }

    pub fn add(&self, connection: &OwnedFd) {
        adopt(connection, self.tag()).inspect(|&fd| self.put(fd));
    }

    fn put(&self, fd: RawFd) {
        let word = u64::from(process::forks()) << 32 | fd as u64;
        if !self.slots.iter().any(|slot| slot.compare_exchange(0, word, AcqRel, Relaxed).is_ok()) {
            release(fd);
        }
    }

    fn tag(&self) -> u32 {
        let _ = self.tag.fetch_update(Relaxed, Relaxed, |tag| (tag == 0).then(new_tag));
        self.tag.load(Relaxed)
    }
}

fn new_tag() -> u32 {
    tags::FIRST_INTERNAL + TAGS_MADE.fetch_add(1, Relaxed)
}

/// Keeps a duplicate, unless the library already has a quarter of the process's descriptors.
fn adopt(original: &OwnedFd, tag: u32) -> Option<RawFd> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    if process::in_vfork_child() || u64::from(ADOPTED.load(Relaxed)) >= limit / 4 {
        return None;
    }
    let copy = rustix::io::fcntl_dupfd_cloexec(original, LOWEST).ok();
    let fd = copy.filter(|copy| copy.as_raw_fd() < tags::LIMIT)?.into_raw_fd();
    tags::set(fd, tag);
    ADOPTED.fetch_add(1, Relaxed);
    Some(fd)
}

fn release(fd: RawFd) {
    tags::set(fd, tags::FOREIGN);
    close_in_kernel(fd);
    ADOPTED.fetch_sub(1, Relaxed);
}
