//! Tells readers where their peers are, judges those that were slow, reports those that were given
//! up, and lets them back once they answer well. The agent does that waiting, so no reader has to.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytemuck::cast_slice;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use stoker_packer::error::Result;
use stoker_protocol::client::{Client, DOWN, Question, Reply, SUSPECT, UP, is_transient};
use stoker_protocol::control::PlannedNode;
use stoker_protocol::frames::{Served, Token};
use stoker_protocol::routes::{HEALTH_NAME, PEERS_NAME, Peer};
use stoker_protocol::statistics::Switch;
use stoker_protocol::tcp::{Pool, Tcp};
use stoker_protocol::tuning::{
    MOST_IDLE_CONNECTIONS, PEER_RETRY, PEERS_PROBED_AT_ONCE, PROBE_BYTES, PROBE_TIMEOUT, TRIES,
};

use crate::disk::open_files::descriptor_budget;
use crate::disk::run_folder::RunFolder;
use crate::events::EventSink;

thread_local! {
    /// Those of the request that this thread is answering.
    static HOPS: Cell<u16> = const { Cell::new(0) };
}

pub struct Peers {
    client: Client<Tcp<IdleConnections>>,
    hosts: Vec<String>,
    events: Arc<EventSink>,
}

pub struct IdleConnections {
    idle: Mutex<Vec<OwnedFd>>,
    most: usize,
    /// How many more may be kept, to all peers.
    spare: Arc<AtomicUsize>,
}

/// When to try a peer again that was given up.
struct Retry {
    delay: Duration,
    at: Instant,
    is_down: bool,
}

/// What `reply` asks of peers counts one hop more.
pub fn at_hop<T>(hops: u16, reply: impl FnOnce() -> T) -> T {
    HOPS.set(hops);
    reply()
}

impl Peers {
    pub fn new(
        folder: &RunFolder,
        nodes: &[PlannedNode],
        own_node: u32,
        token: Token,
        events: Arc<EventSink>,
    ) -> Result<Self> {
        let addresses = Vec::from_iter(nodes.iter().map(|node| Peer::new(node.address))).leak();
        folder.write(PEERS_NAME, &[&token, cast_slice(addresses)].concat())?;
        // SAFETY: each node's health is an `AtomicU8`. It starts as `UP`, which is zero.
        let health = unsafe { folder.share(HEALTH_NAME, addresses.len())? };
        let budget = descriptor_budget() / 6;
        let (most, spare) =
            ((budget / nodes.len()).clamp(1, MOST_IDLE_CONNECTIONS), Arc::new(budget.into()));
        let pool = || IdleConnections { idle: Mutex::default(), most, spare: Arc::clone(&spare) };
        let client = Client { token, own_node, health, transport: Tcp::new(addresses, pool) };
        Ok(Self { client, hosts: nodes.iter().map(|node| node.host.clone()).collect(), events })
    }

    pub fn count(&self) -> usize {
        self.hosts.len()
    }

    pub fn is_usable(&self, node: u32) -> bool {
        self.client.is_usable(node)
    }

    pub fn ask(&self, node: u32, question: Question, out: Reply) -> Option<Served> {
        self.client.ask(node, Question { hops: HOPS.get() + 1, ..question }, out)
    }

    pub fn unreachable(&self) -> Vec<String> {
        self.in_state(DOWN).into_iter().map(|node| self.hosts[node].clone()).collect()
    }

    pub fn warn_of_damage(&self) {
        let text = "a peer sent damaged data, which was read again from elsewhere.";
        self.events.warn("damaged", text);
    }

    pub fn warn_of_loss(&self, host: &str) {
        let text =
            format!("{host} does not answer in time; reading replicas or the shared pack instead.");
        self.events.warn(&format!("down {host}"), &text);
    }

    /// A peer that was only busy is back at the first retry, and is not named in a warning.
    pub fn watch(&self) -> ! {
        let mut retries = HashMap::<usize, Retry>::new();
        loop {
            std::thread::sleep(PEER_RETRY.start);
            let mut due = self.in_state(DOWN);
            for &node in &due {
                let first = || Retry { delay: Duration::ZERO, at: Instant::now(), is_down: false };
                let retry = retries.entry(node).or_insert_with(first);
                if !std::mem::replace(&mut retry.is_down, true) {
                    self.events.switch(Switch::PeerDown, &self.hosts[node]);
                    retry.postpone();
                }
            }
            due.retain(|node| retries[node].at <= Instant::now());
            for node in fastrand::choose_multiple(due, PEERS_PROBED_AT_ONCE) {
                let retry = retries.get_mut(&node).expect("it was added above");
                retry.is_down = !self.judge(node, DOWN);
                if retry.is_down {
                    retry.postpone();
                    self.warn_of_loss(&self.hosts[node]);
                } else {
                    self.events.switch(Switch::PeerUp, &self.hosts[node]);
                }
            }
            for node in fastrand::choose_multiple(self.in_state(SUSPECT), PEERS_PROBED_AT_ONCE) {
                self.judge(node, SUSPECT);
            }
        }
    }

    fn in_state(&self, wanted: u8) -> Vec<usize> {
        let has_it =
            |(node, state): (usize, &AtomicU8)| (state.load(Relaxed) == wanted).then_some(node);
        self.client.health.iter().enumerate().filter_map(has_it).collect()
    }

    /// Returns whether it is fast.
    fn judge(&self, node: usize, state: u8) -> bool {
        let (mut zeros, Client { transport, token, health, .. }) =
            (vec![0; PROBE_BYTES], &self.client);
        let is_fast = (0..TRIES).any(|_| match transport.probe(node, *token, &mut zeros) {
            Ok(took) => took < PROBE_TIMEOUT,
            Err(error) => is_transient(error),
        });
        _ = health[node].compare_exchange(state, if is_fast { UP } else { DOWN }, Relaxed, Relaxed);
        is_fast
    }
}

impl Retry {
    /// A peer that has been well for the longest delay starts afresh.
    fn postpone(&mut self) {
        let last = if self.at.elapsed() > PEER_RETRY.end { Duration::ZERO } else { self.delay };
        self.delay = (2 * last).clamp(PEER_RETRY.start, PEER_RETRY.end);
        self.at = Instant::now() + self.delay;
    }
}

impl Pool for IdleConnections {
    fn with_idle<T>(
        &self,
        use_it: impl FnOnce(BorrowedFd) -> rustix::io::Result<T>,
    ) -> Option<rustix::io::Result<T>> {
        let connection = self.idle.lock().expect("a panic aborts").pop()?;
        self.spare.fetch_add(1, Relaxed);
        Some(use_it(connection.as_fd()).inspect(|_| self.add(connection)))
    }

    fn add(&self, connection: OwnedFd) {
        let mut idle = self.idle.lock().expect("a panic aborts");
        let take_spare = || self.spare.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
        if idle.len() < self.most && take_spare().is_ok() {
            idle.push(connection);
        }
    }
}
