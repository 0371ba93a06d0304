//! The end of a staged file, which says what the sparse bytes before it hold. Every agent and
//! reader of the node maps it, and changes it only atomically.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use stoker_format::layout::LARGE_PAGE_BYTES;

/// The least that is fetched and kept. What a chunk holds beyond the wanted file delays the job:
/// 64 KiB made shuffled files of 112 KB cost 1.6 times their size at the start of an epoch.
pub const CHUNK_BYTES: u64 = 16 << 10;

/// The states of a chunk. Any other value counts as `PRESENT`, which a reader verifies.
pub const ABSENT: u8 = 0;
pub const COMING_FROM_PEER: u8 = 1;
pub const COMING_FROM_SOURCE: u8 = 2;
pub const PRESENT: u8 = 3;

/// The last byte is the version of the trailer.
const VERIFIED: u64 = u64::from_le_bytes(*b"STOKERV1");

#[repr(C)]
struct TrailerHeader {
    verified: AtomicU64,
    changes: AtomicU32,
}

#[derive(Clone, Copy)]
pub struct Trailer<'a> {
    header: &'a TrailerHeader,
    pub chunks: &'a [AtomicU8],
}

/// Where the trailer lies in the file for an item of `length`.
pub fn span(length: u64) -> Range<u64> {
    let start = length.next_multiple_of(LARGE_PAGE_BYTES);
    start..start + size_of::<TrailerHeader>() as u64 + length.div_ceil(CHUNK_BYTES)
}

/// The chunks that `bytes` touch.
pub fn chunks_of(bytes: &Range<u64>) -> Range<usize> {
    (bytes.start / CHUNK_BYTES) as usize..bytes.end.div_ceil(CHUNK_BYTES) as usize
}

impl<'a> Trailer<'a> {
    /// # Safety
    /// `start` is a shared mapping of `span(length)`, which lives for `'a`.
    pub unsafe fn new(start: *const u8, length: u64) -> Self {
        let count = length.div_ceil(CHUNK_BYTES) as usize;
        // SAFETY: a mapping is aligned to a page, and any bytes are valid atomic integers.
        unsafe {
            let chunks =
                std::slice::from_raw_parts(start.add(size_of::<TrailerHeader>()).cast(), count);
            Self { header: &*start.cast(), chunks }
        }
    }

    /// Whether the item is whole and has been checked, so that its blocks need not be.
    pub fn is_verified(self) -> bool {
        self.header.verified.load(SeqCst) == VERIFIED
    }

    pub fn set_verified(self, is_verified: bool) {
        self.header.verified.store(if is_verified { VERIFIED } else { 0 }, SeqCst);
    }

    pub fn has(self, bytes: &Range<u64>) -> bool {
        self.chunks[chunks_of(bytes)].iter().all(|chunk| chunk.load(SeqCst) >= PRESENT)
    }

    /// A futex, which counts the changes of chunks.
    pub fn changes(self) -> &'a AtomicU32 {
        &self.header.changes
    }
}
