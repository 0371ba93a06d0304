//! Readers and agents that ask each other for samples, each through the real client.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::atomic::AtomicU8;
use std::time::Duration;

use rustix::io::{Errno, Result};
use stoker_protocol::client::{Client, Question, Reply, Transport, UP};
use stoker_protocol::datasets::{Keys, owner};
use stoker_protocol::frames::{Request, Served};
use stoker_protocol::routes::{NOBODY, Route};
use stoker_protocol::tuning::PEER_TIMEOUT;

use super::READS_PER_NODE;
use crate::objects::placement::{self, Placement, Unit};

/// A unit of placement has this many samples.
const SAMPLES_IN_UNIT: usize = 8;

/// It grows with the nodes, so that each has `READS_PER_NODE` samples in an epoch.
#[derive(Clone, Copy)]
pub enum SimulatedData {
    Cached,
    Packed { nodes_per_copy: usize },
}

pub struct DataPlane {
    nodes: Vec<u32>,
    placement: Option<Placement>,
    health: Vec<&'static [AtomicU8]>,
    /// Each node with each sample that it has staged.
    staged: RefCell<HashSet<(u32, u64)>>,
    dead: Cell<Option<u32>>,
    rng: RefCell<fastrand::Rng>,
    now: Cell<Duration>,
    messages: Cell<usize>,
    source_reads: Cell<usize>,
}

impl DataPlane {
    pub fn new(nodes: usize, dataset: SimulatedData, seed: u64) -> Self {
        let units = (0..nodes * READS_PER_NODE / SAMPLES_IN_UNIT).map(|item| Unit {
            length: 1,
            class: 1,
            item,
        });
        let units = Vec::from_iter(units);
        let placement = match dataset {
            SimulatedData::Cached => None,
            SimulatedData::Packed { nodes_per_copy } => {
                let room = units.len() / nodes_per_copy.min(nodes);
                Some(placement::place(&units, &vec![room as u64; nodes]))
            }
        };
        let health = |_| &*Vec::from_iter((0..nodes).map(|_| AtomicU8::new(UP))).leak();
        let (staged, dead, now, messages, source_reads) = Default::default();
        Self {
            nodes: (0..nodes as u32).collect(),
            placement,
            health: (0..nodes).map(health).collect(),
            staged,
            dead,
            rng: fastrand::Rng::with_seed(seed).into(),
            now,
            messages,
            source_reads,
        }
    }

    /// Only its agent dies. Its readers go on.
    pub fn kill(&self, node: usize) {
        self.dead.set(Some(node as u32));
    }

    /// Requests and replies.
    pub fn messages(&self) -> usize {
        self.messages.get()
    }

    /// By agents.
    pub fn source_reads(&self) -> usize {
        self.source_reads.get()
    }

    /// Reads every sample once, in a new order. Returns the first choice of each that no agent gave.
    pub fn epoch(&self) -> Vec<usize> {
        let mut samples = Vec::from_iter(0..(self.nodes.len() * READS_PER_NODE) as u64);
        self.rng.borrow_mut().shuffle(&mut samples);
        let read = |(&sample, &node): (&u64, &u32)| {
            let route = self.view(node, sample).2;
            let question = Question { verb: Request::READ, offset: sample, ..Question::default() };
            let is_served = self.has(node, sample) || self.ask(node, route, question);
            (!is_served).then_some(route[0] as usize)
        };
        samples.iter().zip(self.nodes.iter().cycle()).filter_map(read).collect()
    }

    /// Whether `node` is to hold the sample, and whom its agent and its readers ask.
    fn view(&self, node: u32, sample: u64) -> (bool, Route, Route) {
        let unit = sample as usize / SAMPLES_IN_UNIT;
        let Some(placement) = &self.placement else {
            let owner =
                owner(&self.nodes, &Keys::new(b"", false).target(&sample.to_le_bytes())).unwrap();
            return (owner == node, [NOBODY; 2], [owner, NOBODY]);
        };
        let (role, suppliers, route) = placement.view(node as usize, unit, unit, true);
        (role.is_some(), if role.is_some() { suppliers } else { [NOBODY; 2] }, route)
    }

    fn has(&self, node: u32, sample: u64) -> bool {
        self.staged.borrow().contains(&(node, sample))
    }

    fn ask(&self, own_node: u32, route: Route, question: Question) -> bool {
        let health = self.health[own_node as usize];
        let client = Client { token: [0; 16], own_node, health, transport: self };
        route.iter().any(|&node| client.ask(node, question, Reply::Exactly(&mut [])).is_some())
    }

    /// As `Services::reply` does.
    fn answer(&self, node: u32, request: &Request) -> bool {
        let (sample, onward) =
            (request.offset, Question { hops: request.hops + 1, ..Question::of(request, b"") });
        if request.node != node {
            return self.ask(node, [request.node, NOBODY], onward);
        }
        let (is_held, suppliers, _) = self.view(node, sample);
        if !self.has(node, sample) && !self.ask(node, suppliers, onward) {
            self.source_reads.update(|count| count + 1);
        }
        if is_held {
            self.staged.borrow_mut().insert((node, sample));
        }
        true
    }
}

impl Transport for &DataPlane {
    fn exchange(
        &self,
        node: u32,
        request: &Request,
        _: &[u8],
        _: &mut Reply,
    ) -> Result<Option<Served>> {
        if self.dead.get() == Some(node) {
            self.now.update(|now| now + 2 * PEER_TIMEOUT);
            return Err(Errno::TIMEDOUT);
        }
        // One reply in a hundred is slow enough to make its sender a suspect.
        let most_us = if self.rng.borrow_mut().u8(..100) == 0 { 200_000 } else { 500 };
        self.now.update(|now| now + Duration::from_micros(self.rng.borrow_mut().u64(50..most_us)));
        self.messages.update(|count| count + 2);
        Ok(self.answer(node, request).then_some(Served::Staged))
    }

    fn now(&self) -> Duration {
        self.now.get()
    }
}
