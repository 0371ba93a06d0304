//! Answers peers and readers. A connection gets a thread only once it has shown the token, so
//! strangers cost a slot in a short queue and nothing more.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Zeroable, bytes_of_mut};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{SendFlags, send};
use stoker_format::layout::BLOCK_BYTES;
use stoker_format::peers::{NOT_HELD, Request, Token};
use subtle::ConstantTimeEq;

use super::shelf::{Holding, Progress, Shelf};

/// When more arrive, the one that has waited longest is dropped.
const MAX_STRANGERS: usize = 256;
/// A reader whose connection was closed makes a new one.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const HEARTBEAT: Duration = Duration::from_secs(1);
const MAX_FRAME_BYTES: u64 = 1 << 30;
const STACK_BYTES: usize = 64 << 10;

struct Stranger {
    stream: TcpStream,
    request: Request,
    received: usize,
}

pub fn start(listener: TcpListener, token: Token, shelf: Arc<Shelf>) {
    // The usual backlog of 128 would drop connections when every rank starts at once.
    let _ = rustix::net::listen(&listener, 4096);
    let _ = listener.set_nonblocking(true);
    std::thread::spawn(move || {
        let mut strangers = VecDeque::new();
        loop {
            admit(&listener, &mut strangers, &token, &shelf);
        }
    });
}

fn admit(
    listener: &TcpListener,
    strangers: &mut VecDeque<Stranger>,
    token: &Token,
    shelf: &Arc<Shelf>,
) {
    let mut watched: Vec<_> =
        strangers.iter().map(|s| PollFd::new(&s.stream, PollFlags::IN)).collect();
    watched.push(PollFd::new(listener, PollFlags::IN));
    let _ = poll(&mut watched, None);
    let is_ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
    for (mut stranger, is_ready) in std::mem::take(strangers).into_iter().zip(is_ready) {
        if is_ready {
            match stranger
                .stream
                .read(&mut bytes_of_mut(&mut stranger.request)[stranger.received..])
            {
                Ok(got) if got > 0 => stranger.received += got,
                _ => continue,
            }
        }
        if stranger.received < size_of::<Request>() {
            strangers.push_back(stranger);
        } else if bool::from(stranger.request.token.ct_eq(token)) {
            let shelf = shelf.clone();
            let converse = move || converse(&stranger.stream, stranger.request, &shelf);
            let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(converse);
        }
    }
    match listener.accept() {
        Ok((stream, _)) if stream.set_nonblocking(true).is_ok() => {
            strangers.drain(..(strangers.len() + 1).saturating_sub(MAX_STRANGERS));
            strangers.push_back(Stranger { stream, request: Request::zeroed(), received: 0 });
        }
        // Out of descriptors, most likely.
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
            strangers.pop_front();
            std::thread::sleep(Duration::from_millis(10));
        }
        _ => {}
    }
}

fn converse(mut stream: &TcpStream, mut request: Request, shelf: &Shelf) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(IDLE_LIMIT))?;
    stream.set_write_timeout(Some(IDLE_LIMIT))?;
    loop {
        match request.verb {
            Request::READ if u64::from(request.length) <= BLOCK_BYTES => {
                read(stream, &request, shelf)?
            }
            Request::COPY => copy(stream, &request, shelf)?,
            _ => return Ok(()),
        }
        stream.read_exact(bytes_of_mut(&mut request))?;
    }
}

fn read(stream: &TcpStream, request: &Request, shelf: &Shelf) -> io::Result<()> {
    let end = request.offset.saturating_add(request.length.into());
    match shelf.verified(&request.item).filter(|holding| end <= holding.bytes) {
        Some(holding) => send_frame(stream, &holding, request.offset, end),
        None => send_length(stream, NOT_HELD, SendFlags::empty()),
    }
}

/// Passes bytes on before they are verified. The receiver verifies them too.
fn copy(stream: &TcpStream, request: &Request, shelf: &Shelf) -> io::Result<()> {
    let mut sent = 0;
    loop {
        match shelf.beyond(&request.item, sent, HEARTBEAT) {
            Progress::Never => return send_length(stream, NOT_HELD, SendFlags::empty()),
            Progress::Waiting => send_length(stream, 0, SendFlags::empty())?,
            Progress::More(holding) if holding.bytes == sent => return Ok(()),
            Progress::More(holding) => {
                let end = holding.bytes.min(sent + MAX_FRAME_BYTES);
                send_frame(stream, &holding, sent, end)?;
                sent = end;
            }
        }
    }
}

fn send_frame(stream: &TcpStream, from: &Holding, mut offset: u64, end: u64) -> io::Result<()> {
    let more = if offset < end { SendFlags::MORE } else { SendFlags::empty() };
    send_length(stream, (end - offset) as u32, more)?;
    while offset < end {
        let left = (end - offset) as usize;
        if rustix::fs::sendfile(stream, &from.file, Some(&mut offset), left)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

fn send_length(stream: &TcpStream, length: u32, flags: SendFlags) -> io::Result<()> {
    match send(stream, &length.to_le_bytes(), flags)? {
        4 => Ok(()),
        _ => Err(io::ErrorKind::WriteZero.into()),
    }
}
