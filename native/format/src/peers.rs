//! What agents and readers say to each other, and the files in which an agent tells its node's
//! readers whom to ask. All of it lives for one run, so it is not versioned.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

pub type Token = [u8; 16];
/// A partition's digest, or a pack's id for its index.
pub type Item = [u8; 16];

/// A reader waits this long for a peer, once. An owner and a replica together stay under 5 s.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// A reply is frames of a 4-byte length and that many bytes, or this in place of a length.
pub const NOT_HELD: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Request {
    pub token: Token,
    pub item: Item,
    pub offset: u64,
    pub length: u32,
    pub verb: u32,
}

impl Request {
    /// At most one block of a verified item, in one frame.
    pub const READ: u32 = 1;
    /// A whole item, as it arrives. An empty frame says that the sender is still waiting for it.
    pub const COPY: u32 = 2;
}

pub fn index_name(pack_id: &str) -> String {
    format!("{pack_id}.index")
}

/// Holds a `Route` for each of the pack's partitions.
pub fn routes_name(pack_id: &str) -> String {
    format!("{pack_id}.routes")
}

/// Holds the token, then a `Peer` for each node.
pub const PEERS_NAME: &str = "peers";
/// Holds a byte for each node. Readers set it when the node fails them; the agent clears it.
pub const DOWN_NAME: &str = "down";

/// The nodes to ask for a partition, in order.
pub type Route = [u32; 2];
pub const NOBODY: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Peer {
    ip: [u8; 16],
    port: u16,
}

impl Peer {
    pub fn new(address: SocketAddr) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self { ip: ip.octets(), port: address.port() }
    }

    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(Ipv6Addr::from(self.ip).to_canonical(), self.port)
    }
}
