//! Carries frames over TCP, and tells a silent agent that lives from one that does not. Readers use
//! it too, so it makes its system calls directly, and takes no lock.

use std::io::{IoSlice, IoSliceMut};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

use crate::client::{Reply, Transport};
use crate::frames::{Request, Served, Token, UNAVAILABLE};
use crate::routes::Peer;
use crate::tuning::{FETCH_TIMEOUT, PATIENT_TIMEOUT, PEER_TIMEOUT, TRIES};

/// Idle connections to one peer.
pub trait Pool {
    /// `None` if there is none. A connection that fails is closed.
    fn with_idle<T>(&self, use_it: impl FnOnce(BorrowedFd) -> Result<T>) -> Option<Result<T>>;
    fn add(&self, connection: OwnedFd);
}

pub struct Tcp<P> {
    peers: &'static [Peer],
    pools: Vec<P>,
    start: Instant,
}

impl<P> Tcp<P> {
    pub fn new(peers: &'static [Peer], pool: impl Fn() -> P) -> Self {
        Self { peers, pools: peers.iter().map(|_| pool()).collect(), start: Instant::now() }
    }

    /// How long `node` takes to fill `out` over a new connection.
    pub fn probe(&self, node: usize, token: Token, out: &mut [u8]) -> Result<Duration> {
        let start = Instant::now();
        probe(&self.peers[node], token, out, PEER_TIMEOUT).map(|()| start.elapsed())
    }
}

impl<P: Pool> Transport for Tcp<P> {
    fn exchange(
        &self,
        node: u32,
        request: &Request,
        body: &[u8],
        out: &mut Reply,
    ) -> Result<Option<Served>> {
        let (peer, pool) = (&self.peers[node as usize], &self.pools[node as usize]);
        // A call takes as long as a file is large, and a listing as a folder is. An agent that relays
        // keeps the time itself.
        let is_endless =
            [Request::CALL, Request::LIST].contains(&request.verb) || request.node != node;
        let mut talk = |socket: BorrowedFd| converse(socket, peer, request, body, is_endless, out);
        if let Some(reply @ (Ok(_) | Err(Errno::TIMEDOUT))) = pool.with_idle(&mut talk) {
            return reply;
        }
        // A busy agent closes connections to make room for others.
        let mut attempt = || {
            let socket = connect(peer, 2 * timeout(request))?;
            talk(socket.as_fd()).inspect(|_| pool.add(socket))
        };
        let is_final = |reply: &Result<_>| !matches!(reply, Err(Errno::CONNRESET | Errno::PIPE));
        (0..TRIES).map(|_| attempt()).find(is_final).unwrap_or(Err(Errno::CONNRESET))
    }

    fn now(&self) -> Duration {
        self.start.elapsed()
    }
}

fn timeout(request: &Request) -> Duration {
    if request.is_urgent() { PEER_TIMEOUT } else { PATIENT_TIMEOUT }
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
fn converse(
    socket: BorrowedFd,
    peer: &Peer,
    request: &Request,
    body: &[u8],
    is_endless: bool,
    out: &mut Reply,
) -> Result<Option<Served>> {
    let (start, limit) = (Instant::now(), timeout(request));
    send(socket, request, body, start + limit)?;
    while wait(socket, PollFlags::IN, Instant::now() + limit).is_err() {
        probe(peer, request.token, &mut [], limit)?;
        if !is_endless && start.elapsed() > FETCH_TIMEOUT {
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
