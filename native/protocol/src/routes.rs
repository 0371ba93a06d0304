//! The files in which an agent tells its node's readers whom to ask for what.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};

/// Holds the token, then a `Peer` for each node.
pub const PEERS_NAME: &str = "peers";
/// Holds a byte for each node: `client::UP`, `SUSPECT` or `DOWN`.
pub const HEALTH_NAME: &str = "health";

/// Appears once the index is whole and verified.
pub fn index_name(pack_id: &str) -> String {
    format!("{pack_id}.index")
}

/// Holds the pack's `Routes`.
pub fn routes_name(pack_id: &str) -> String {
    format!("{pack_id}.routes")
}

/// The nodes to ask for a segment, in order. The shared pack comes after them. A node is in its own
/// route only if it is to hold the segment, and readers then look in its copy first.
pub type Route = [u32; 2];
pub const NOBODY: u32 = u32::MAX;

/// A segment is the unit of placement: an aligned part of one partition.
#[derive(Clone, Copy)]
pub struct Routes<'a> {
    pub own_node: u32,
    pub segment_bytes: u32,
    /// For each partition of the pack, the number of its first segment.
    pub first_segments: &'a [u32],
    pub routes: &'a [Route],
}

impl<'a> Routes<'a> {
    pub fn to_bytes(self) -> Vec<u8> {
        let header = [self.own_node, self.segment_bytes];
        [&header, self.first_segments, self.routes.as_flattened()]
            .map(bytemuck::cast_slice)
            .concat()
    }

    pub fn parse(bytes: &'a [u8], partitions: usize) -> Option<Self> {
        let (&[own_node, segment_bytes], rest) =
            bytemuck::try_cast_slice(bytes).ok()?.split_first_chunk()?;
        let (first_segments, routes) = rest.split_at_checked(partitions)?;
        let routes = bytemuck::try_cast_slice(routes).ok()?;
        (segment_bytes > 0).then_some(Self { own_node, segment_bytes, first_segments, routes })
    }

    pub fn route(&self, partition: u32, offset: u64) -> Route {
        let within = (offset / u64::from(self.segment_bytes)) as usize;
        let first = self.first_segments.get(partition as usize);
        let route = first.and_then(|&first| self.routes.get(first as usize + within));
        route.copied().unwrap_or([NOBODY; 2])
    }

    /// How many of `length` bytes from `offset` have one route, and so need only one request.
    pub fn bytes_on_one_route(&self, partition: u32, offset: u64, length: u64) -> u64 {
        let (route, step) = (self.route(partition, offset), u64::from(self.segment_bytes));
        let mut starts =
            ((offset + 1).next_multiple_of(step)..offset + length).step_by(step as usize);
        starts.find(|&at| self.route(partition, at) != route).map_or(length, |at| at - offset)
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_split_only_where_the_route_changes() {
        let routes = &[[9, NOBODY], [1, 2], [1, 2], [1, 3]];
        let routes = Routes { own_node: 0, segment_bytes: 100, first_segments: &[0, 1], routes };
        let reads = [(10, 20), (90, 20), (90, 110), (90, 150), (200, 100)];
        let lengths = reads.map(|(offset, length)| routes.bytes_on_one_route(1, offset, length));
        assert_eq!(lengths, [20, 20, 110, 110, 100]);
    }
}
