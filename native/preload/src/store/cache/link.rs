//! A process's link to the agents that serve a cached folder.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use rustix::fd::BorrowedFd;
use stoker_staging::cache::spool::{self, Deposit, Spool};
use stoker_staging::cache::state::{self, LEASE_MS, State};
use stoker_staging::cache::status::Status;
use stoker_staging::cache::table::{self, HEAD_BYTES, Record, Table, checksum};
use stoker_staging::cache::{OWNERS_NAME, key_of, owner};
use stoker_staging::client::{Client, Question, Reply};
use stoker_staging::counters::Counter;
use stoker_staging::protocol::{ItemId, Request, Served, Verb};

use crate::store::agent::{self, Counters, optional};
use crate::sys::files::{map, map_part, map_shared, open_in, read_exact_at, zeroed};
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
pub enum Lookup {
    Served(SmallFile),
    /// If it turns out to be a small file, the caller gives it to `Link::read_first_hand`.
    FirstHand(Errand),
    NotServed,
}

pub struct Errand {
    key: ItemId,
    stamp: u64,
    start: Instant,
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

    pub fn look_up(&self, path: &[u8]) -> Lookup {
        let key = key_of(path);
        let Some(owner) = self.owner_to_ask(&key) else { return Lookup::NotServed };
        let file = match self.local_record(owner, &key) {
            Some(record) => self.served(record, None, Counter::LocalReads),
            None if self.reads_first_hand() => {
                let (stamp, start) = (self.state.stamp(), Instant::now());
                return Lookup::FirstHand(Errand { key, stamp, start });
            }
            None => self.ask_for_file(owner, &key, path),
        };
        file.map_or(Lookup::NotServed, Lookup::Served)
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
        let counter = if owner == self.node { Counter::LocalReads } else { Counter::RemoteReads };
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
        owner(self.owners, key, 0).filter(|_| self.serves() && self.state.is_tracked())
    }

    fn local_record(&self, owner: u32, key: &ItemId) -> Option<Record> {
        let (table, stamp) = (self.table.filter(|_| owner == self.node)?, self.state.stamp());
        self.with_table(|file| Ok(table.records(file, key).find(|it| it.stamp == stamp))).ok()?
    }

    fn ask(&self, node: u32, verb: Verb, path: &[u8], reply: &mut Vec<u8>) -> Option<Served> {
        self.client.put(
            node,
            Question { verb, body: path, ..Question::default() },
            Reply::Any(reply),
        )
    }
}
