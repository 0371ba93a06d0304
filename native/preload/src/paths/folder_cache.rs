//! Remembers facts about real folders, as hashes in a fixed table that needs no lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::xxh3_64_with_seed;

const SLOTS: usize = 4096;
static KNOWN: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];
static GENERATION: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    /// `folder`, as spelled from `base`, is reached without entering a mount.
    pub fn outside(base: u64, folder: &[u8]) -> Self {
        Self(xxh3_64_with_seed(folder, base.wrapping_add(GENERATION.load(Relaxed))))
    }

    /// `path` exists and is not a link.
    pub fn plain(path: &[u8]) -> Self {
        Self(xxh3_64_with_seed(path, !GENERATION.load(Relaxed)))
    }

    /// The nodes know that this process changes `folder`, as paths lead since `stamp`.
    pub fn announced(stamp: u64, folder: &[u8]) -> Self {
        Self(xxh3_64_with_seed(folder, (stamp << 40 ^ GENERATION.load(Relaxed)) | 1))
    }

    pub fn is_known(self) -> bool {
        KNOWN[self.0 as usize % SLOTS].load(Relaxed) == self.0
    }

    pub fn remember(self) {
        KNOWN[self.0 as usize % SLOTS].store(self.0, Relaxed);
    }
}

/// For when this process makes a link, which may stand where a folder was.
pub fn forget_all() {
    GENERATION.fetch_add(1 << 16, Relaxed);
}
