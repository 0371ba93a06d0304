//! This node's part in the job's changes: it passes its readers' announcements to the leader, applies
//! everybody's, and holds the lease without which its readers use only real files.

use std::collections::HashSet;
use std::sync::{Condvar, Mutex, MutexGuard};

use stoker_protocol::cache::state::{ANY_PATH, CacheValidity};
use stoker_protocol::control::{Order, Report};
use stoker_protocol::statistics::Switch;

use crate::events::EventSink;

#[derive(Default)]
pub struct Changes {
    ledger: Mutex<ChangeLedger>,
    confirmed: Condvar,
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
    pub fn announce(&mut self, inode: u64) -> Option<Report> {
        let is_new = !self.is_untracked && !self.confirmed.contains(&inode);
        is_new.then(|| self.pending.insert(inode)).map(|_| Report::Change { inode })
    }

    /// Returns the answer, if the order has one.
    pub fn obey(&mut self, order: &Order) -> Option<Report> {
        match *order {
            Order::Lease { asked_ms } => {
                self.lease_asked_ms = Some(asked_ms);
                self.publish_lease();
            }
            Order::Apply { round, ref inodes, is_tracked } => {
                if let Some(validity) = self.validity {
                    inodes.iter().for_each(|&inode| validity.note_change(inode));
                    (!is_tracked).then(|| validity.stop_tracking());
                }
                return Some(Report::Applied { round });
            }
            Order::Confirm { inode, is_last } => {
                self.pending.remove(&inode);
                self.confirmed.extend(Some(inode).filter(|&inode| inode != ANY_PATH));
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
    pub fn attach(&self, validity: &'static CacheValidity) {
        self.lock().attach(validity);
    }

    /// Returns true when no node serves `inode` any more, and false if the leader cannot be told.
    pub fn announce(&self, events: &EventSink, inode: u64) -> bool {
        let is_pending = |it: &mut ChangeLedger| it.pending.contains(&inode) && !it.has_lost_leader;
        let wait = || self.confirmed.wait_while(self.lock(), is_pending).expect("a panic aborts");
        // An earlier announcement of `ANY_PATH` does not cover this change.
        let Some(report) = wait().announce(inode) else { return true };
        events.report(&report);
        !wait().pending.contains(&inode)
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
        let answer = ledger.obey(order);
        drop(ledger);
        answer.inspect(|report| events.report(report));
        self.confirmed.notify_all();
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
