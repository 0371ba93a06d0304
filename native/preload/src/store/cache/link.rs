//! A process's link to the agents that serve a cached folder.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::fd::BorrowedFd;
use stoker_staging::cache::state::{self, LEASE_MS, State};
use stoker_staging::cache::status::Status;
use stoker_staging::cache::table::{self, HEAD_BYTES, Record, Table, checksum};
use stoker_staging::cache::{OWNERS_NAME, key_of, owner};
use stoker_staging::client::{Client, Question, Reply};
use stoker_staging::counters::Counter;
use stoker_staging::protocol::{ItemId, Request, Served, Verb};

use crate::store::agent::{self, Counters, optional};
use crate::sys::files::{map, map_part, map_shared, open_in};
use crate::sys::internal::{CachedFd, Pool};
use crate::{Errno, Result};

pub struct Link {
    pub folder: Vec<u8>,
    pub state: &'static State,
    pub counters: Counters,
    client: Client<Pool>,
    node: u32,
    owners: &'static [u32],
    table: Option<Table>,
    table_file: CachedFd,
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

impl Link {
    pub fn open(folder: Vec<u8>, root: &[u8]) -> Result<Self> {
        // SAFETY: a state is made of `AtomicU64`.
        let state = State::in_words(unsafe { map_shared(&folder, state::FILE_NAME)? });
        let nodes = bytemuck::cast_slice(map(&open_in(&folder, OWNERS_NAME)?)?);
        let (&node, owners) = nodes.split_first().ok_or(Errno::IO)?;
        let head = |file| map_part(&file, 0..HEAD_BYTES);
        let head = optional(open_in(&folder, table::LINK_NAME).and_then(head))?;
        Ok(Self {
            state: state.ok_or(Errno::IO)?,
            counters: Counters::open(&folder)?,
            client: agent::client(&folder)?,
            node,
            owners,
            // SAFETY: the mapping stays, and holds `AtomicU64`, which are only loaded here.
            table: head.map(|head| Table(unsafe { &*head.cast::<[AtomicU64; _]>() })),
            table_file: CachedFd::default(),
            device: rustix::fs::stat(root).map_or(0, |stat| Status::from(stat).device),
            is_loader: false.into(),
            folder,
        })
    }

    /// Whether any node holds files for this one.
    pub fn serves(&self) -> bool {
        !self.owners.is_empty() && self.state.has_lease()
    }

    /// `None` unless `path` is a small file that the cache has, or can get.
    pub fn small_file(&self, path: &[u8]) -> Option<SmallFile> {
        let (key, mut reply) = (key_of(path), Vec::new());
        let owner = self.owner_to_ask(&key)?;
        if let Some(record) = self.local_record(owner, &key) {
            return self.served(record, None, Counter::LocalReads);
        }
        let served = self.ask(owner, Request::OPEN_CACHED, path, &mut reply)?;
        let intact = Record::in_reply(&reply, &key).filter(|record| {
            !record.has_contents()
                || checksum(&reply[size_of::<Record>()..]) == record.contents_checksum
        });
        let Some(record) = intact else {
            self.counters.add(Counter::DamagedReplies, 1);
            return None;
        };
        let counter = if owner == self.node { Counter::LocalReads } else { Counter::RemoteReads };
        let file = self.served(record, Some(reply), counter)?;
        self.counters.add(Counter::WaitedReads, (served == Served::Fetched).into());
        Some(file)
    }

    /// What `stat` says of a small file that the cache has. Only a loader asks for that, since a
    /// process that lists a folder would ask in vain for each file.
    pub fn status(&self, path: &[u8]) -> Option<Status> {
        let record = self.is_loader.load(Relaxed).then(|| self.known_record(path))??;
        self.is_current(&record).then(|| self.localised(record.status))
    }

    /// What the cache takes `path` to be, with no request to the file system.
    pub fn known_record(&self, path: &[u8]) -> Option<Record> {
        let (key, mut reply) = (key_of(path), Vec::new());
        let owner = self.owner_to_ask(&key)?;
        if owner == self.node {
            return self.local_record(owner, &key);
        }
        self.ask(owner, Request::STAT_CACHED, path, &mut reply)?;
        Record::in_reply(&reply, &key)
    }

    /// Returns when no node serves `inode` any more. If this node's agent is gone, `stoker run`
    /// has the others stop by the time that its lease has run out.
    pub fn announce(&self, inode: u64) {
        static HAS_WAITED: AtomicBool = AtomicBool::new(false);
        let question = Question { verb: Request::ANNOUNCE, offset: inode, ..Question::default() };
        if self.put_here(question, &mut []).is_none()
            && self.state.has_lease()
            && !HAS_WAITED.swap(true, Relaxed)
        {
            std::thread::sleep(Duration::from_millis(LEASE_MS));
        }
    }

    /// Asks this node's agent.
    pub fn put_here(&self, question: Question, out: &mut [u8]) -> Option<Served> {
        self.client.put(self.node, question, Reply::Exactly(out))
    }

    pub fn with_table<T>(&self, work: impl FnMut(BorrowedFd) -> Result<T>) -> Result<T> {
        self.table_file.with(|| open_in(&self.folder, table::LINK_NAME), work)
    }

    pub fn count_read(&self, counter: Counter) {
        self.counters.add(counter, 1);
        let is_served = counter != Counter::SharedReads;
        self.counters.add(if is_served { Counter::CacheReads } else { Counter::CacheBypasses }, 1);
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
            record.status = self.localised(record.status);
            SmallFile { record, fetched }
        })
    }

    fn is_current(&self, record: &Record) -> bool {
        record.has_contents() && !self.state.is_changed(record.status.inode)
    }

    fn owner_to_ask(&self, key: &ItemId) -> Option<u32> {
        owner(self.owners, key, 0).filter(|_| self.serves() && self.state.is_tracked())
    }

    fn local_record(&self, owner: u32, key: &ItemId) -> Option<Record> {
        let (table, stamp) = (self.table.filter(|_| owner == self.node)?, self.state.stamp());
        self.with_table(|file| Ok(table.records(file, key).find(|it| it.stamp == stamp))).ok()?
    }

    fn ask(&self, node: u32, verb: Verb, path: &[u8], reply: &mut Vec<u8>) -> Option<Served> {
        self.client.put(node, Question { verb, path, ..Question::default() }, Reply::Any(reply))
    }

    fn localised(&self, status: Status) -> Status {
        Status { device: if status.device == 0 { self.device } else { status.device }, ..status }
    }
}
