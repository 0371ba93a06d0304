//! Tells readers where their peers are, judges those that were slow, reports those that were given
//! up, and lets them back once they answer well. The agent does that waiting, so no reader has to.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytemuck::cast_slice;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use stoker_staging::client::{Client, DOWN, Pool, SUSPECT, UP, is_transient};
use stoker_staging::routes::{HEALTH_NAME, PEERS_NAME, Peer};

use super::messages::{EventSink, Plan};
use super::run_folder::RunFolder;
use crate::error::Result;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_secs(30);
/// A peer is slow if its best of a few probes has less than about 1 MB/s.
const PROBE_BYTES: usize = 256 << 10;
const SLOW_PROBE: Duration = Duration::from_millis(250);
const PROBES: usize = 3;
/// When storage is slow, all replies are, and probes must not add to the load.
const SUSPECTS_PER_LOOK: usize = 4;

pub struct Peers {
    pub client: Client<IdleConnections>,
    hosts: Vec<String>,
    events: Arc<EventSink>,
}

#[derive(Default)]
pub struct IdleConnections(Mutex<Vec<OwnedFd>>);

impl Peers {
    pub fn new(folder: &RunFolder, plan: &Plan, events: Arc<EventSink>) -> Result<Self> {
        let addresses =
            Vec::from_iter(plan.nodes.iter().map(|node| Peer::new(node.address))).leak();
        folder.write(PEERS_NAME, &[&plan.token, cast_slice(addresses)].concat())?;
        // SAFETY: each node's health is an `AtomicU8`.
        let health = unsafe { folder.share(HEALTH_NAME, &vec![UP; addresses.len()])? };
        let hosts = plan.nodes.iter().map(|node| node.host.clone()).collect();
        Ok(Self { client: Client::new(plan.token, addresses, health), hosts, events })
    }

    pub fn warn_of_damage(&self) {
        let text = "a peer sent damaged data, which was read again from elsewhere.";
        self.events.warn("damaged", text);
    }

    pub fn report(&self, down: &[usize]) {
        for host in down.iter().map(|&node| &self.hosts[node]) {
            let text = format!(
                "{host} does not answer in time; reading replicas or the shared pack instead."
            );
            self.events.warn(&format!("down {host}"), &text);
        }
    }

    pub fn in_state(&self, wanted: u8) -> Vec<usize> {
        let has_it =
            |(node, state): (usize, &AtomicU8)| (state.load(Relaxed) == wanted).then_some(node);
        self.client.health.iter().enumerate().filter_map(has_it).collect()
    }

    pub fn watch(&self) -> ! {
        let mut calm_since = Instant::now();
        loop {
            // Reported a moment later, since at a run's end some agents stop before others.
            let down = self.in_state(DOWN);
            std::thread::sleep(LOOK_EVERY);
            self.report(&down);
            let is_due = calm_since.elapsed() > RETRY_EVERY;
            down.iter().filter(|_| is_due).for_each(|&node| self.judge(node, DOWN));
            if down.is_empty() || is_due {
                calm_since = Instant::now();
            }
            let suspects = fastrand::choose_multiple(self.in_state(SUSPECT), SUSPECTS_PER_LOOK);
            suspects.into_iter().for_each(|node| self.judge(node, SUSPECT));
        }
    }

    fn judge(&self, node: usize, state: u8) {
        let mut zeros = vec![0; PROBE_BYTES];
        let is_fast = (0..PROBES).any(|_| match self.client.probe(node, &mut zeros) {
            Ok(took) => took < SLOW_PROBE,
            Err(error) => is_transient(error),
        });
        let verdict = if is_fast { UP } else { DOWN };
        _ = self.client.health[node].compare_exchange(state, verdict, Relaxed, Relaxed);
    }
}

impl Pool for IdleConnections {
    fn with_idle<T>(
        &self,
        use_it: impl FnOnce(BorrowedFd) -> rustix::io::Result<T>,
    ) -> Option<rustix::io::Result<T>> {
        let connection = self.0.lock().expect("a panic aborts").pop()?;
        Some(use_it(connection.as_fd()).inspect(|_| self.add(connection)))
    }

    fn add(&self, connection: OwnedFd) {
        const MOST_IDLE: usize = 16;
        let mut idle = self.0.lock().expect("a panic aborts");
        if idle.len() < MOST_IDLE {
            idle.push(connection);
        }
    }
}
