//! Which files a job's readers may take from the cache. The node's agent writes it, and they map it.
//!
//! Only a file that was last changed before the launch is cached. Before the job changes such a
//! file, every node lists its inode here, and reads the real file from then on. A node that may have
//! missed such a change has lost its lease by then, and reads only real files until it catches up.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustix::fs::FileType;
use rustix::time::{ClockId, clock_gettime};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::status::{Status, nanoseconds, settled_ns};
use crate::frames::ItemId;
use crate::tuning::{LEASE, MOST_CHANGES};

pub const FILE_NAME: &str = "cache-state";
/// Announced in place of an inode when a folder or link has moved, so that any path may have.
pub const ANY_PATH: u64 = 0;
const CHANGED_SLOTS: usize = 2 * MOST_CHANGES;

#[repr(C)]
pub struct CacheValidity {
    launched_ns: AtomicU64,
    /// Random, and the same on all of the run's nodes.
    run: AtomicU64,
    lease_until_ms: AtomicU64,
    /// Counts the announcements of `ANY_PATH`.
    generation: AtomicU64,
    is_untracked: AtomicU64,
    /// A hash set of inodes.
    changed: [AtomicU64; CHANGED_SLOTS],
}

impl CacheValidity {
    /// `None` unless `words` are as many as a state has.
    pub fn in_words(words: &[AtomicU64]) -> Option<&Self> {
        // SAFETY: a state is nothing but that many words.
        (size_of_val(words) == size_of::<Self>()).then(|| unsafe { &*words.as_ptr().cast() })
    }

    pub fn begin(&self, launched_ns: u64, run: u64) {
        self.launched_ns.store(launched_ns, SeqCst);
        self.run.store(run, SeqCst);
    }

    /// The leader has granted what was asked for at that time of this node's `now_ms`.
    pub fn renew_lease(&self, asked_ms: u64) {
        self.lease_until_ms.store(asked_ms + LEASE.as_millis() as u64, SeqCst);
    }

    pub fn end_lease(&self) {
        self.lease_until_ms.store(0, SeqCst);
    }

    /// Whether this node would have heard of a change.
    pub fn has_lease(&self) -> bool {
        self.has_lease_at(now_ms())
    }

    pub fn has_lease_at(&self, now_ms: u64) -> bool {
        now_ms < self.lease_until_ms.load(SeqCst)
    }

    pub fn note_change(&self, inode: u64) {
        if inode == ANY_PATH {
            self.generation.fetch_add(1, SeqCst);
        } else if let Some(slot) = self.slot_for(inode) {
            slot.store(inode, SeqCst);
        }
    }

    pub fn is_changed(&self, inode: u64) -> bool {
        self.slot_for(inode).is_none_or(|slot| slot.load(SeqCst) == inode)
    }

    /// From now on changes are not announced, so readers must look at the real file.
    pub fn stop_tracking(&self) {
        self.is_untracked.store(1, SeqCst);
    }

    /// Whether `is_changed` and `stamp` cover all that the job has done.
    pub fn is_tracked(&self) -> bool {
        self.is_tracked_at(now_ms())
    }

    pub fn is_tracked_at(&self, now_ms: u64) -> bool {
        self.has_lease_at(now_ms) && self.is_untracked.load(SeqCst) == 0
    }

    /// A record of a path holds only while it has this stamp. Then it needs another `stat`.
    pub fn stamp(&self) -> u64 {
        self.run.load(SeqCst).wrapping_add(self.generation.load(SeqCst))
    }

    /// Whether any node may have cached this file.
    pub fn predates_launch(&self, status: &Status) -> bool {
        status.kind() == FileType::RegularFile
            && nanoseconds(status.changed) <= self.launched_ns.load(SeqCst).into()
    }

    pub fn admits(&self, status: &Status) -> bool {
        self.predates_launch(status) && status.size > 0 && !self.is_changed(status.inode)
    }

    /// Names a file's contents. Runs share a version, unless the file is so new that another change
    /// could have left its times as they are.
    pub fn version(&self, status: &Status) -> ItemId {
        let is_settled = settled_ns(status.changed) <= self.launched_ns.load(SeqCst).into();
        let key = [[status.inode as i64, status.size as i64], status.modified, status.changed];
        let seed = if is_settled { 0 } else { self.run.load(SeqCst) };
        xxh3_128_with_seed(bytemuck::bytes_of(&key), seed).to_be_bytes()
    }

    /// The slot that holds `inode`, or would.
    fn slot_for(&self, inode: u64) -> Option<&AtomicU64> {
        let first = (inode.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % CHANGED_SLOTS;
        let mut slots = self.changed[first..].iter().chain(&self.changed[..first]);
        slots.find(|slot| [0, inode].contains(&slot.load(SeqCst)))
    }
}

pub fn now_ms() -> u64 {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn state(launched_s: u64, run: u64) -> &'static CacheValidity {
        let words = Vec::from_iter((0..size_of::<CacheValidity>() / 8).map(|_| AtomicU64::new(0)));
        CacheValidity::in_words(words.leak())
            .inspect(|it| it.begin(launched_s * 1_000_000_000, run))
            .unwrap()
    }

    fn file(inode: u64, changed_s: i64) -> Status {
        Status { inode, size: 1, mode: 0o100_644, changed: [changed_s, 0], ..Status::zeroed() }
    }

    #[test]
    fn only_old_and_unannounced_files_are_admitted() {
        let state = state(100, 1);
        (1..=4096).for_each(|inode| state.note_change(2 * inode));
        assert!((1..=8192).all(|inode| state.admits(&file(inode, 99)) == (inode % 2 == 1)));
        assert!(!state.admits(&file(1, 101)));
    }

    #[test]
    fn runs_share_a_version_once_its_ctime_has_settled() {
        let (first, second) = (state(100, 1), state(101, 2));
        assert_eq!(first.version(&file(1, 98)), second.version(&file(1, 98)));
        assert_ne!(first.version(&file(1, 99)), second.version(&file(1, 99)));
        assert_ne!(first.version(&file(1, 97)), first.version(&file(1, 98)));
    }
}
