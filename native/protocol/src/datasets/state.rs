//! What of a dataset a job's readers may take from the node. Its agent writes this, and they map it.
//!
//! A look at the real folder holds for a while, which bounds how late a change from outside is seen.
//! The job's own changes count at once. Only what was last changed before the launch is served.
//! Before the job changes such a file or folder, every node lists its inode here, and uses the real
//! one from then on. A node that may have missed such a change has lost its lease by then.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};
use rustix::time::{ClockId, clock_gettime};

use super::status::{NS_PER_S, Status, shared_version};
use crate::frames::ItemId;
use crate::tuning::{LEASE, MOST_CHANGES, MOST_UNSEEN_PROGRAMS, OPEN_FILE_GRACE_PART};

pub const FILE_NAME: &str = "cache-state";
/// A process that has mapped a node's copy locks the byte of the last `round` that it has followed.
pub const FOLLOWERS_NAME: &str = "followers";
/// Announced when a folder or link has moved, or a program has run whose changes nobody saw.
pub const ANY_PATH: u64 = 0;
const CHANGED_SLOTS: usize = 2 * MOST_CHANGES;
const TIME_BITS: u32 = 40;
const WRITTEN: u64 = 2;

#[repr(C)]
pub struct CacheValidity {
    launched_ns: AtomicU64,
    /// Random, and the same on all of the run's nodes.
    run: AtomicU64,
    recheck_ms: AtomicU64,
    lease_until_ms: AtomicU64,
    /// Counts the announcements of `ANY_PATH`.
    stamp: AtomicU64,
    is_untracked: AtomicU32,
    /// A futex, which counts the rounds of changes.
    pub round: AtomicU32,
    /// The ids of running processes whose changes the library cannot see.
    pub unseen_programs: [AtomicU32; MOST_UNSEEN_PROGRAMS],
    /// Of the latest processes that have loaded the library, each at its id modulo their number.
    pub seen_programs: [AtomicU32; MOST_UNSEEN_PROGRAMS],
    /// A hash set of announcements.
    changed: [AtomicU64; CHANGED_SLOTS],
}

/// When something was looked at: the stamp at the time, and the node's clock in milliseconds.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct CheckTime(pub u64);

/// Which looks still hold.
#[derive(Clone, Copy)]
pub struct Horizon {
    pub now: CheckTime,
    recheck_ms: u64,
    /// Whether this node hears of every announcement.
    pub is_tracked: bool,
}

/// What is announced before a change of `inode`. Only one that `may_write` moves its mappings.
pub fn announcement(inode: u64, may_write: bool) -> u64 {
    inode << 2 | if may_write { WRITTEN | 1 } else { 1 }
}

impl CheckTime {
    pub fn ms(self) -> u64 {
        self.0 & ((1 << TIME_BITS) - 1)
    }

    /// Turns a time into its age at `now`, which suits another node's clock, and an age into a time.
    pub fn flipped(self, now: Self) -> Self {
        Self(self.0 - self.ms() + now.ms().saturating_sub(self.ms()))
    }
}

impl Horizon {
    #[inline]
    pub fn admits(self, time: CheckTime) -> bool {
        let is_same_stamp = (time.0 ^ self.now.0) >> TIME_BITS == 0;
        is_same_stamp && time.0 != 0 && time.0 + self.recheck_ms > self.now.0
    }

    /// For a file that is opened now, on a look at `time`.
    #[inline]
    pub fn with_grace(self, time: CheckTime) -> CheckTime {
        let most_age_ms = self.recheck_ms - self.recheck_ms / OPEN_FILE_GRACE_PART;
        time.max(CheckTime(self.now.0.saturating_sub(most_age_ms)))
    }

    /// Admits only what will hold for the first `part` of its time from now.
    pub fn stricter(self, part: u64) -> Self {
        Self { recheck_ms: self.recheck_ms - self.recheck_ms / part, ..self }
    }
}

impl CacheValidity {
    /// `None` unless `words` are as many as a state has.
    pub fn in_words(words: &[AtomicU64]) -> Option<&Self> {
        // SAFETY: a state is nothing but that many words.
        (size_of_val(words) == size_of::<Self>()).then(|| unsafe { &*words.as_ptr().cast() })
    }

    pub fn begin(&self, launched_ns: u64, run: u64, recheck_ms: u64) {
        self.launched_ns.store(launched_ns, SeqCst);
        self.run.store(run, SeqCst);
        self.recheck_ms.store(recheck_ms, SeqCst);
    }

    /// It grows whenever a path may have come to lead elsewhere.
    #[inline]
    pub fn stamp(&self) -> u64 {
        self.stamp.load(SeqCst)
    }

    pub fn recheck_ms(&self) -> u64 {
        self.recheck_ms.load(Relaxed)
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
        now_ms() < self.lease_until_ms.load(SeqCst)
    }

    pub fn note_round(&self, announcements: &[u64], is_tracked: bool) {
        for &announced in announcements {
            if announced == ANY_PATH {
                self.stamp.fetch_add(1, SeqCst);
            } else if let Some(slot) = self.slot_for(announced) {
                slot.fetch_or(announced, SeqCst);
            }
        }
        self.is_untracked.fetch_or((!is_tracked).into(), SeqCst);
        self.round.fetch_add(1, SeqCst);
    }

    #[inline]
    pub fn is_changed(&self, inode: u64) -> bool {
        self.round.load(SeqCst) != 0 && self.announced(inode) != 0
    }

    pub fn is_written(&self, inode: u64) -> bool {
        self.announced(inode) & WRITTEN != 0
    }

    #[inline]
    pub fn horizon(&self) -> Horizon {
        self.horizon_at(now_ms())
    }

    #[inline]
    pub fn horizon_at(&self, now_ms: u64) -> Horizon {
        Horizon {
            now: CheckTime(self.stamp.load(SeqCst) << TIME_BITS | now_ms),
            recheck_ms: self.recheck_ms(),
            is_tracked: now_ms < self.lease_until_ms.load(SeqCst)
                && self.is_untracked.load(SeqCst) == 0,
        }
    }

    /// Whether any node may be serving this file or folder.
    pub fn predates_launch(&self, status: &Status) -> bool {
        status.changed_ns <= self.launched_ns.load(SeqCst) as i64
    }

    /// Whether contents that are read from now on may be served for as long as `status` holds. They may
    /// not while another change could still leave it as it is, since nobody would ever notice that one.
    pub fn admits(&self, status: &Status) -> bool {
        let is_past = || status.changed_ns.saturating_add(status.step_ns()) <= coarse_clock_ns();
        self.predates_launch(status)
            && (self.is_settled(status) || is_past())
            && status.is_exact()
            && !self.is_changed(status.inode)
    }

    /// Names a file's contents. Runs share a version, unless the file is so new that another change
    /// could have left its times as they are.
    pub fn version(&self, status: &Status) -> ItemId {
        let run = if self.is_settled(status) { 0 } else { self.run.load(SeqCst) };
        shared_version(status.fingerprint() ^ run, status.size, status.modified_ns)
    }

    pub fn is_settled(&self, status: &Status) -> bool {
        status.is_settled_at(self.launched_ns.load(SeqCst) as i64)
    }

    /// In a set that is full, everything counts as written.
    fn announced(&self, inode: u64) -> u64 {
        self.slot_for(announcement(inode, true)).map_or(u64::MAX, |slot| slot.load(SeqCst))
    }

    /// The slot that holds that inode, or would.
    fn slot_for(&self, announced: u64) -> Option<&AtomicU64> {
        let key = announced | WRITTEN;
        let first = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % CHANGED_SLOTS;
        let mut slots = self.changed[first..].iter().chain(&self.changed[..first]);
        slots.find(|slot| [WRITTEN, key].contains(&(slot.load(SeqCst) | WRITTEN)))
    }
}

/// The clock with which the kernel dates changes.
fn coarse_clock_ns() -> i64 {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    now.tv_sec * NS_PER_S + now.tv_nsec
}

#[inline]
pub fn now_ms() -> u64 {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(launched_s: u64, run: u64) -> &'static CacheValidity {
        let words = Vec::from_iter((0..size_of::<CacheValidity>() / 8).map(|_| AtomicU64::new(0)));
        CacheValidity::in_words(words.leak())
            .inspect(|it| it.begin(launched_s * 1_000_000_000, run, 1000))
            .unwrap()
    }

    fn file(inode: u64, changed_s: i64) -> Status {
        Status { inode, size: 1, changed_ns: changed_s * NS_PER_S, ..Status::zeroed() }
    }

    #[test]
    fn only_old_and_unannounced_files_are_admitted() {
        let state = state(100, 1);
        (1..=4096).for_each(|n| state.note_round(&[announcement(2 * n, n % 2 == 0)], true));
        assert!((1..=8192).all(|inode| state.admits(&file(inode, 99)) == (inode % 2 == 1)));
        assert!((1..=8192).all(|inode| state.is_written(inode) == (inode % 4 == 0)));
        assert!(!state.admits(&file(1, 101)));
    }

    #[test]
    fn a_file_is_not_admitted_within_the_second_of_its_ctime() {
        let sleep = |ns: i64| std::thread::sleep(std::time::Duration::from_nanos(ns as u64));
        sleep(NS_PER_S - coarse_clock_ns() % NS_PER_S + 20_000_000);
        let now_s = coarse_clock_ns() / NS_PER_S;
        let admits = |changed_s| state(now_s as u64, 1).admits(&file(1, changed_s));
        assert_eq!([now_s - 1, now_s].map(admits), [true, false]);
        sleep(NS_PER_S);
        assert!(admits(now_s));
    }

    #[test]
    fn runs_share_a_version_once_its_ctime_has_settled() {
        let (first, second) = (state(100, 1), state(101, 2));
        assert_eq!(first.version(&file(1, 98)), second.version(&file(1, 98)));
        assert_ne!(first.version(&file(1, 99)), second.version(&file(1, 99)));
        assert_ne!(first.version(&file(1, 97)), first.version(&file(1, 98)));
    }

    #[test]
    fn a_look_holds_as_long_on_a_node_with_another_clock_and_ends_when_any_path_moves() {
        let (here, there) = (state(100, 1), state(100, 1));
        let age = here.horizon_at(5000).now.flipped(here.horizon_at(5400).now);
        let time = age.flipped(there.horizon_at(900_000).now);
        let holds = |now_ms| there.horizon_at(now_ms).admits(time);
        assert_eq!([900_599, 900_600].map(holds), [true, false]);
        there.note_round(&[ANY_PATH], true);
        assert!(!holds(900_001));
    }
}
