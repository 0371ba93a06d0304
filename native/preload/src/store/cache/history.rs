//! What an open large file has returned so far, to tell whether the real file still holds all of it.
//!
//! A file's times may move while its contents stay: through `touch`, `chmod` or a rename, or on a
//! file system that publishes the mtime after `close`, as MooseFS does. Only the bytes can tell.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::fd::BorrowedFd;
use stoker_format::layout::PAGE_BYTES;
use stoker_protocol::frames::MAX_REQUEST_BYTES;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Result;
use crate::sys::files::{read_exact_at, zeroed};

pub struct History {
    size: u64,
    /// The cache can be asked for these again, so a read need not hash them.
    from_cache: Pages,
    /// The cache's whole copy was mapped, so any page may have come from it.
    is_mapped: AtomicBool,
    from_real: Pages,
    /// The XOR of the hashes of `from_real`.
    digest: AtomicU64,
}

impl History {
    pub fn new(size: u64) -> Result<Self> {
        let (from_cache, from_real) = (Pages::new(size)?, Pages::new(size)?);
        Ok(Self { size, from_cache, is_mapped: false.into(), from_real, digest: 0.into() })
    }

    pub fn note_mapping(&self) {
        self.is_mapped.store(true, SeqCst);
    }

    pub fn note_cached(&self, offset: u64, got: &[u8]) {
        pages_of(offset, got).for_each(|page| _ = self.from_cache.insert(page));
    }

    /// The kernel fetches whole pages, so hashing one that was read in part costs no request.
    pub fn note_real(&self, real: BorrowedFd, offset: u64, got: &[u8]) -> Result<()> {
        for page in pages_of(offset, got).filter(|&page| !self.from_real.contains(page)) {
            let bytes = self.bytes_of(page..page + 1);
            let hash = if offset <= bytes.start && bytes.end <= offset + got.len() as u64 {
                hash(page, &got[(bytes.start - offset) as usize..(bytes.end - offset) as usize])
            } else {
                hash(page, &read(real, &bytes)?)
            };
            if self.from_real.insert(page) {
                self.digest.fetch_xor(hash, SeqCst);
            }
        }
        Ok(())
    }

    /// Reads each returned page from `real` once more. `read_cached` gives the opened version.
    pub fn agrees_with(
        &self,
        real: BorrowedFd,
        read_cached: impl Fn(u64, &mut [u8]) -> Option<()>,
    ) -> bool {
        let add_hashes = |digest, pages: Range<u64>| {
            let now = read(real, &self.bytes_of(pages.clone())).ok()?;
            let parts = pages.zip(now.chunks(PAGE_BYTES as usize));
            Some(parts.fold(digest, |digest, (page, contents)| digest ^ hash(page, contents)))
        };
        let is_mapped = self.is_mapped.load(SeqCst);
        let mut from_cache = self.runs(|page| is_mapped || self.from_cache.contains(page));
        let mut from_real = self.runs(|page| self.from_real.contains(page));
        from_cache.all(|pages| is_as_cached(real, self.bytes_of(pages), &read_cached))
            && from_real.try_fold(0, add_hashes) == Some(self.digest.load(SeqCst))
    }

    /// Neighbouring pages that were read, as many as one request takes.
    fn runs(&self, was_read: impl Fn(u64) -> bool) -> impl Iterator<Item = Range<u64>> {
        let (mut next, count) = (0, self.size.div_ceil(PAGE_BYTES));
        std::iter::from_fn(move || {
            let first = (next..count).find(|&page| was_read(page))?;
            let limit = count.min(first + u64::from(MAX_REQUEST_BYTES) / PAGE_BYTES);
            next = (first..limit).find(|&page| !was_read(page)).unwrap_or(limit);
            Some(first..next)
        })
    }

    fn bytes_of(&self, pages: Range<u64>) -> Range<u64> {
        pages.start * PAGE_BYTES..self.size.min(pages.end * PAGE_BYTES)
    }
}

/// A bit for each page of a file.
struct Pages(Vec<AtomicU64>);

impl Pages {
    fn new(size: u64) -> Result<Self> {
        zeroed(size.div_ceil(64 * PAGE_BYTES) as usize).map(Self)
    }

    fn contains(&self, page: u64) -> bool {
        self.0[page as usize / 64].load(SeqCst) & 1 << (page % 64) != 0
    }

    /// Whether it is new.
    fn insert(&self, page: u64) -> bool {
        let bit = 1 << (page % 64);
        !self.contains(page) && self.0[page as usize / 64].fetch_or(bit, SeqCst) & bit == 0
    }
}

/// False also if either cannot be read.
pub fn is_as_cached(
    real: BorrowedFd,
    bytes: Range<u64>,
    read_cached: impl Fn(u64, &mut [u8]) -> Option<()>,
) -> bool {
    let Ok(now) = read(real, &bytes) else { return false };
    zeroed(now.len())
        .is_ok_and(|mut old| read_cached(bytes.start, &mut old).is_some() && old == now)
}

fn pages_of(offset: u64, got: &[u8]) -> Range<u64> {
    offset / PAGE_BYTES..(offset + got.len() as u64).div_ceil(PAGE_BYTES)
}

fn hash(page: u64, contents: &[u8]) -> u64 {
    xxh3_64_with_seed(contents, page)
}

fn read(real: BorrowedFd, bytes: &Range<u64>) -> Result<Vec<u8>> {
    let mut out = zeroed((bytes.end - bytes.start) as usize)?;
    read_exact_at(real, &mut out, bytes.start).map(|()| out)
}
