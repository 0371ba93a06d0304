//! The agents of a run, as far as the leader knows them.

use std::time::Duration;

use stoker_protocol::control::{Hello, NodeStatus};
use stoker_protocol::statistics::NodeStatistics;
use stoker_protocol::tuning::{AGENT_TIMEOUT, LEASE};

/// Agents are numbered as they join.
pub type AgentId = usize;

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Live,
    /// It has cleaned up.
    Ended,
    Lost,
}

pub struct Member {
    pub host: String,
    pub group: usize,
    pub presence: Presence,
    pub hello: Option<Hello>,
    pub heard_at: Duration,
    /// Its readers may use the cache until then at the latest, even if it is lost.
    pub lease_until: Duration,
    fenced_until: Duration,
    /// In its paced sweep.
    pub samples: u64,
    pub warnings: Vec<String>,
    pub statistics: Option<NodeStatistics>,
}

impl Member {
    pub fn new(host: String, group: usize, now: Duration) -> Self {
        Self {
            host,
            group,
            presence: Presence::Live,
            hello: None,
            heard_at: now,
            lease_until: Duration::ZERO,
            fenced_until: Duration::ZERO,
            samples: 0,
            warnings: Vec::new(),
            statistics: None,
        }
    }

    pub fn is_live(&self) -> bool {
        self.presence == Presence::Live
    }

    pub fn is_silent(&self, now: Duration) -> bool {
        now - self.heard_at > AGENT_TIMEOUT
    }

    /// The agent counts its lease from when it asked, which was sooner.
    pub fn renew_lease(&mut self, now: Duration) -> bool {
        if now >= self.fenced_until {
            self.lease_until = now + LEASE;
        }
        now >= self.fenced_until
    }

    /// Lets its lease run out, so that changes stop waiting for it.
    pub fn fence(&mut self, now: Duration) {
        self.fenced_until = now + AGENT_TIMEOUT;
    }

    /// Puts `n2` before `n10`.
    pub fn rank(&self) -> (usize, &str) {
        (self.host.len(), &self.host)
    }

    pub fn status(&self, now: Duration) -> NodeStatus {
        NodeStatus {
            host: self.host.clone(),
            is_lost: self.presence == Presence::Lost,
            silent_s: (now - self.heard_at).as_secs_f64(),
            warnings: self.warnings.clone(),
            statistics: self.statistics.clone(),
        }
    }
}
