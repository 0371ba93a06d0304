//! A process's link to the run's agents: whom to ask for what, and where to count its reads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fd::{BorrowedFd, OwnedFd};
use stoker_format::{EntryId, Index};
use stoker_protocol::client::{Client, is_transient};
use stoker_protocol::control::Call;
use stoker_protocol::counters::{
    Counter, {self},
};
use stoker_protocol::routes::{HEALTH_NAME, PEERS_NAME, Routes, routes_name};
use stoker_protocol::tcp::{Pool, Tcp};
use stoker_protocol::tree::is_tree_name;

use crate::sys::files::{map, map_shared, open_in};
use crate::sys::internal::IdleSockets;
use crate::sys::text::parent_of;
use crate::{Errno, Result};

pub type AgentClient = Client<Tcp<IdleSockets>>;

pub struct Agent {
    pub folder: Vec<u8>,
    pub routes: Routes<'static>,
    pub client: AgentClient,
    pack_id: [u8; 16],
}

/// This process's row in the agent's counters, if the node has an agent.
#[derive(Clone, Copy, Default)]
pub struct ReadCounters(Option<&'static [AtomicU64]>);

/// Where this node's agent may have its folder.
pub fn folders(prefixes: &[Vec<u8>]) -> impl Iterator<Item = Vec<u8>> {
    let system = rustix::system::uname();
    prefixes.iter().map(move |prefix| [prefix, system.nodename().to_bytes()].concat())
}

/// Whether `folder` is the tree of that `id` in the folder of an agent, on this node or another.
pub fn has_tree_at(prefixes: &[Vec<u8>], id: &str, folder: &[u8]) -> bool {
    let last_name = |path| <[u8]>::rsplit(path, |&byte| byte == b'/').next().unwrap_or_default();
    let is_agents = |prefix| last_name(parent_of(folder)).starts_with(last_name(prefix));
    is_tree_name(last_name(folder), id) && prefixes.iter().map(Vec::as_slice).any(is_agents)
}

pub fn client(folder: &[u8], own_node: u32) -> Result<AgentClient> {
    let peers = map(&open_in(folder, PEERS_NAME)?)?;
    let (token, peers) = peers.split_first_chunk().ok_or(Errno::IO)?;
    // SAFETY: any byte is a valid `AtomicU8`.
    let health = unsafe { map_shared(folder, HEALTH_NAME)? };
    let transport = Tcp::new(bytemuck::cast_slice(peers), IdleSockets::default);
    Ok(Client { token: *token, own_node, health, transport })
}

impl Agent {
    pub fn open(folder: &[u8], index: &Index) -> Result<Self> {
        let routes = map(&open_in(folder, &routes_name(&index.id()))?)?;
        let routes = Routes::parse(routes, index.partitions.len()).ok_or(Errno::IO)?;
        let client = client(folder, routes.own_node)?;
        Ok(Self { folder: folder.into(), routes, client, pack_id: index.header.pack_id })
    }

    /// Returns when the file is in this node's tree.
    pub fn place_program(&self, file: EntryId) -> Option<()> {
        self.client.call(&Call::Place { pack: self.pack_id, entry: file }).map(drop)
    }
}

impl ReadCounters {
    pub fn open(folder: &[u8]) -> Result<Self> {
        // SAFETY: the cells are `AtomicU64`.
        let cells = unsafe { map_shared(folder, counters::FILE_NAME)? };
        let row = rustix::process::getpid().as_raw_pid() as usize % counters::ROWS;
        Ok(Self(cells.chunks_exact(counters::COLUMNS).nth(row)))
    }

    #[inline]
    pub fn add(self, counter: Counter, amount: u64) {
        if let Some(row) = self.0 {
            row[counter as usize].fetch_add(amount, Relaxed);
        }
    }
}

/// `None` for a file that the agent does not have. A lack that may pass stays an error.
pub fn optional<T>(opened: Result<T>) -> Result<Option<T>> {
    opened.map(Some).or_else(|error| if is_transient(error) { Err(error) } else { Ok(None) })
}

impl Pool for IdleSockets {
    fn with_idle<T>(&self, use_it: impl FnOnce(BorrowedFd) -> Result<T>) -> Option<Result<T>> {
        IdleSockets::with_idle(self, use_it)
    }

    fn add(&self, connection: OwnedFd) {
        IdleSockets::add(self, &connection);
    }
}
