//! Answers peers and readers, with threads and connections that are bounded however many ask.
//!
//! Idle threads all wait for the connections, and the one that reads a request also answers it. A
//! request for which `Admission` has no room waits without a thread. A connection that has not shown
//! the token costs a slot in a short queue and nothing more.

use std::io::{self, ErrorKind};
use std::net::{TcpListener, TcpStream};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use lru::LruCache;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv, sockopt};
use stoker_protocol::frames::{MAX_REQUEST_BYTES, Request, Token};
use stoker_protocol::tuning::{MOST_STRANGERS, PATIENT_TIMEOUT, SHORT_TICK, WORKERS_BY_HOP};
use subtle::ConstantTimeEq;

use super::admission::{Admission, Lane};
use super::peers;
use crate::disk::open_files::descriptor_budget;

const LISTENER: u64 = 0;
const HEADER_BYTES: usize = size_of::<Request>();
/// It holds a request with any usual path.
const BUFFER_BYTES: usize = 1024;
const STACK_BYTES: usize = 256 << 10;
const ONCE: EventFlags = EventFlags::IN.union(EventFlags::ONESHOT);

/// A failure ends the connection.
pub trait Service: Sync {
    fn reply(&self, stream: &TcpStream, request: &Request, body: &[u8]) -> io::Result<()>;
    /// Sends the asker elsewhere, since too many are waiting.
    fn shed(&self, stream: &TcpStream) -> io::Result<()>;
}

struct Server {
    epoll: OwnedFd,
    listener: TcpListener,
    token: Token,
    service: &'static dyn Service,
    most_connections: usize,
    clients: Mutex<Clients>,
}

struct Clients {
    /// Those that epoll watches, by their keys.
    idle: LruCache<u64, Connection>,
    strangers: LruCache<u64, Connection>,
    admission: Admission<(Connection, Request)>,
    last_key: u64,
    threads: usize,
}

struct Connection {
    key: u64,
    stream: TcpStream,
    received: Vec<u8>,
    has_token: bool,
}

pub fn start(listener: TcpListener, token: Token, service: &'static dyn Service) -> io::Result<()> {
    // The usual backlog of 128 would drop connections when every rank starts at once.
    rustix::net::listen(&listener, i32::MAX)?;
    listener.set_nonblocking(true)?;
    // Connections inherit these.
    sockopt::set_tcp_nodelay(&listener, true)?;
    sockopt::set_socket_timeout(&listener, sockopt::Timeout::Send, Some(PATIENT_TIMEOUT))?;
    let epoll = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), ONCE)?;
    let (idle, strangers) = (LruCache::unbounded(), LruCache::unbounded());
    let clients = Clients { idle, strangers, admission: Admission::new(), last_key: 0, threads: 1 };
    let (most_connections, clients) = (descriptor_budget() / 3, clients.into());
    log::debug!("serving up to {most_connections} connections at {}", listener.local_addr()?);
    let server = Server { epoll, listener, token, service, most_connections, clients };
    Box::leak(Box::new(server)).add_thread()
}

impl Server {
    fn add_thread(&'static self) -> io::Result<()> {
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| self.work()).map(drop)
    }

    fn work(&'static self) {
        let mut events = Vec::with_capacity(1);
        loop {
            let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), None);
            let ready = events.pop().and_then(|event| match event.data.u64() {
                LISTENER => self.accept(),
                key => self.lock().take(key),
            });
            let mut admitted = ready.and_then(|connection| self.read(connection));
            while let Some((lane, (connection, request))) = admitted {
                let replied = peers::at_hop(request.hops, || self.reply(&connection, &request));
                let mut clients = self.lock();
                if replied.is_ok() {
                    self.watch(&mut clients, connection.emptied());
                }
                admitted = clients.admission.finish(&lane);
            }
        }
    }

    fn accept(&self) -> Option<Connection> {
        let accepted = self.listener.accept();
        let mut clients = self.lock();
        // Out of descriptors, most likely.
        let has_failed = accepted.as_ref().is_err_and(|it| it.kind() != ErrorKind::WouldBlock);
        let Clients { idle, strangers, admission, .. } = &mut *clients;
        let open = idle.len() + strangers.len() + admission.waiting() + admission.busy;
        let has_many_strangers = strangers.len() >= MOST_STRANGERS.min(self.most_connections / 4);
        if has_failed || has_many_strangers || open >= self.most_connections {
            let oldest = if has_many_strangers { None } else { idle.pop_lru() };
            // A reset leaves neither end a port to wait out. A reader makes a new connection.
            if let Some((_, oldest)) = oldest.or_else(|| strangers.pop_lru()) {
                let _ = sockopt::set_socket_linger(&oldest.stream, Some(Duration::ZERO));
            }
        }
        clients.last_key += 1;
        let key = clients.last_key;
        drop(clients);
        if has_failed {
            std::thread::sleep(SHORT_TICK);
        }
        let _ = epoll::modify(&self.epoll, &self.listener, EventData::new_u64(LISTENER), ONCE);
        let (stream, _) = accepted.ok()?;
        epoll::add(&self.epoll, &stream, EventData::new_u64(key), EventFlags::ONESHOT).ok()?;
        Some(Connection {
            key,
            stream,
            received: Vec::with_capacity(BUFFER_BYTES),
            has_token: false,
        })
    }

    /// Returns a request that this thread is to answer.
    fn read(&'static self, mut connection: Connection) -> Option<(Lane, (Connection, Request))> {
        let Some(request) = connection.receive(&self.token).ok()? else {
            self.watch(&mut self.lock(), connection);
            return None;
        };
        let lane = match request.verb {
            // It asks only whether the agent lives, which a busy one does.
            Request::PROBE if request.length == 0 => {
                self.reply(&connection, &request).ok()?;
                self.watch(&mut self.lock(), connection.emptied());
                return None;
            }
            Request::PROBE => Lane::Hop(WORKERS_BY_HOP.len() - 1),
            Request::CALL => Lane::Call(connection.body().into()),
            _ => Lane::Hop(request.hops.into()),
        };
        let mut clients = self.lock();
        if !clients.admission.has_room(&lane)
            && clients.admission.waiting() >= self.most_connections / 2
        {
            self.service.shed(&connection.stream).ok()?;
            self.watch(&mut clients, connection.emptied());
            return None;
        }
        let admitted = clients.admission.offer(lane, (connection, request));
        if clients.threads == clients.admission.busy && self.add_thread().is_ok() {
            clients.threads += 1;
        }
        admitted
    }

    fn reply(&self, connection: &Connection, request: &Request) -> io::Result<()> {
        let replied = self.service.reply(&connection.stream, request, connection.body());
        replied
            .inspect_err(|error| log::debug!("a request of verb {} failed: {error}", request.verb))
    }

    /// Under the lock, so that the connection is in its list before its event can be taken.
    fn watch(&self, clients: &mut Clients, connection: Connection) {
        let Connection { key, has_token, .. } = connection;
        if epoll::modify(&self.epoll, &connection.stream, EventData::new_u64(key), ONCE).is_ok() {
            if has_token { &mut clients.idle } else { &mut clients.strangers }.put(key, connection);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Clients> {
        self.clients.lock().expect("a panic aborts")
    }
}

impl Clients {
    /// `None` if it has been closed to make room.
    fn take(&mut self, key: u64) -> Option<Connection> {
        self.idle.pop(&key).or_else(|| self.strangers.pop(&key))
    }
}

impl Connection {
    /// Reads what has arrived, and returns the request once it is whole.
    fn receive(&mut self, token: &Token) -> io::Result<Option<Request>> {
        loop {
            if let Some(header) = self.received.get(..HEADER_BYTES) {
                let request: Request = bytemuck::pod_read_unaligned(header);
                self.has_token = request.token.ct_eq(token).into();
                let is_valid = self.has_token
                    && request.length.max(request.body_bytes) <= MAX_REQUEST_BYTES
                    && usize::from(request.hops) < WORKERS_BY_HOP.len();
                match (request.body_bytes as usize).checked_sub(self.body().len()) {
                    Some(0) if is_valid => return Ok(Some(request)),
                    Some(missing) if is_valid => self.received.reserve(missing),
                    _ => return Err(ErrorKind::InvalidInput.into()),
                }
            }
            match recv(&self.stream, spare_capacity(&mut self.received), RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn body(&self) -> &[u8] {
        &self.received[HEADER_BYTES..]
    }

    fn emptied(mut self) -> Self {
        self.received.clear();
        self.received.shrink_to(BUFFER_BYTES);
        self
    }
}
