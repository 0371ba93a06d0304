//! A process's link to the agents that serve a run's datasets.

use std::time::Instant;

use rustix::fd::BorrowedFd;
use rustix::process::{Resource, getrlimit};
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::counters::Counter;
use stoker_protocol::datasets::names::{self, CELL_BYTES, NameTable};
use stoker_protocol::datasets::spool::{self, Spool};
use stoker_protocol::datasets::state::{self, CacheValidity};
use stoker_protocol::datasets::{CONTENTS_NAME, NameKey, OWNERS_NAME, first_turn};
use stoker_protocol::frames::{ItemId, Request};
use stoker_protocol::tuning::{LEASE, TICK};

use crate::store::agent::{self, AgentClient, ReadCounters, optional};
use crate::sys::files::{map, map_part, map_shared, open_in, read_exact_at};
use crate::sys::internal::CachedFd;
use crate::{Errno, Result};

pub struct DatasetLink {
    pub folder: Vec<u8>,
    pub state: &'static CacheValidity,
    pub names: NameTable,
    pub counters: ReadCounters,
    pub client: AgentClient,
    /// The nodes that have room for contents.
    pub owners: &'static [u32],
    pub spool: Option<&'static Spool>,
    contents: CachedFd,
}

impl DatasetLink {
    pub fn open(folder: Vec<u8>) -> Result<Self> {
        // SAFETY: a state is made of atomic integers.
        let state = CacheValidity::in_words(unsafe { map_shared(&folder, state::FILE_NAME)? });
        let nodes = bytemuck::cast_slice(map(&open_in(&folder, OWNERS_NAME)?)?);
        let (&node, owners) = nodes.split_first().ok_or(Errno::IO)?;
        Ok(Self {
            state: state.ok_or(Errno::IO)?,
            counters: ReadCounters::open(&folder)?,
            client: agent::client(&folder, node)?,
            owners,
            contents: CachedFd::default(),
            // SAFETY: a spool is made of `AtomicU64`.
            spool: optional(unsafe { map_shared(&folder, spool::FILE_NAME) })?
                .and_then(Spool::in_words),
            names: map_names(&folder)?,
            folder,
        })
    }

    /// The inode that some node may be serving for a path's `key`, or as the folder of that key.
    /// It costs the file system no request.
    pub fn recall(&self, owner: u32, key: &NameKey, is_folder: bool) -> Option<u64> {
        let (mut item, mut inode) = (ItemId::default(), [0; 8]);
        item[..size_of::<NameKey>()].copy_from_slice(bytemuck::bytes_of(key));
        item[size_of::<NameKey>()] = is_folder.into();
        let is_known_absent = owner == self.client.own_node && self.names.find(key).is_none();
        (!is_known_absent).then_some(())?;
        let question = Question { verb: Request::RECALL, item, ..Question::default() };
        self.client.ask(owner, question, Reply::Exactly(&mut inode))?;
        Some(u64::from_le_bytes(inode))
    }

    pub fn folder_owner(&self, key: &NameKey) -> u32 {
        first_turn(key, self.client.health.len()) as u32
    }

    /// Returns when no node serves what `change` touches. If no agent can be told, this node's lease
    /// is waited out, and by then the leader has stopped any other from trusting its cache.
    pub fn announce(&self, change: u64) {
        if !self.client.announce(change) {
            let start = Instant::now();
            while self.state.has_lease() && start.elapsed() < LEASE {
                std::thread::sleep(TICK);
            }
        }
    }

    pub fn with_contents<T>(&self, work: impl FnMut(BorrowedFd) -> Result<T>) -> Result<T> {
        self.contents.with(|| open_in(&self.folder, CONTENTS_NAME), work)
    }

    pub fn count_read(&self, counter: Counter) {
        self.counters.add(counter, 1);
        self.counters.add(Counter::CacheReads, 1);
    }

    /// For a file of which `bytes` are left to the kernel, for that `reason`.
    pub fn count_bypass(&self, reason: Counter, bytes: u64) {
        self.counters.add(Counter::SharedReads, 1);
        self.counters.add(Counter::CacheBypasses, 1);
        self.counters.add(reason, bytes);
    }
}

/// Under `ulimit -v` the address space is the program's, so only the table's start is mapped.
fn map_names(folder: &[u8]) -> Result<NameTable> {
    let (file, mut head) = (open_in(folder, names::FILE_NAME)?, [0u64; 2]);
    read_exact_at(&file, bytemuck::bytes_of_mut(&mut head), 0)?;
    let most_bytes = getrlimit(Resource::As).current.map_or(u64::MAX, |bytes| bytes / 32);
    let bytes = head[1].min(most_bytes).max(CELL_BYTES as u64);
    // SAFETY: the mapping is shared, and stays.
    Ok(unsafe { NameTable::new(map_part(&file, 0..bytes)?, bytes as usize) })
}
