//! What each descriptor stands for. Pipes, sockets and the like are told apart without a lock.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crate::layout::{Api, EntryOffset};

/// Not looked at since it was last closed. It may be inherited, or older than the recording.
pub const UNKNOWN: EntryOffset = 0;
pub const IGNORED: EntryOffset = 1;
const UNKNOWN_POSITION: u64 = u64::MAX;

/// Linux's default ceiling. Only the pages that are used take memory.
const MAX_DESCRIPTORS: usize = 1 << 20;

pub struct Descriptor {
    /// For POSIX calls, for a stream on it, and for listing it.
    files: [AtomicU32; 3],
    position: AtomicU64,
}

static TABLE: [Descriptor; MAX_DESCRIPTORS] = [const {
    Descriptor { files: [const { AtomicU32::new(UNKNOWN) }; 3], position: AtomicU64::new(0) }
}; MAX_DESCRIPTORS];
static HIGHEST: AtomicUsize = AtomicUsize::new(0);
static GENERATION: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn get(fd: c_int) -> Option<&'static Descriptor> {
    let descriptor = TABLE.get(fd as usize)?;
    if fd as usize > HIGHEST.load(Relaxed) {
        HIGHEST.fetch_max(fd as usize, Relaxed);
    }
    Some(descriptor)
}

pub fn forget(first: usize, last: usize) {
    (first..=last.min(HIGHEST.load(Relaxed))).for_each(|fd| TABLE[fd].reset(UNKNOWN));
}

/// For a new counters file, in which the old places mean nothing.
pub fn forget_all() {
    forget(0, usize::MAX);
    GENERATION.fetch_add(1, SeqCst);
}

/// Changes with each `forget_all`.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(SeqCst)
}

impl Descriptor {
    #[inline]
    pub fn file(&self, api: Api) -> EntryOffset {
        self.files[api as usize].load(Relaxed)
    }

    /// The file that either kind of call has found.
    #[inline]
    pub fn any_file(&self) -> EntryOffset {
        self.file(Api::Posix).max(self.file(Api::Stdio))
    }

    #[inline]
    pub fn set_file(&self, api: Api, file: EntryOffset) {
        self.files[api as usize].store(file, Relaxed);
    }

    /// `None` if more than this descriptor's calls can move it, so that only the kernel knows.
    #[inline]
    pub fn position(&self) -> Option<u64> {
        Some(self.position.load(Relaxed)).filter(|&position| position != UNKNOWN_POSITION)
    }

    #[inline]
    pub fn set_position(&self, position: Option<u64>) {
        self.position.store(position.unwrap_or(UNKNOWN_POSITION), Relaxed);
    }

    /// Whether the position is followed here. A stream's always is: the kernel's runs ahead of it.
    #[inline]
    pub fn move_to(&self, api: Api, position: u64) -> bool {
        let is_followed = api == Api::Stdio || self.position().is_some();
        self.set_position(is_followed.then_some(position));
        is_followed
    }

    #[inline]
    pub fn reset(&self, state: EntryOffset) {
        self.files.iter().for_each(|file| file.store(state, Relaxed));
    }
}
