//! How `stoker status` finds the leaders on its host. Each has a socket in the abstract namespace,
//! which leaves no file behind. Such a socket has no permissions, so both ends check the other's user.

use std::io::{self, BufRead, BufReader};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;
use stoker_protocol::control::{RunStatus, decode};
use stoker_protocol::tuning::AGENT_TIMEOUT;

fn prefix() -> String {
    format!("stoker-leader/{}/", geteuid().as_raw())
}

/// `unique` keeps apart the runs of one job.
pub fn listen(job: Option<&str>, unique: u64) -> io::Result<UnixListener> {
    let name = format!("{}{}/{unique:016x}", prefix(), job.unwrap_or_default());
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

pub fn is_own(stream: &UnixStream) -> bool {
    socket_peercred(stream).is_ok_and(|peer| peer.uid == geteuid())
}

/// This user's runs on this host, or those in one job. A run that ends meanwhile is left out.
pub fn ask_all(job: Option<&str>) -> io::Result<Vec<RunStatus>> {
    let wanted = prefix() + &job.map(|job| format!("{job}/")).unwrap_or_default();
    let sockets = std::fs::read("/proc/net/unix")?;
    let sockets = String::from_utf8_lossy(&sockets);
    let names = sockets.lines().filter_map(|line| Some(line.split_once(" @")?.1));
    let names = std::collections::BTreeSet::from_iter(names.filter(|it| it.starts_with(&wanted)));
    names.into_iter().filter_map(|name| ask(name).transpose()).collect()
}

fn ask(name: &str) -> io::Result<Option<RunStatus>> {
    let connected = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?);
    let Some(stream) = connected.ok().filter(is_own) else { return Ok(None) };
    stream.set_read_timeout(Some(AGENT_TIMEOUT))?;
    let mut line = Vec::new();
    match BufReader::new(stream).read_until(b'\n', &mut line) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Err(io::ErrorKind::TimedOut.into())
        }
        _ => Ok(decode(&line).ok()),
    }
}
