//! The buffered folders that `stoker run` describes in the environment, and the questions to its
//! coordinator (src/stoker/store/buffer/protocol.py), which decides every call in them.

use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use once_cell::race::OnceBox;
use rustix::fd::OwnedFd;
use rustix::io::{fcntl_dupfd_cloexec, retry_on_intr};
use rustix::net::{
    AddressFamily, SendFlags, SocketFlags, SocketType, sockopt, {self},
};
use stoker_protocol::buffer::{FILE_NAME, greeting, parse_address};
use stoker_protocol::frames::Token;

use crate::store::agent;
use crate::sys::files::{map_shared, zeroed};
use crate::sys::notice_once;
use crate::sys::text::is_within;
use crate::{Errno, Result};

pub struct BufferedRoot {
    /// Without symbolic links.
    pub real: Vec<u8>,
    address: SocketAddr,
    /// One of these, then this node's name, is the folder of its buffered files.
    prefixes: Vec<Vec<u8>>,
    link: OnceBox<BufferSignals>,
}

struct BufferSignals {
    /// The signals, and then the token.
    words: &'static [AtomicU64],
}

/// A path: a real folder, its inode if a descriptor led there or else 0, and what follows.
#[derive(Default)]
pub struct Place<'a>(pub &'a [u8], pub u64, pub &'a [u8]);

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Pass,
    Use,
    Done,
    Again,
}

pub struct CoordinatorReply {
    pub action: Action,
    pub path: Vec<u8>,
    pub data: Vec<u8>,
    /// The coordinator moves nothing until this is dropped.
    pub turn: Option<Box<Turn>>,
}

pub struct Turn(OwnedFd);

static BUFFERS: OnceBox<Vec<BufferedRoot>> = OnceBox::new();

/// Empty until the library has started.
#[inline]
pub fn all() -> &'static [BufferedRoot] {
    BUFFERS.get().map_or(&[], Vec::as_slice)
}

pub fn read_environment() {
    let _ = BUFFERS.set(Box::new((0..).map_while(BufferedRoot::from_environment).collect()));
}

/// The buffer that is or holds `path`, which has no links, or that lies below it.
pub fn overlapping(path: &[u8]) -> Option<&'static BufferedRoot> {
    all().iter().find(|buffer| is_within(path, &buffer.real) || is_within(&buffer.real, path))
}

impl BufferedRoot {
    fn from_environment(number: usize) -> Option<Self> {
        let variable = |key: &str| {
            std::env::var_os(format!("STOKER_BUFFER_{number}_{key}")).map(OsStringExt::into_vec)
        };
        let prefixes = (0..).map_while(|k| variable(&format!("FOLDER_{k}"))).collect();
        let address = parse_address(&variable("ADDRESS")?)?;
        Some(Self { real: variable("REAL")?, address, prefixes, link: OnceBox::new() })
    }

    /// How often this node's writers have been told to ask again where to write.
    pub fn alerts(&self) -> u64 {
        self.link().map_or(0, |link| link.words[0].load(SeqCst))
    }

    /// The name of the buffered file that the kernel knows as `path`. This opens nothing, since
    /// the library's own descriptors are closed through libc.
    pub fn local_name<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        let mut names = path.rsplit(|&byte| byte == b'/');
        let (name, folder) = (names.next()?, names.next()?);
        let prefix = self.prefixes.first()?.rsplit(|&byte| byte == b'/').next()?;
        (folder.starts_with(prefix) && name != FILE_NAME.as_bytes()).then_some(name)
    }

    /// A change that the coordinator cannot order must fail: it could delete a checkpoint whose
    /// successor was lost.
    pub fn ask(&self, verb: &str, number: i64, places: &[Place]) -> Result<CoordinatorReply> {
        let pass = CoordinatorReply {
            action: Action::Pass,
            path: Vec::new(),
            data: Vec::new(),
            turn: None,
        };
        let only_looks = matches!(verb, "look" | "read" | "list" | "realpath" | "settle");
        let link = self.link();
        let reply = match link {
            Some(link) if link.words[1].load(SeqCst) != 0 => return Ok(pass),
            Some(link) => self.exchange(link, verb, number, places),
            None if connect(self.address).err() == Some(Errno::CONNREFUSED) => return Ok(pass),
            None => Err(Errno::IO),
        };
        match reply {
            Ok(reply) => reply,
            Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Err(error),
            Err(_) if only_looks => Ok(pass),
            Err(_) => {
                let folder = String::from_utf8_lossy(&self.real);
                notice_once!(
                    "the buffer of {folder} is out of reach, so nothing there can change."
                );
                Err(Errno::IO)
            }
        }
    }

    /// The inner error is the call's own.
    fn exchange(
        &self,
        link: &BufferSignals,
        verb: &str,
        number: i64,
        places: &[Place],
    ) -> Result<Result<CoordinatorReply>> {
        let mut body = [verb.as_bytes(), rustix::system::uname().nodename().to_bytes()].join(&0);
        body.extend(format!("\0{number}").bytes());
        for Place(folder, inode, rest) in places {
            body.extend([b"", *folder, inode.to_string().as_bytes(), rest].join(&0));
        }
        let token: Token = bytemuck::cast([2, 3].map(|word| link.words[word].load(SeqCst)));
        let (socket, message) = (connect(self.address)?, greeting(&token, &body));
        let mut unsent = &message[..];
        while !unsent.is_empty() {
            unsent = &unsent[retry_on_intr(|| net::send(&socket, unsent, SendFlags::NOSIGNAL))?..];
        }
        let head: [u32; 4] = bytemuck::pod_read_unaligned(&receive(&socket, 16)?);
        let [error, action, path_bytes, data_bytes] = head;
        if error != 0 {
            return Ok(Err(Errno::from_raw_os_error(error as i32)));
        }
        let actions = [Action::Pass, Action::Use, Action::Done, Action::Again];
        let action = *actions.get(action as usize).ok_or(Errno::PROTO)?;
        let (path, data) = (receive(&socket, path_bytes)?, receive(&socket, data_bytes)?);
        Ok(Ok(CoordinatorReply { action, path, data, turn: Some(Box::new(Turn(socket))) }))
    }

    fn link(&self) -> Option<&BufferSignals> {
        let open = |folder: Vec<u8>| {
            // SAFETY: the file is made of `AtomicU64`.
            let words =
                unsafe { map_shared(&folder, FILE_NAME) }.ok().filter(|it| it.len() == 4)?;
            Some(Box::new(BufferSignals { words }))
        };
        self.link.get_or_try_init(|| agent::folders(&self.prefixes).find_map(open).ok_or(())).ok()
    }
}

impl Drop for Turn {
    /// Closing would not do if a child has inherited the connection meanwhile.
    fn drop(&mut self) {
        let _ = net::send(&self.0, b".", SendFlags::NOSIGNAL);
    }
}

fn connect(address: SocketAddr) -> Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let low = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // The program's own call must get the lowest free number.
    let socket = fcntl_dupfd_cloexec(&low, 200).unwrap_or(low);
    match retry_on_intr(|| net::connect(&socket, &address)) {
        Ok(()) | Err(Errno::ISCONN) => {}
        Err(error) => return Err(error),
    }
    // Closing resets the connection, so that thousands of calls a second use up no ports.
    sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(socket)
}

fn receive(socket: &OwnedFd, bytes: u32) -> Result<Vec<u8>> {
    let (mut out, mut filled) = (zeroed(bytes as usize)?, 0);
    while filled < out.len() {
        match retry_on_intr(|| rustix::io::read(socket, &mut out[filled..]))? {
            0 => return Err(Errno::CONNRESET),
            got => filled += got,
        }
    }
    Ok(out)
}
