//! This node's part in the job's changes: it passes its readers' announcements to the leader, applies
//! everybody's, and holds the lease without which its readers use only real files.

use std::collections::HashSet;
use std::fs::File;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use rustix::process::{Flock, FlockType, fcntl_getlk};
use rustix::thread::futex;
use stoker_protocol::control::{Order, Report};
use stoker_protocol::datasets::state::{ANY_PATH, CacheValidity};
use stoker_protocol::statistics::Switch;
use stoker_protocol::tuning::FOLLOWER_TIMEOUT;

use crate::events::EventSink;

#[derive(Default)]
pub struct Changes {
    ledger: Mutex<ChangeLedger>,
    confirmed: Condvar,
    followers: OnceLock<File>,
    /// In this node's paced sweep, and in those of all nodes. The heartbeat carries them.
    pub own_samples: AtomicU64,
    pub all_samples: AtomicU64,
}

/// It has no I/O and no clock.
#[derive(Default)]
pub struct ChangeLedger {
    /// The lease may come before the page does.
    validity: Option<&'static CacheValidity>,
    lease_asked_ms: Option<u64>,
    has_ended_lease: bool,
    /// Reported, and not yet confirmed.
    pub pending: HashSet<u64>,
    confirmed: HashSet<u64>,
    is_untracked: bool,
    has_lost_leader: bool,
}

impl ChangeLedger {
    pub fn attach(&mut self, validity: &'static CacheValidity) {
        self.validity = Some(validity);
        self.publish_lease();
    }

    /// `None` if the change may go ahead at once.
    pub fn announce(&mut self, change: u64) -> Option<Report> {
        let is_new = !self.is_untracked && !self.confirmed.contains(&change);
        is_new.then(|| self.pending.insert(change)).map(|_| Report::Change { change })
    }

    /// Returns the answer, if the order has one.
    pub fn obey(&mut self, order: &Order) -> Option<Report> {
        match *order {
            Order::Lease { asked_ms, .. } => {
                self.lease_asked_ms = Some(asked_ms);
                self.publish_lease();
            }
            Order::Apply { round, ref changes, is_tracked } => {
                self.validity.inspect(|validity| validity.note_round(changes, is_tracked));
                return Some(Report::Applied { round });
            }
            Order::Confirm { change, is_last } => {
                self.pending.remove(&change);
                self.confirmed.extend(Some(change).filter(|&change| change != ANY_PATH));
                self.is_untracked |= is_last;
            }
            _ => {}
        }
        None
    }

    fn publish_lease(&self) {
        match (self.validity, self.lease_asked_ms) {
            (Some(validity), _) if self.has_ended_lease => validity.end_lease(),
            (Some(validity), Some(asked_ms)) => validity.renew_lease(asked_ms),
            _ => {}
        }
    }
}

impl Changes {
    pub fn attach(&self, validity: &'static CacheValidity, followers: File) {
        self.followers.get_or_init(|| followers);
        self.lock().attach(validity);
    }

    /// Returns true when no node serves what `change` touches, and false if the leader cannot be told.
    pub fn announce(&self, events: &EventSink, change: u64) -> bool {
        let is_pending =
            |it: &mut ChangeLedger| it.pending.contains(&change) && !it.has_lost_leader;
        let wait = || self.confirmed.wait_while(self.lock(), is_pending).expect("a panic aborts");
        // An earlier announcement of `ANY_PATH` does not cover this change.
        let Some(report) = wait().announce(change) else { return true };
        events.report(&report);
        !wait().pending.contains(&change)
    }

    pub fn obey(&self, order: &Order, events: &EventSink) {
        let mut ledger = self.lock();
        let was_leased = ledger.validity.is_none_or(CacheValidity::has_lease);
        match order {
            Order::Lease { .. } if !was_leased && !ledger.has_ended_lease => events.switch(
                Switch::LeaseLapsed,
                "readers used the real files while the leader was not heard",
            ),
            Order::Apply { is_tracked: false, .. } => {
                events.switch(Switch::SmallFilesOff, "the leader no longer passes changes on")
            }
            _ => {}
        }
        if let Order::Lease { samples, .. } = *order {
            self.all_samples.store(samples, Relaxed);
        }
        let (answer, validity) = (ledger.obey(order), ledger.validity);
        drop(ledger);
        answer.as_ref().and(validity).inspect(|validity| self.wait_for_followers(validity));
        answer.inspect(|report| events.report(report));
        self.confirmed.notify_all();
    }

    /// Returns when each process that has mapped a copy has seen the latest round. One that is
    /// stopped is waited for once, and catches up when it goes on.
    fn wait_for_followers(&self, validity: &CacheValidity) {
        let _ = futex::wake(&validity.round, futex::Flags::empty(), i32::MAX as u32);
        let (start, length) = (u64::from(validity.round.load(SeqCst)) - 1, 1);
        let last_round = Flock { start, length, ..FlockType::WriteLock.into() };
        let is_held = |file| fcntl_getlk(file, &last_round).is_ok_and(|holder| holder.is_some());
        let began = Instant::now();
        while self.followers.get().is_some_and(is_held) && began.elapsed() < FOLLOWER_TIMEOUT {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// For when the agent ends. Processes that start then find no agent, and could announce nothing.
    pub fn end_lease(&self) {
        let mut ledger = self.lock();
        ledger.has_ended_lease = true;
        ledger.publish_lease();
    }

    pub fn lose_leader(&self) {
        self.end_lease();
        self.lock().has_lost_leader = true;
        self.confirmed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, ChangeLedger> {
        self.ledger.lock().expect("a panic aborts")
    }
}
