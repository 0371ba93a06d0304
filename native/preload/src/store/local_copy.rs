//! This node's copy of a partition or a cached file, which the agents may still be filling.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fd::OwnedFd;
use rustix::process::{Resource, getrlimit};
use stoker_protocol::trailer::{
    Trailer, {self},
};
use stoker_protocol::tuning::MOST_MAPPED_FILES;

use crate::sys::files::map_part;
use crate::{Errno, Result};

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

pub struct LocalCopy {
    pub trailer: Trailer<'static>,
    /// The address of the partition's bytes. Under `ulimit -v` only the trailer is mapped, since
    /// the address space is the program's.
    start: Option<usize>,
    mapping: Range<usize>,
}

impl LocalCopy {
    pub fn map(file: &OwnedFd, length: u64) -> Result<Self> {
        let span = trailer::span(length);
        if rustix::fs::fstat(file)?.st_size as u64 != span.end
            || MAPPINGS.load(Relaxed) >= MOST_MAPPED_FILES
        {
            return Err(Errno::IO);
        }
        let is_limited = getrlimit(Resource::As).current.is_some();
        let from = if is_limited { span.start } else { 0 };
        let start = map_part(file, from..span.end)?;
        // SAFETY: the mapping reaches the end of the trailer, and stays as long as `self`.
        let trailer = unsafe { Trailer::new(start.add((span.start - from) as usize), length) };
        MAPPINGS.fetch_add(1, Relaxed);
        let start = start.expose_provenance();
        let mapping = start..start + (span.end - from) as usize;
        Ok(Self { trailer, start: (!is_limited).then_some(start), mapping })
    }

    /// `None` unless they are mapped and present.
    pub fn bytes(&self, range: Range<u64>) -> Option<&[u8]> {
        let start = self.start.filter(|_| self.trailer.has(&range))? + range.start as usize;
        let start = std::ptr::with_exposed_provenance(start);
        // SAFETY: the trailer has a chunk only for what is mapped, and no agent changes a chunk
        // that is present, but to mend damage, which the caller's check of the block then finds.
        Some(unsafe { std::slice::from_raw_parts(start, (range.end - range.start) as usize) })
    }
}

impl Drop for LocalCopy {
    fn drop(&mut self) {
        let start = std::ptr::with_exposed_provenance_mut(self.mapping.start);
        // SAFETY: `map` made the mapping, and nothing borrows it any more.
        let _ = unsafe { rustix::mm::munmap(start, self.mapping.len()) };
        MAPPINGS.fetch_sub(1, Relaxed);
    }
}
