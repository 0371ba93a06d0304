//! Tells every node of the job's changes in datasets, while the changing calls wait.
//!
//! Changes that arrive together share a round. A round ends when each node has applied it or has
//! lost its lease, so a silent node holds the job up once, and only its own readers lose the cache.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use stoker_protocol::control::Order;
use stoker_protocol::datasets::state::ANY_PATH;
use stoker_protocol::tuning::{MOST_CHANGE_MESSAGES, MOST_CHANGES, PEER_TIMEOUT};

use crate::membership::{AgentId, Member};

/// An order, and who gets it.
pub type Mail = (Vec<AgentId>, Order);

#[derive(Default)]
pub struct Rounds {
    waiting: Vec<(AgentId, u64)>,
    current: Option<Round>,
    number: u64,
    /// The changes that every node knows of.
    applied: HashSet<u64>,
    changes: usize,
    messages: usize,
    tracking: Tracking,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Tracking {
    #[default]
    On,
    ToBeStopped,
    Stopping,
    Off,
}

struct Round {
    begun_at: Duration,
    changes: Vec<(AgentId, u64)>,
    /// With the end of the lease that each had when the round began.
    unanswered: HashMap<AgentId, Duration>,
}

impl Rounds {
    pub fn announce(&mut self, agent: AgentId, change: u64) -> Option<Mail> {
        if self.tracking == Tracking::Off || self.applied.contains(&change) {
            return Some(self.confirmation(agent, change));
        }
        self.waiting.push((agent, change));
        None
    }

    /// Returns whether the answer was so late that the agent should be fenced.
    pub fn note_applied(&mut self, agent: AgentId, number: u64, now: Duration) -> bool {
        let Some(round) = self.current.as_mut().filter(|_| number == self.number) else {
            return false;
        };
        round.unanswered.remove(&agent).is_some() && now - round.begun_at > PEER_TIMEOUT
    }

    /// Returns whether changes were tracked until now.
    pub fn stop_tracking(&mut self) -> bool {
        let was_on = self.tracking == Tracking::On;
        if was_on {
            self.tracking = Tracking::ToBeStopped;
        }
        was_on
    }

    pub fn is_over_budget(&self) -> bool {
        self.changes >= MOST_CHANGES || self.messages >= MOST_CHANGE_MESSAGES
    }

    /// Returns the agents that the round no longer waits for.
    pub fn expire_leases(&mut self, now: Duration) -> Vec<AgentId> {
        let unanswered = self.current.iter_mut().map(|round| &mut round.unanswered);
        let expired = unanswered.flat_map(|it| it.extract_if(|_, until| *until <= now));
        expired.map(|(agent, _)| agent).collect()
    }

    /// Ends a round that waits for nobody, and begins the next.
    pub fn advance(&mut self, members: &[Member], now: Duration) -> Vec<Mail> {
        let mut mail = Vec::new();
        loop {
            if let Some(round) = self.current.take_if(|round| round.unanswered.is_empty()) {
                mail.extend(self.end(round));
            }
            let has_work = !self.waiting.is_empty() || self.tracking == Tracking::ToBeStopped;
            if self.current.is_some() || !has_work {
                return mail;
            }
            mail.push(self.begin(members, now));
        }
    }

    fn begin(&mut self, members: &[Member], now: Duration) -> Mail {
        let changes = std::mem::take(&mut self.waiting);
        let distinct = BTreeSet::from_iter(changes.iter().map(|&(_, change)| change));
        let numbered = || members.iter().enumerate();
        let live = Vec::from_iter(numbered().filter(|(_, it)| it.is_live()).map(|(id, _)| id));
        let leases = numbered().map(|(id, member)| (id, member.lease_until));
        let unanswered = leases.filter(|&(_, until)| until > now).collect();
        self.current = Some(Round { begun_at: now, changes, unanswered });
        self.number += 1;
        self.changes += distinct.iter().filter(|&&change| change != ANY_PATH).count();
        self.messages += live.len();
        let is_tracked = self.tracking == Tracking::On;
        if !is_tracked {
            self.tracking = Tracking::Stopping;
        }
        let changes = distinct.into_iter().collect();
        (live, Order::Apply { round: self.number, changes, is_tracked })
    }

    fn end(&mut self, round: Round) -> Vec<Mail> {
        if self.tracking == Tracking::Stopping {
            self.tracking = Tracking::Off;
        }
        let distinct = round.changes.iter().map(|&(_, change)| change);
        self.applied.extend(distinct.filter(|&change| change != ANY_PATH));
        let confirm = |&(agent, change): &_| self.confirmation(agent, change);
        let mut mail = Vec::from_iter(round.changes.iter().map(confirm));
        for (agent, change) in std::mem::take(&mut self.waiting) {
            mail.extend(self.announce(agent, change));
        }
        mail
    }

    fn confirmation(&self, agent: AgentId, change: u64) -> Mail {
        (vec![agent], Order::Confirm { change, is_last: self.tracking == Tracking::Off })
    }
}
