//! The one file in which a node keeps its small files, for all runs of the same folders. It starts
//! with a hash table, whose chains of records and their contents are only ever appended to.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytemuck::{Pod, Zeroable};
use rustix::fd::BorrowedFd;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::status::Status;
use crate::protocol::ItemId;

/// A link to the table, in the run's folder.
pub const LINK_NAME: &str = "cache-table";
/// Ends in the version of the table's layout.
pub const SUFFIX: &str = ".table-1";
const BUCKETS: usize = 1 << 18;
/// The buckets, and then the number of bytes that follow them.
pub const HEAD_BYTES: u64 = (BUCKETS as u64 + 1) * 8;

/// What a path led to.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Record {
    pub key: ItemId,
    pub version: ItemId,
    /// `State::stamp` at the time.
    pub stamp: u64,
    /// 0 for a large file.
    pub contents_at: u64,
    pub contents_checksum: u64,
    pub status: Status,
    /// Where the next record of the chain is, or 0.
    pub next: u64,
    /// Of all the above, set when the record is sent.
    pub seal: u64,
}

#[derive(Clone, Copy)]
pub struct Table(pub &'static [AtomicU64; BUCKETS + 1]);

impl Record {
    pub fn has_contents(&self) -> bool {
        self.contents_at != 0
    }

    pub fn sealed(self) -> Self {
        let fields = &bytemuck::bytes_of(&self)[..std::mem::offset_of!(Self, seal)];
        Self { seal: checksum(fields), ..self }
    }

    /// The record that `reply` starts with, if it came intact and is about `key`.
    pub fn in_reply(reply: &[u8], key: &ItemId) -> Option<Self> {
        let record: Self = bytemuck::pod_read_unaligned(reply.get(..size_of::<Self>())?);
        (record.seal == record.sealed().seal && record.key == *key).then_some(record)
    }
}

pub fn checksum(bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(bytes, 1)
}

impl Table {
    /// Newest first.
    pub fn records(self, file: BorrowedFd, key: &ItemId) -> impl Iterator<Item = Record> {
        let read = move |at: u64| {
            let mut record = Record::zeroed();
            let bytes = bytemuck::bytes_of_mut(&mut record);
            (at != 0 && rustix::io::pread(file, bytes, at) == Ok(size_of::<Record>()))
                .then_some(record)
        };
        std::iter::successors(read(self.bucket(key).load(SeqCst)), move |last| read(last.next))
            .filter(move |record| record.key == *key)
    }

    /// Where `bytes` may be written.
    pub fn allocate(self, bytes: u64) -> u64 {
        HEAD_BYTES + self.0[BUCKETS].fetch_add(bytes, SeqCst)
    }

    /// `write` puts the record at `at`, and runs again if another writer was quicker.
    pub fn insert<E>(
        self,
        record: Record,
        at: u64,
        mut write: impl FnMut(&Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let bucket = self.bucket(&record.key);
        loop {
            let next = bucket.load(SeqCst);
            write(&Record { next, ..record })?;
            if bucket.compare_exchange(next, at, SeqCst, SeqCst).is_ok() {
                return Ok(());
            }
        }
    }

    fn bucket(self, key: &ItemId) -> &'static AtomicU64 {
        &self.0[u128::from_be_bytes(*key) as usize % BUCKETS]
    }
}
