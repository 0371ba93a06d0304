//! An open file's offset. It starts in private memory, and may move to memory that forked
//! children share, or to the kernel.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::Result;

const IN_KERNEL: u64 = u64::MAX;
const SHARED: u64 = u64::MAX - 1;

#[derive(Default)]
pub struct Position {
    own: AtomicU64,
    shared: AtomicPtr<AtomicU64>,
}

impl Position {
    /// Moves the offset in one step and returns the old one, or `None` if the kernel has it.
    #[inline]
    pub fn update(&self, mut next: impl FnMut(u64) -> u64) -> Option<u64> {
        match self.own.fetch_update(AcqRel, Acquire, |old| (old < SHARED).then(|| next(old))) {
            Ok(old) => Some(old),
            Err(IN_KERNEL) => None,
            Err(_) => self.shared()?.fetch_update(AcqRel, Acquire, |old| Some(next(old))).ok(),
        }
    }

    pub fn is_in_kernel(&self) -> bool {
        self.own.load(Acquire) == IN_KERNEL
    }

    pub fn is_private(&self) -> bool {
        self.own.load(Acquire) < SHARED
    }

    /// `seek` runs again if another thread reads meanwhile.
    pub fn move_to_kernel(&self, seek: impl Fn(u64)) {
        let _ = self.own.fetch_update(AcqRel, Acquire, |old| {
            seek(self.shared().filter(|_| old == SHARED).map_or(old, |cell| cell.load(Acquire)));
            Some(IN_KERNEL)
        });
    }

    /// For a private offset, under the table's lock.
    pub fn share(&self) -> Result<()> {
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping, which `drop` removes.
        let page = unsafe { mmap_anonymous(anywhere, size_of::<u64>(), access, MapFlags::SHARED)? };
        self.shared.store(page.cast(), Release);
        let _ = self.own.fetch_update(AcqRel, Acquire, |old| {
            self.shared()?.store(old, Release);
            Some(SHARED)
        });
        Ok(())
    }

    fn shared(&self) -> Option<&AtomicU64> {
        // SAFETY: null, or a mapping that lives as long as `self`.
        unsafe { self.shared.load(Acquire).as_ref() }
    }
}

impl Drop for Position {
    fn drop(&mut self) {
        if !self.shared.get_mut().is_null() {
            // SAFETY: `share` made the mapping, and nothing borrows it any more.
            let _ = unsafe { munmap(self.shared.get_mut().cast(), size_of::<u64>()) };
        }
    }
}
