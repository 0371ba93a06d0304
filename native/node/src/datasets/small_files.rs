//! The small files that this node owns: each is fetched whole, and appended to the node's table.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use bytemuck::{Zeroable, bytes_of};
use rustix::fd::{AsFd, AsRawFd};
use rustix::fs::{
    Mode, OFlags, {self as at},
};
use stoker_format::layout::hex;
use stoker_protocol::cache::key_of;
use stoker_protocol::cache::spool::Deposit;
use stoker_protocol::cache::status::Status;
use stoker_protocol::cache::table::{
    HEAD_BYTES, Record, SmallFileTable, checksum, {self},
};
use stoker_protocol::frames::{ItemId, Served};
use stoker_protocol::tuning::{ROOM_TO_LOOK_PART, SMALL_FILE_BYTES};

use super::{Cache, bytes_of_path, open_source};
use crate::disk::inventory::Inventory;
use crate::disk::run_folder::map_for_good;

const RECORD_BYTES: u64 = size_of::<Record>() as u64;

pub struct SmallFiles {
    /// `None` on a node without room for it.
    table: Option<(SmallFileTable, File)>,
    name: String,
    /// Held during a fetch, so that ranks which open one file together cause one.
    fetching: Vec<Mutex<()>>,
}

impl SmallFiles {
    /// Runs of the same `roots` share one table.
    pub fn new(inventory: &Inventory, roots: &[PathBuf], has_room: bool) -> Self {
        let roots = Vec::from_iter(roots.iter().map(|root| bytes_of_path(root))).join(&0);
        let name = hex(&key_of(&roots)) + table::SUFFIX;
        let prepare = |file: File, _| -> io::Result<_> {
            // SAFETY: the head is made of `AtomicU64`.
            let head = unsafe { map_for_good(&file, HEAD_BYTES as usize)? };
            Ok((SmallFileTable(head.try_into().expect("that much was mapped")), file))
        };
        let link =
            || std::os::unix::fs::symlink(&name, inventory.folder.path.join(table::LINK_NAME));
        let table = has_room.then(|| inventory.attach(&name, prepare).ok()).flatten();
        let table = table.filter(|_| link().is_ok());
        Self { table, name, fetching: (0..4096).map(|_| Mutex::default()).collect() }
    }
}

pub fn reply_with_record(record: Record) -> (Served, Vec<u8>) {
    (Served::Staged, bytes_of(&record.sealed()).into())
}

impl Cache {
    /// The record of `path`, followed by its contents if it is small.
    pub(super) fn open_small(&self, path: &[u8]) -> Option<(Served, Vec<u8>)> {
        let (served, record, contents) = match self.known_record(path) {
            Some(record) => (Served::Staged, record, None),
            None => {
                let (record, contents) = self.store.demand.urgently(|| self.look_up(path))?;
                contents.as_ref().inspect(|_| self.walk.note_miss(path));
                (Served::Fetched, record, contents)
            }
        };
        if record.has_contents() {
            self.deposits.note_read(contents.is_some());
        }
        let contents = contents.or_else(|| self.contents(&record))?;
        Some((served, [bytes_of(&record.sealed()), &contents].concat()))
    }

    /// Fetches `path` if it is small, and this run has not looked at it yet.
    pub(super) fn visit(&self, path: &[u8]) -> Option<Record> {
        self.known_record(path).or_else(|| self.look_up(path).map(|(record, _)| record))
    }

    pub(super) fn known_record(&self, path: &[u8]) -> Option<Record> {
        let stamp = self.state.stamp();
        let record = self.records(&key_of(path))?.find(|record| record.stamp == stamp)?;
        (!self.state.is_changed(record.status.inode)).then_some(record)
    }

    /// Asks the real file system what `path` is now. Also returns contents that it had to fetch.
    fn look_up(&self, path: &[u8]) -> Option<(Record, Option<Vec<u8>>)> {
        let key = key_of(path);
        let _turn = self.turn_for(&key);
        let stamp = self.state.stamp();
        if let Some(record) = self.known_record(path) {
            return Some((record, None));
        }
        // Once little more fits, a look would only add to the metadata server's load.
        let inventory = &self.store.inventory;
        let is_full =
            inventory.is_full() || inventory.spare_bytes() < self.room_bytes / ROOM_TO_LOOK_PART;
        if is_full && self.records(&key)?.next().is_none() {
            self.warn_full();
            return None;
        }
        // One lookup serves for the status and the contents, and opens no pipe or device.
        let found = at::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let status = Status::from(at::fstat(&found).ok()?);
        if !self.state.admits(&status) {
            return None;
        }
        let (root, version) = (self.root_of(path)?, self.state.version(&status));
        let status = status.portable(root.device);
        let record = Record { key, version, stamp, status, ..Record::zeroed() };
        if status.size > SMALL_FILE_BYTES {
            return self.append(record, None).map(|record| (record, None));
        }
        if let Some(earlier) = self.records(&key)?.find(|it| it.version == version) {
            if earlier.stamp.abs_diff(stamp) > u32::MAX.into() {
                self.store.reused_bytes.fetch_add(status.size, Relaxed);
            }
            let Record { contents_at, contents_checksum, .. } = earlier;
            let record = Record { contents_at, contents_checksum, ..record };
            return self.append(record, None).map(|record| (record, None));
        }
        self.take_room(RECORD_BYTES + status.size)?;
        let mut contents = vec![0; status.size as usize];
        let source = open_source(format!("/proc/self/fd/{}", found.as_raw_fd()).as_bytes());
        let fetched = source.and_then(|it| self.read_source(&it, 0, &mut contents));
        if fetched.is_none() || !status.still_describes(found.as_fd()) {
            inventory.return_room(RECORD_BYTES + status.size);
            return None;
        }
        root.count_small_file(status.size);
        let record = Record { contents_checksum: checksum(&contents), ..record };
        self.append(record, Some(&contents)).map(|record| (record, Some(contents)))
    }

    /// Takes a file that a reader has fetched first-hand, unless this node has it already.
    pub(super) fn keep_deposit(&self, &Deposit { record, path, contents }: &Deposit) -> Option<()> {
        let (root, _turn) = (self.root_of(path)?, self.turn_for(&record.key));
        let is_new = self.records(&record.key)?.all(|it| it.version != record.version);
        self.deposits.note_read(is_new);
        if is_new {
            root.count_small_file(record.status.size);
            self.walk.note_miss(path);
            self.take_room(RECORD_BYTES + record.status.size)?;
            self.append(record, Some(contents))?;
        }
        Some(())
    }

    fn turn_for(&self, key: &ItemId) -> MutexGuard<'_, ()> {
        let locks = &self.small_files.fetching;
        locks[u128::from_le_bytes(*key) as usize % locks.len()].lock().expect("a panic aborts")
    }

    /// The room for `contents` and their record has been taken.
    fn append(&self, mut record: Record, contents: Option<&[u8]>) -> Option<Record> {
        let SmallFiles { table, name, .. } = &self.small_files;
        let ((table, file), inventory) = (table.as_ref()?, &self.store.inventory);
        if contents.is_none() {
            self.take_room(RECORD_BYTES)?;
        }
        let at = table.allocate(RECORD_BYTES + contents.unwrap_or_default().len() as u64);
        if let Some(contents) = contents {
            record.contents_at = at + RECORD_BYTES;
            inventory.write(name, file, record.contents_at, contents).ok()?;
        }
        table
            .insert(file.as_fd(), record, at, |it| inventory.write(name, file, at, bytes_of(it)))
            .ok()?;
        Some(record)
    }

    fn contents(&self, record: &Record) -> Option<Vec<u8>> {
        let mut out = vec![0; if record.has_contents() { record.status.size as usize } else { 0 }];
        self.small_files.table.as_ref()?.1.read_exact_at(&mut out, record.contents_at).ok()?;
        Some(out)
    }

    fn records(&self, key: &ItemId) -> Option<impl Iterator<Item = Record>> {
        self.small_files.table.as_ref().map(|(table, file)| table.records(file.as_fd(), key))
    }
}
