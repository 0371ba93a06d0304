//! Accepts peers and readers. A connection gets a thread only once it has shown the token, so
//! any other costs a slot in a short queue and nothing more.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use bytemuck::{Zeroable, bytes_of_mut};
use rustix::event::{PollFd, PollFlags, poll};
use stoker_staging::protocol::{Request, Token};
use subtle::ConstantTimeEq;

use super::replies::Services;

/// When more arrive, the one that has waited longest is dropped.
const MAX_PENDING: usize = 256;
/// A reader whose connection was closed makes a new one.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const STACK_BYTES: usize = 256 << 10;

struct PendingConnection {
    stream: TcpStream,
    request: Request,
    received: usize,
}

pub fn start(listener: TcpListener, token: Token, services: &'static Services) {
    // The usual backlog of 128 would drop connections when every rank starts at once.
    let _ = rustix::net::listen(&listener, 4096);
    let _ = listener.set_nonblocking(true);
    std::thread::spawn(move || {
        let mut pending = VecDeque::new();
        loop {
            admit(&listener, &mut pending, &token, services);
        }
    });
}

fn admit(
    listener: &TcpListener,
    pending: &mut VecDeque<PendingConnection>,
    token: &Token,
    services: &'static Services,
) {
    let mut watched: Vec<_> =
        pending.iter().map(|s| PollFd::new(&s.stream, PollFlags::IN)).collect();
    watched.push(PollFd::new(listener, PollFlags::IN));
    let _ = poll(&mut watched, None);
    let is_ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
    for (mut connection, is_ready) in std::mem::take(pending).into_iter().zip(is_ready) {
        if is_ready {
            match connection
                .stream
                .read(&mut bytes_of_mut(&mut connection.request)[connection.received..])
            {
                Ok(got) if got > 0 => connection.received += got,
                _ => continue,
            }
        }
        if connection.received < size_of::<Request>() {
            pending.push_back(connection);
        } else if bool::from(connection.request.token.ct_eq(token)) {
            let converse = move || converse(&connection.stream, connection.request, services);
            let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(converse);
        }
    }
    match listener.accept() {
        Ok((stream, _)) if stream.set_nonblocking(true).is_ok() => {
            pending.drain(..(pending.len() + 1).saturating_sub(MAX_PENDING));
            pending.push_back(PendingConnection {
                stream,
                request: Request::zeroed(),
                received: 0,
            });
        }
        // Out of descriptors, most likely.
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
            pending.pop_front();
            std::thread::sleep(Duration::from_millis(10));
        }
        _ => {}
    }
}

fn converse(stream: &TcpStream, mut request: Request, services: &Services) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(IDLE_LIMIT))?;
    stream.set_write_timeout(Some(IDLE_LIMIT))?;
    let mut requests = BufReader::with_capacity(1024, stream);
    loop {
        let mut body = vec![0; request.body_bytes()];
        requests.read_exact(&mut body)?;
        services.reply(stream, &request, &body)?;
        requests.read_exact(bytes_of_mut(&mut request))?;
    }
}
