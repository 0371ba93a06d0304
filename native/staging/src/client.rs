//! Asks agents for bytes, and gives up on those that are dead or slow. Readers and agents both use
//! it, so it makes its system calls directly, and takes no lock.

use std::io::{IoSlice, IoSliceMut};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

use crate::protocol::{ItemId, Request, Served, Token, UNAVAILABLE, Verb};
use crate::routes::Peer;

/// A node's health, which all of this node's processes share, so that a dead peer costs one wait.
pub const UP: u8 = 0;
/// A reply was slow. The agent measures the peer, and decides.
pub const SUSPECT: u8 = 1;
pub const DOWN: u8 = 2;

/// After this much silence a peer is probed, and it has as long again to answer the probe.
const PEER_TIMEOUT: Duration = Duration::from_secs(1);
/// Nobody waits for the fill, and a wrong verdict costs reads from the shared pack.
const FILL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a peer that lives may wait for the shared file system.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const SLOW_REPLY: Duration = Duration::from_millis(20);

/// Idle connections to one peer.
pub trait Pool: Default {
    /// `None` if there is none. A connection that fails is closed.
    fn with_idle<T>(&self, use_it: impl FnOnce(BorrowedFd) -> Result<T>) -> Option<Result<T>>;
    fn add(&self, connection: OwnedFd);
}

/// A `Request` before it has the token.
#[derive(Clone, Copy, Default)]
pub struct Question<'a> {
    pub verb: Verb,
    pub item: ItemId,
    pub offset: u64,
    pub length: u32,
    /// A path, or a batch of deposits.
    pub body: &'a [u8],
}

/// Where the bytes of a reply go.
pub enum Reply<'a> {
    Exactly(&'a mut [u8]),
    Any(&'a mut Vec<u8>),
}

pub struct Client<P> {
    token: Token,
    peers: &'static [Peer],
    pub health: &'static [AtomicU8],
    pools: Vec<P>,
}

/// Whether an error is this process's own lack, which may pass.
pub fn is_transient(error: Errno) -> bool {
    matches!(error, Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS)
}

impl<P: Pool> Client<P> {
    pub fn new(token: Token, peers: &'static [Peer], health: &'static [AtomicU8]) -> Self {
        Self { token, peers, health, pools: peers.iter().map(|_| P::default()).collect() }
    }

    /// Whether `node` exists, and has not been given up.
    pub fn is_usable(&self, node: u32) -> bool {
        self.health.get(node as usize).is_some_and(|state| state.load(Relaxed) != DOWN)
    }

    /// Fills `out` with bytes that are still to be verified, or returns `None`.
    pub fn ask(
        &self,
        node: u32,
        verb: Verb,
        item: ItemId,
        offset: u64,
        out: &mut [u8],
    ) -> Option<Served> {
        let question = Question { verb, item, offset, length: out.len() as u32, body: b"" };
        self.put(node, question, Reply::Exactly(out))
    }

    /// `ask` for any request and reply.
    pub fn put(&self, node: u32, question: Question, mut out: Reply) -> Option<Served> {
        if !self.is_usable(node) {
            return None;
        }
        let (node, start) = (node as usize, Instant::now());
        let Question { verb, item, offset, length, body } = question;
        let is_path = verb != Request::DEPOSIT_CACHED;
        let path_bytes = if is_path { body.len().try_into().ok()? } else { 0 };
        let request = Request { token: self.token, item, offset, length, verb, path_bytes };
        let (peer, pool) = (&self.peers[node], &self.pools[node]);
        let mut talk = |socket: BorrowedFd| exchange(socket, peer, &request, body, &mut out);
        let reply = match pool.with_idle(&mut talk) {
            Some(reply @ (Ok(_) | Err(Errno::TIMEDOUT))) => reply,
            // The agent closes connections that lie idle.
            _ => connect(peer, 2 * timeout(&request))
                .and_then(|socket| talk(socket.as_fd()).inspect(|_| pool.add(socket))),
        };
        match reply {
            Err(error) if !is_transient(error) => self.health[node].store(DOWN, Relaxed),
            Ok(Some(_)) if request.is_urgent() && start.elapsed() > SLOW_REPLY => {
                _ = self.health[node].compare_exchange(UP, SUSPECT, Relaxed, Relaxed);
            }
            _ => {}
        }
        reply.ok().flatten()
    }

    /// How long `node` takes to fill `out` over a new connection, whatever its health.
    pub fn probe(&self, node: usize, out: &mut [u8]) -> Result<Duration> {
        let start = Instant::now();
        probe(&self.peers[node], self.token, out, PEER_TIMEOUT).map(|()| start.elapsed())
    }
}

fn timeout(request: &Request) -> Duration {
    if request.is_urgent() { PEER_TIMEOUT } else { FILL_TIMEOUT }
}

fn connect(peer: &Peer, limit: Duration) -> Result<OwnedFd> {
    let address = peer.address();
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    if net::connect(&socket, &address) == Err(Errno::INPROGRESS) {
        wait(socket.as_fd(), PollFlags::OUT, Instant::now() + limit)?;
    }
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(socket)
}

/// A silent peer may be waiting for the shared file system, so a probe tells it from a dead one.
fn exchange(
    socket: BorrowedFd,
    peer: &Peer,
    request: &Request,
    body: &[u8],
    out: &mut Reply,
) -> Result<Option<Served>> {
    let (start, limit) = (Instant::now(), timeout(request));
    send(socket, request, body, start + limit)?;
    while wait(socket, PollFlags::IN, Instant::now() + limit).is_err() {
        probe(peer, request.token, &mut [], limit)?;
        if !request.may_take_long() && start.elapsed() > FETCH_TIMEOUT {
            return Err(Errno::TIMEDOUT);
        }
    }
    receive(socket, out, Instant::now() + 2 * limit)
}

fn probe(peer: &Peer, token: Token, out: &mut [u8], limit: Duration) -> Result<()> {
    let (deadline, length) = (Instant::now() + limit, out.len() as u32);
    let socket = connect(peer, limit)?;
    let request = Request { token, length, verb: Request::PROBE, ..Zeroable::zeroed() };
    send(socket.as_fd(), &request, b"", deadline)?;
    receive(socket.as_fd(), &mut Reply::Exactly(out), deadline).map(drop)
}

fn send(socket: BorrowedFd, request: &Request, body: &[u8], deadline: Instant) -> Result<()> {
    let mut unsent = &mut [bytemuck::bytes_of(request), body].map(IoSlice::new)[..];
    while !unsent.is_empty() {
        match net::sendmsg(socket, unsent, &mut Default::default(), SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR) => wait(socket, PollFlags::OUT, deadline)?,
            sent => IoSlice::advance_slices(&mut unsent, sent?),
        }
    }
    Ok(())
}

fn receive(socket: BorrowedFd, reply: &mut Reply, deadline: Instant) -> Result<Option<Served>> {
    let (mut header, mut received) = ([0; 4], 0);
    while received < header.len() {
        let known: &mut [u8] = if let Reply::Exactly(out) = reply { out } else { &mut [] };
        received += read_some(socket, [&mut header[received..], known], deadline)?;
    }
    let (served, length) = match u32::from_le_bytes(header) {
        UNAVAILABLE => return Ok(None),
        header => Served::from_header(header).ok_or(Errno::PROTO)?,
    };
    let out: &mut [u8] = match reply {
        Reply::Exactly(out) if out.len() == length => out,
        Reply::Exactly(_) => return Err(Errno::PROTO),
        Reply::Any(out) => {
            **out = bytemuck::try_zeroed_vec(length).map_err(|()| Errno::NOMEM)?;
            out
        }
    };
    let mut filled = received - header.len();
    while filled < length {
        filled += read_some(socket, [&mut out[filled..], &mut []], deadline)?;
    }
    Ok(Some(served))
}

fn read_some(socket: BorrowedFd, parts: [&mut [u8]; 2], deadline: Instant) -> Result<usize> {
    let mut parts = parts.map(IoSliceMut::new);
    loop {
        match rustix::io::readv(socket, &mut parts) {
            Ok(0) => return Err(Errno::CONNRESET),
            Err(Errno::AGAIN | Errno::INTR) => wait(socket, PollFlags::IN, deadline)?,
            got => return got,
        }
    }
}

/// Signals, such as a profiler's, do not put off the deadline.
fn wait(socket: BorrowedFd, event: PollFlags, deadline: Instant) -> Result<()> {
    let ready = rustix::io::retry_on_intr(|| {
        let left = deadline.saturating_duration_since(Instant::now());
        poll(&mut [PollFd::new(&socket, event)], Timespec::try_from(left).ok().as_ref())
    });
    if ready? == 0 { Err(Errno::TIMEDOUT) } else { Ok(()) }
}
