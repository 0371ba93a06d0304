//! Memory that comes straight from the kernel.

use std::os::fd::AsFd;
use std::ptr::null_mut;

use rustix::io::Result;
use rustix::mm::{
    MapFlags, ProtFlags, {self},
};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

pub struct Region {
    start: *mut u8,
    pub length: usize,
}

// SAFETY: a region owns its mapping.
unsafe impl Send for Region {}

impl Region {
    /// `sharing` says whether forked children see later changes.
    pub fn zeroed(length: usize, sharing: MapFlags) -> Result<Self> {
        // SAFETY: the kernel chooses a free address.
        let start = unsafe { mm::mmap_anonymous(null_mut(), length, READ_WRITE, sharing)? };
        Ok(Self { start: start.cast(), length })
    }

    /// `length` may pass the end of the file, but only what the file holds may be touched.
    pub fn of_file(file: impl AsFd, length: usize, is_writable: bool) -> Result<Self> {
        // Some file systems refuse shared mappings. A private one that is only read sees changes too.
        let (protection, sharing) = match is_writable {
            true => (READ_WRITE, MapFlags::SHARED),
            false => (ProtFlags::READ, MapFlags::PRIVATE),
        };
        // SAFETY: the kernel chooses a free address.
        let start = unsafe { mm::mmap(null_mut(), length, protection, sharing, file, 0)? };
        Ok(Self { start: start.cast(), length })
    }

    #[inline]
    pub fn first(&self, length: usize) -> &[u8] {
        // SAFETY: that much is mapped.
        unsafe { std::slice::from_raw_parts(self.start, length.min(self.length)) }
    }

    #[inline]
    pub fn first_mut(&mut self, length: usize) -> &mut [u8] {
        // SAFETY: that much is mapped, and borrowed with the region.
        unsafe { std::slice::from_raw_parts_mut(self.start, length.min(self.length)) }
    }

    /// One call costs less than a fault for each page. Old kernels refuse it, and take the faults.
    pub fn prepare_for_writing(&self, offset: usize, length: usize) {
        let start = self.start.wrapping_add(offset).cast();
        // SAFETY: this advice changes no contents.
        let _ = unsafe { mm::madvise(start, length, mm::Advice::LinuxPopulateWrite) };
    }

    /// For a structure of atomics, of which all zeros is a valid value.
    pub fn leak(self) -> *mut u8 {
        std::mem::ManuallyDrop::new(self).start
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: nothing borrows it any more.
        let _ = unsafe { mm::munmap(self.start.cast(), self.length) };
    }
}
