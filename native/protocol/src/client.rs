//! Decides whom to send a request, and gives up on agents that are dead or slow. Readers and agents
//! both use it, so it takes no lock.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::{Errno, Result};

use crate::control::{self, Answer, Call};
use crate::frames::{ItemId, Request, Served, Token, Verb};
use crate::tuning::{MOST_NODES_ASKED_DIRECTLY, SLOW_REPLY, WORKERS_BY_HOP};

/// A node's health, which all of this node's processes share, so that a dead peer costs one wait.
pub const UP: u8 = 0;
/// A reply was slow. The agent measures the peer, and decides.
pub const SUSPECT: u8 = 1;
pub const DOWN: u8 = 2;

/// The network and the clock.
pub trait Transport {
    /// `None` if the agent of `node` has answered that it cannot help.
    fn exchange(
        &self,
        node: u32,
        request: &Request,
        body: &[u8],
        out: &mut Reply,
    ) -> Result<Option<Served>>;

    fn now(&self) -> Duration;
}

/// A `Request` before it has the token and the node.
#[derive(Clone, Copy, Default)]
pub struct Question<'a> {
    pub verb: Verb,
    pub item: ItemId,
    pub offset: u64,
    pub length: u32,
    pub hops: u16,
    pub body: &'a [u8],
}

/// Where the bytes of a reply go.
pub enum Reply<'a> {
    Exactly(&'a mut [u8]),
    Any(&'a mut Vec<u8>),
}

pub struct Client<T> {
    pub token: Token,
    pub own_node: u32,
    pub health: &'static [AtomicU8],
    pub transport: T,
}

/// Whether an error is this process's own lack, which may pass.
pub fn is_transient(error: Errno) -> bool {
    matches!(error, Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS)
}

impl<'a> Question<'a> {
    pub fn for_bytes(verb: Verb, item: ItemId, offset: u64, out: &[u8]) -> Self {
        Self { verb, item, offset, length: out.len() as u32, ..Self::default() }
    }

    pub fn of(request: &Request, body: &'a [u8]) -> Self {
        let &Request { verb, item, offset, length, hops, .. } = request;
        Self { verb, item, offset, length, hops, body }
    }
}

impl<T: Transport> Client<T> {
    /// Whether `node` exists, and has not been given up.
    pub fn is_usable(&self, node: u32) -> bool {
        self.health.get(node as usize).is_some_and(|state| state.load(Relaxed) != DOWN)
    }

    /// Fills `out` with bytes that are still to be verified, or returns `None`.
    pub fn ask(&self, node: u32, question: Question, mut out: Reply) -> Option<Served> {
        if !self.is_usable(node) || usize::from(question.hops) >= WORKERS_BY_HOP.len() {
            return None;
        }
        let Question { verb, item, offset, length, hops, body } = question;
        let (token, body_bytes) = (self.token, body.len().try_into().ok()?);
        let request = Request { token, item, offset, length, body_bytes, node, verb, hops };
        let is_relayed = hops == 0
            && node != self.own_node
            && self.health.len() > MOST_NODES_ASKED_DIRECTLY
            && self.is_usable(self.own_node);
        if is_relayed && let Ok(reply) = self.send(self.own_node, &request, body, &mut out) {
            return reply;
        }
        self.send(node, &request, body, &mut out).ok()?
    }

    /// Returns when this node's agent has done it.
    pub fn call(&self, call: &Call) -> Option<Answer> {
        self.call_at(self.own_node, call)
    }

    /// Returns true when no node serves what `change` touches. Only if this node's agent is gone does the
    /// next one stand in, so that the others can go on trusting their caches.
    pub fn announce(&self, change: u64) -> bool {
        let mut nodes = (self.own_node..self.health.len() as u32).chain(0..self.own_node);
        nodes.any(|node| self.call_at(node, &Call::Announce { change }).is_some())
    }

    fn call_at(&self, node: u32, call: &Call) -> Option<Answer> {
        let (body, mut reply) = (control::encode(call), Vec::new());
        let question = Question { verb: Request::CALL, body: &body, ..Question::default() };
        self.ask(node, question, Reply::Any(&mut reply))?;
        control::decode(&reply).ok()
    }

    fn send(
        &self,
        node: u32,
        request: &Request,
        body: &[u8],
        out: &mut Reply,
    ) -> Result<Option<Served>> {
        let (start, health) = (self.transport.now(), &self.health[node as usize]);
        let reply = self.transport.exchange(node, request, body, out);
        // This node's own agent has no link that could be slow.
        let is_slow = || node != self.own_node && self.transport.now() - start > SLOW_REPLY;
        match reply {
            Err(error) if !is_transient(error) => health.store(DOWN, Relaxed),
            Ok(Some(_)) if request.is_urgent() && is_slow() => {
                _ = health.compare_exchange(UP, SUSPECT, Relaxed, Relaxed);
            }
            _ => {}
        }
        reply
    }
}
