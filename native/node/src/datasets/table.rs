//! The one file in which a node keeps the contents of its small files, for all runs of the same folders. It starts
//! with a hash table, whose records and their contents are only ever appended.
//!
//! A bucket leads to its newest record, and that to older ones by further bits of their keys, as in
//! a trie. So a lookup reads few records however many files there are, and none is ever rewritten.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use bytemuck::{Pod, Zeroable};
use rustix::fd::BorrowedFd;
use stoker_protocol::datasets::status::wall_clock_ns;
use stoker_protocol::frames::ItemId;

/// Ends in the version of the table's layout.
pub const SUFFIX: &str = ".table-4";
const BUCKETS: usize = 1 << 18;
const BRANCH_BITS: usize = 8;
/// The buckets, and then the number of bytes that follow them.
pub const HEAD_BYTES: u64 = (BUCKETS as u64 + 1) * 8;

/// One version of a file. Its contents follow.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Record {
    key: ItemId,
    pub contents_at: u64,
    /// The process that appended it.
    pub agent: u64,
    /// Where the newest of the bucket's older records is whose key takes each `branch`, or 0.
    older: [u64; BRANCH_BITS + 1],
}

#[derive(Clone, Copy)]
pub struct SmallFileTable(pub &'static [AtomicU64; BUCKETS + 1]);

/// A process's id would not do, since each job may have a namespace of its own.
pub fn own_agent() -> u64 {
    static AGENT: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..) ^ wall_clock_ns() as u64);
    *AGENT
}

impl Record {
    pub fn new(version: ItemId, contents_at: u64) -> Self {
        Self { key: version, contents_at, agent: own_agent(), ..Self::zeroed() }
    }

    /// How many bits `key` has in common with this one, after those that chose the bucket.
    fn branch(&self, key: &ItemId) -> usize {
        let differences = u128::from_be_bytes(self.key) ^ u128::from_be_bytes(*key);
        BRANCH_BITS.min((differences / BUCKETS as u128).trailing_zeros() as usize)
    }
}

impl SmallFileTable {
    /// Newest first.
    pub fn records(self, file: BorrowedFd, key: &ItemId) -> impl Iterator<Item = Record> {
        path_to(key, file, self.bucket(key).load(SeqCst))
            .map(|(_, record)| record)
            .filter(move |record| record.key == *key)
    }

    /// Where `bytes` may be written.
    pub fn allocate(self, bytes: u64) -> u64 {
        HEAD_BYTES + self.0[BUCKETS].fetch_add(bytes, SeqCst)
    }

    /// `write` puts the record at `at`, and runs again if another writer was quicker.
    pub fn insert<E>(
        self,
        file: BorrowedFd,
        record: Record,
        at: u64,
        mut write: impl FnMut(&Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let bucket = self.bucket(&record.key);
        loop {
            let newest = bucket.load(SeqCst);
            write(&Record { older: branches_of(&record.key, file, newest), ..record })?;
            if bucket.compare_exchange(newest, at, SeqCst, SeqCst).is_ok() {
                return Ok(());
            }
        }
    }

    fn bucket(self, key: &ItemId) -> &'static AtomicU64 {
        &self.0[u128::from_be_bytes(*key) as usize % BUCKETS]
    }
}

/// The records that a search for `key` passes, from the one at `newest`, and where each is.
fn path_to(key: &ItemId, file: BorrowedFd, newest: u64) -> impl Iterator<Item = (u64, Record)> {
    let mut at = newest;
    std::iter::from_fn(move || {
        let mut record = Record::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut record);
        (at != 0 && rustix::io::pread(file, bytes, at) == Ok(size_of::<Record>()))
            .then(|| (std::mem::replace(&mut at, record.older[record.branch(key)]), record))
    })
}

/// `Record::older` for a record that goes before the one at `newest`.
fn branches_of(key: &ItemId, file: BorrowedFd, newest: u64) -> [u64; BRANCH_BITS + 1] {
    let (mut older, mut known) = ([0; BRANCH_BITS + 1], 0);
    for (at, record) in path_to(key, file, newest) {
        let branch = record.branch(key).max(known);
        older[known..branch].copy_from_slice(&record.older[known..branch]);
        older[branch] = at;
        if branch == BRANCH_BITS {
            break;
        }
        known = branch + 1;
    }
    older
}

#[cfg(test)]
mod tests {
    use rustix::fd::AsFd;
    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;

    #[test]
    fn writers_that_race_for_one_bucket_lose_no_record() {
        let head = Vec::from_iter((0..=BUCKETS).map(|_| AtomicU64::new(0))).leak();
        let table = SmallFileTable((&*head).try_into().unwrap());
        let file = memfd_create("table", MemfdFlags::empty()).unwrap();
        let key = |number: u64| (u128::from(number) << BUCKETS.ilog2()).to_be_bytes();
        let insert = |number| {
            let at = table.allocate(size_of::<Record>() as u64);
            let write = |it: &Record| {
                std::thread::yield_now();
                rustix::io::pwrite(&file, bytemuck::bytes_of(it), at).map(drop)
            };
            let record = Record { key: key(number), ..Record::zeroed() };
            table.insert(file.as_fd(), record, at, write).unwrap();
        };
        std::thread::scope(|scope| {
            (0..4)
                .for_each(|first| _ = scope.spawn(move || (first..400).step_by(4).for_each(insert)))
        });
        assert!((0..400).all(|number| table.records(file.as_fd(), &key(number)).count() == 1));
    }

    #[test]
    fn a_crowded_bucket_finds_all_records_of_a_key_in_few_reads() {
        let head = Vec::from_iter((0..=BUCKETS).map(|_| AtomicU64::new(0))).leak();
        let table = SmallFileTable((&*head).try_into().unwrap());
        let file = memfd_create("table", MemfdFlags::empty()).unwrap();
        let key = |number: u64| {
            (xxhash_rust::xxh3::xxh3_128(&number.to_le_bytes()) << BUCKETS.ilog2()).to_be_bytes()
        };
        for stamp in 0..1000 {
            let record = Record::new(key(stamp % 500), stamp);
            let at = table.allocate(size_of::<Record>() as u64);
            let write =
                |it: &Record| rustix::io::pwrite(&file, bytemuck::bytes_of(it), at).map(drop);
            table.insert(file.as_fd(), record, at, write).unwrap();
        }
        for number in 0..600 {
            let key = key(number);
            let stamps = Vec::from_iter(table.records(file.as_fd(), &key).map(|it| it.contents_at));
            assert_eq!(stamps, if number < 500 { vec![number + 500, number] } else { vec![] });
            assert!(path_to(&key, file.as_fd(), head[0].load(SeqCst)).count() < 25);
        }
    }
}
