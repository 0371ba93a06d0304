//! A process's link to the agents that serve a cached folder.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use bytemuck::Zeroable;
use rustix::fd::BorrowedFd;
use stoker_protocol::cache::spool::{
    Deposit, Spool, {self},
};
use stoker_protocol::cache::state::{
    CacheValidity, {self},
};
use stoker_protocol::cache::status::Status;
use stoker_protocol::cache::table::{
    HEAD_BYTES, Record, SmallFileTable, checksum, {self},
};
use stoker_protocol::cache::{OWNERS_NAME, key_of, owner};
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::counters::Counter;
use stoker_protocol::frames::{ItemId, Request, Served, Verb};
use stoker_protocol::tuning::{LEASE, TICK};

use crate::store::agent::{
    AgentClient, ReadCounters, optional, {self},
};
use crate::sys::files::{map, map_part, map_shared, open_in, read_exact_at, zeroed};
use crate::sys::internal::CachedFd;
use crate::{Errno, Result};

pub struct CacheLink {
    pub folder: Vec<u8>,
    pub state: &'static CacheValidity,
    pub counters: ReadCounters,
    pub client: AgentClient,
    owners: &'static [u32],
    table: Option<SmallFileTable>,
    table_file: CachedFd,
    spool: Option<&'static Spool>,
    /// That of the cached folder, on this node.
    device: u64,
    /// This process has been served a small file.
    is_loader: AtomicBool,
}

/// A small file, and its contents unless they are in this node's table.
pub struct SmallFile {
    pub record: Record,
    pub fetched: Option<Vec<u8>>,
}

/// What the cache has to say of a path, before it is opened.
#[allow(clippy::large_enum_variant, reason = "it is matched at once, and never stored")]
pub enum CacheLookup {
    Served(SmallFile),
    /// If it turns out to be a small file, the caller gives it to `CacheLink::read_first_hand`.
    FirstHand(Errand),
    NotServed,
}

pub struct Errand {
    key: ItemId,
    stamp: u64,
    start: Instant,
}

impl CacheLink {
    pub fn open(folder: Vec<u8>, root: &[u8]) -> Result<Self> {
        // SAFETY: a state is made of `AtomicU64`.
        let state = CacheValidity::in_words(unsafe { map_shared(&folder, state::FILE_NAME)? });
        let nodes = bytemuck::cast_slice(map(&open_in(&folder, OWNERS_NAME)?)?);
        let (&node, owners) = nodes.split_first().ok_or(Errno::IO)?;
        let head = |file| map_part(&file, 0..HEAD_BYTES);
        let head = optional(open_in(&folder, table::LINK_NAME).and_then(head))?;
        Ok(Self {
            state: state.ok_or(Errno::IO)?,
            counters: ReadCounters::open(&folder)?,
            client: agent::client(&folder, node)?,
            owners,
            // SAFETY: the mapping stays, and holds `AtomicU64`, which are only loaded here.
            table: head.map(|head| SmallFileTable(unsafe { &*head.cast::<[AtomicU64; _]>() })),
            table_file: CachedFd::default(),
            // SAFETY: a spool is made of `AtomicU64`.
            spool: optional(unsafe { map_shared(&folder, spool::FILE_NAME) })?
                .and_then(Spool::in_words),
            device: rustix::fs::stat(root).map_or(0, |stat| Status::from(stat).device),
            is_loader: false.into(),
            folder,
        })
    }

    /// Whether any node holds files for this one.
    pub fn serves(&self) -> bool {
        !self.owners.is_empty() && self.state.has_lease()
    }

    pub fn look_up(&self, path: &[u8]) -> CacheLookup {
        let key = key_of(path);
        let Some(owner) = self.owner_to_ask(&key) else { return CacheLookup::NotServed };
        let file = match self.local_record(owner, &key) {
            Some(record) => self.served(record, None, Counter::LocalReads),
            None if self.reads_first_hand() => {
                let (stamp, start) = (self.state.stamp(), Instant::now());
                return CacheLookup::FirstHand(Errand { key, stamp, start });
            }
            None => self.ask_for_file(owner, &key, path),
        };
        file.map_or(CacheLookup::NotServed, CacheLookup::Served)
    }

    /// Reads all of the small file `real`, for this process and for its owner.
    pub fn read_first_hand(
        &self,
        Errand { key, stamp, start }: Errand,
        path: &[u8],
        real: BorrowedFd,
        status: Status,
    ) -> Option<SmallFile> {
        let mut fetched = zeroed(size_of::<Record>() + status.size as usize).ok()?;
        let contents = &mut fetched[size_of::<Record>()..];
        read_exact_at(real, contents, 0).ok().filter(|()| status.still_describes(real))?;
        let record = Record {
            key,
            version: self.state.version(&status),
            stamp,
            contents_at: size_of::<Record>() as u64,
            contents_checksum: checksum(contents),
            status: status.portable(self.device),
            ..Record::zeroed()
        };
        self.spool?.put(Deposit { record: record.sealed(), path, contents });
        self.counters.add(Counter::FirstHandBytes, status.size);
        let file = self.served(record, Some(fetched), Counter::LocalReads)?;
        self.count_wait(start);
        Some(file)
    }

    fn ask_for_file(&self, owner: u32, key: &ItemId, path: &[u8]) -> Option<SmallFile> {
        let (start, mut reply) = (Instant::now(), Vec::new());
        let served = self.ask(owner, Request::OPEN_CACHED, path, &mut reply)?;
        let intact = Record::in_reply(&reply, key).filter(|record| {
            !record.has_contents()
                || checksum(&reply[size_of::<Record>()..]) == record.contents_checksum
        });
        let Some(record) = intact else {
            self.counters.add(Counter::DamagedReplies, 1);
            return None;
        };
        let counter =
            if owner == self.client.own_node { Counter::LocalReads } else { Counter::RemoteReads };
        let file = self.served(record, Some(reply), counter)?;
        if served == Served::Fetched {
            self.count_wait(start);
        }
        Some(file)
    }

    /// What `stat` says of a small file that the cache has. Only a loader asks for that, since a
    /// process that lists a folder would ask in vain for each file.
    pub fn status(&self, path: &[u8]) -> Option<Status> {
        let is_worth_asking = self.is_loader.load(Relaxed) && !self.reads_first_hand();
        let record = is_worth_asking.then(|| self.known_record(path))??;
        self.is_current(&record).then(|| record.status.localised(self.device))
    }

    /// What the cache takes `path` to be, with no request to the file system.
    pub fn known_record(&self, path: &[u8]) -> Option<Record> {
        let (key, mut reply) = (key_of(path), Vec::new());
        let owner = self.owner_to_ask(&key)?;
        if owner == self.client.own_node {
            return self.local_record(owner, &key);
        }
        self.ask(owner, Request::STAT_CACHED, path, &mut reply)?;
        Record::in_reply(&reply, &key)
    }

    /// Returns when no node serves `inode` any more. If no agent can be told, this node's lease is
    /// waited out, and by then the leader has stopped any other from trusting its cache.
    pub fn announce(&self, inode: u64) {
        if !self.client.announce(inode) {
            let start = Instant::now();
            while self.state.has_lease() && start.elapsed() < LEASE {
                std::thread::sleep(TICK);
            }
        }
    }

    /// Asks this node's agent.
    pub fn ask_here(&self, question: Question, out: &mut [u8]) -> Option<Served> {
        self.client.ask(self.client.own_node, question, Reply::Exactly(out))
    }

    pub fn with_table<T>(&self, work: impl FnMut(BorrowedFd) -> Result<T>) -> Result<T> {
        self.table_file.with(|| open_in(&self.folder, table::LINK_NAME), work)
    }

    pub fn count_read(&self, counter: Counter) {
        self.counters.add(counter, 1);
        self.counters.add(Counter::CacheReads, 1);
    }

    /// For a file of `size` that is left to the kernel.
    pub fn count_bypass(&self, size: u64) {
        self.counters.add(Counter::SharedReads, 1);
        self.counters.add(Counter::CacheBypasses, 1);
        self.counters.add(Counter::UnservedBytes, size);
    }

    fn served(
        &self,
        mut record: Record,
        fetched: Option<Vec<u8>>,
        counter: Counter,
    ) -> Option<SmallFile> {
        self.is_current(&record).then(|| {
            self.is_loader.store(true, Relaxed);
            self.count_read(counter);
            self.counters.add(Counter::CacheBytes, record.status.size);
            record.status = record.status.localised(self.device);
            SmallFile { record, fetched }
        })
    }

    fn reads_first_hand(&self) -> bool {
        self.spool.is_some_and(Spool::wants_deposits)
    }

    fn count_wait(&self, start: Instant) {
        self.counters.add(Counter::WaitedReads, 1);
        if let Some(spool) = self.spool {
            spool.waited_us.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
        }
    }

    fn is_current(&self, record: &Record) -> bool {
        record.has_contents() && !self.state.is_changed(record.status.inode)
    }

    fn owner_to_ask(&self, key: &ItemId) -> Option<u32> {
        owner(self.owners, key, 0).filter(|_| self.state.is_tracked())
    }

    fn local_record(&self, owner: u32, key: &ItemId) -> Option<Record> {
        let (table, stamp) =
            (self.table.filter(|_| owner == self.client.own_node)?, self.state.stamp());
        self.with_table(|file| Ok(table.records(file, key).find(|it| it.stamp == stamp))).ok()?
    }

    fn ask(&self, node: u32, verb: Verb, path: &[u8], reply: &mut Vec<u8>) -> Option<Served> {
        self.client.ask(
            node,
            Question { verb, body: path, ..Question::default() },
            Reply::Any(reply),
        )
    }
}
