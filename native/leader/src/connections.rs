//! Lines in and out of any number of sockets and pipes, in one thread that waits for none of them.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::{Errno, ioctl_fionbio};

/// Later connections have higher keys.
pub type ConnectionKey = u64;

/// The first line of a connection, which shows the token.
pub const LONGEST_GREETING: usize = 1024;
const READ_BYTES: usize = 64 << 10;

pub struct Connections {
    epoll: OwnedFd,
    open: BTreeMap<ConnectionKey, LineStream>,
    next_key: ConnectionKey,
}

struct LineStream {
    fd: OwnedFd,
    received: Vec<u8>,
    unsent: VecDeque<u8>,
}

impl Connections {
    pub fn new() -> io::Result<Self> {
        Ok(Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, open: BTreeMap::new(), next_key: 0 })
    }

    /// For a listener, which stays its owner's.
    pub fn watch(&mut self, fd: impl AsFd) -> io::Result<ConnectionKey> {
        ioctl_fionbio(&fd, true)?;
        self.next_key += 1;
        epoll::add(&self.epoll, fd, EventData::new_u64(self.next_key), EventFlags::IN)?;
        Ok(self.next_key)
    }

    pub fn add(&mut self, fd: impl Into<OwnedFd>) -> io::Result<ConnectionKey> {
        let fd = fd.into();
        let key = self.watch(&fd)?;
        self.open.insert(key, LineStream { fd, received: Vec::new(), unsent: VecDeque::new() });
        Ok(key)
    }

    pub fn close(&mut self, key: ConnectionKey) {
        if let Some(stream) = self.open.remove(&key) {
            let _ = epoll::delete(&self.epoll, &stream.fd);
        }
    }

    /// Those that can be read, accepted from or written to again.
    pub fn wait(&self, limit: Duration) -> Vec<ConnectionKey> {
        let mut events = Vec::with_capacity(1024);
        let limit = Timespec::try_from(limit).ok();
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), limit.as_ref());
        events.iter().map(|event| event.data.u64()).collect()
    }

    /// The lines that are now whole. `None` at the end, or after `most_bytes` of one line.
    pub fn receive(&mut self, key: ConnectionKey, most_bytes: usize) -> Option<Vec<Vec<u8>>> {
        self.flush(key);
        let LineStream { fd, received, .. } = self.open.get_mut(&key)?;
        let is_too_long = received.len() > most_bytes;
        received.reserve(READ_BYTES);
        match rustix::io::read(fd, spare_capacity(received)) {
            Ok(1..) | Err(Errno::AGAIN | Errno::INTR) if !is_too_long => {}
            _ => return None,
        }
        let whole = received.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let rest = received.split_off(whole);
        let lines = std::mem::replace(received, rest);
        Some(lines.split_inclusive(|&byte| byte == b'\n').map(Vec::from).collect())
    }

    /// What the other end does not take now is kept for it.
    pub fn send(&mut self, key: ConnectionKey, line: &[u8]) {
        if let Some(stream) = self.open.get_mut(&key) {
            stream.unsent.extend(line);
            self.flush(key);
        }
    }

    fn flush(&mut self, key: ConnectionKey) {
        let Some(LineStream { fd, unsent, .. }) = self.open.get_mut(&key) else { return };
        if unsent.is_empty() {
            return;
        }
        match rustix::io::write(&fd, unsent.make_contiguous()) {
            Ok(sent) => _ = unsent.drain(..sent),
            Err(Errno::AGAIN | Errno::INTR) => {}
            // The next read says that it has ended.
            Err(_) => unsent.clear(),
        }
        let more = if unsent.is_empty() { EventFlags::empty() } else { EventFlags::OUT };
        let _ = epoll::modify(&self.epoll, fd, EventData::new_u64(key), EventFlags::IN | more);
    }
}
