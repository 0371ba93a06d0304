//! The agent's one connection to the leader.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::mpsc;

use stoker_packer::error::{Error, Result};
use stoker_protocol::control::{Invitation, Join, Order, decode, encode};
use stoker_protocol::frames::Token;
use stoker_protocol::tuning::AGENT_TIMEOUT;

use crate::events::host;

/// Reads the invitation on standard input, and follows it.
pub fn join() -> Result<(TcpStream, Token)> {
    let line = io::stdin().lines().next().and_then(io::Result::ok).unwrap_or_default();
    let Invitation { token, group, address, port } = decode(line.as_bytes()).map_err(|cause| {
        Error(format!("an agent's input is garbled ({cause}). Check what srun does to its input."))
    })?;
    // A login node may not be on the nodes' fastest network, but srun's own address reaches it.
    let of_srun = std::env::var("SLURM_LAUNCH_NODE_IPADDR").ok().and_then(|it| it.parse().ok());
    let is_elsewhere = |ip: &IpAddr| !ip.is_loopback() && !ip.is_unspecified();
    let ips = [Some(address), of_srun.filter(|ip| is_elsewhere(ip) && is_elsewhere(&address))];
    let greet = |mut stream: TcpStream| {
        stream.set_nodelay(true)?;
        stream.write_all(&encode(&Join { token, group, host: host() })).map(|()| (stream, token))
    };
    let addresses = ips.into_iter().flatten().map(|ip| SocketAddr::new(ip, port));
    connect_to_any(addresses).and_then(greet).map_err(|cause| {
        Error(format!(
            "{} cannot reach `stoker run` at {address}, port {port}: {cause}. \
             Run it in a batch job, or name another --interface.",
            host()
        ))
    })
}

/// Until the connection ends. An unknown order ends it too.
pub fn orders(stream: TcpStream) -> impl Iterator<Item = Order> {
    let lines = BufReader::new(stream).split(b'\n').map_while(io::Result::ok);
    lines.map_while(|line| decode(&line).inspect_err(|it| log::error!("garbled order: {it}")).ok())
}

/// All are tried at once, since a firewall may leave one unanswered.
fn connect_to_any(addresses: impl Iterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let (sender, results) = mpsc::channel();
    for address in std::collections::HashSet::<_>::from_iter(addresses) {
        let sender = sender.clone();
        std::thread::spawn(move || {
            sender.send(TcpStream::connect_timeout(&address, AGENT_TIMEOUT))
        });
    }
    drop(sender);
    let mut last = Err(io::ErrorKind::NotFound.into());
    for result in results {
        last = result;
        if last.is_ok() {
            break;
        }
    }
    last
}
