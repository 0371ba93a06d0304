//! The small files that this node owns: each is fetched whole, and appended to the node's table.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Zeroable, bytes_of};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd};
use rustix::fs::{self as at, AtFlags, Mode, OFlags, StatxFlags};
use stoker_format::layout::hex;
use stoker_staging::cache::status::Status;
use stoker_staging::cache::table::{self, HEAD_BYTES, Record, Table, checksum};
use stoker_staging::cache::{SMALL_FILE_BYTES, key_of};
use stoker_staging::protocol::{ItemId, Served};

use super::{Cache, bytes_of_path, open_source};
use crate::agent::inventory::Inventory;
use crate::agent::run_folder::map_for_good;

const RECORD_BYTES: u64 = size_of::<Record>() as u64;

pub struct SmallFiles {
    /// `None` on a node without room for it.
    table: Option<(Table, File)>,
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
            if file.metadata()?.len() < HEAD_BYTES {
                // Written out now, since a store to a hole on a full disk would end the process.
                file.write_all_at(&vec![0; HEAD_BYTES as usize], 0)?;
            }
            // SAFETY: the head is made of `AtomicU64`.
            let head = unsafe { map_for_good(&file, HEAD_BYTES as usize)? };
            Ok((Table(head.try_into().expect("that much was mapped")), file))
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
        let (key, locks) = (key_of(path), &self.small_files.fetching);
        let _turn = locks[u128::from_le_bytes(key) as usize % locks.len()].lock();
        let stamp = self.state.stamp();
        if let Some(record) = self.known_record(path) {
            return Some((record, None));
        }
        // Once little more fits, a look would only add to the metadata server's load.
        let inventory = &self.store.inventory;
        let is_full = inventory.is_full() || inventory.spare_bytes() < self.room_bytes / 256;
        if self.records(&key)?.next().is_none() && is_full {
            self.warn_full();
            return None;
        }
        // One lookup serves for the status and the contents, and opens no pipe or device.
        let found = at::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let mut status = Status::from(at::fstat(&found).ok()?);
        if !self.state.admits(&status) {
            return None;
        }
        let (root, version) = (self.root_of(path)?, self.state.version(&status));
        status.device = if status.device == root.device { 0 } else { status.device };
        let mut record = Record { key, version, stamp, status, ..Record::zeroed() };
        if status.size > SMALL_FILE_BYTES {
            return self.append(record, None).map(|record| (record, None));
        }
        if let Some(earlier) = self.records(&key)?.find(|it| it.version == version) {
            (record.contents_at, record.contents_checksum) =
                (earlier.contents_at, earlier.contents_checksum);
            if earlier.stamp.abs_diff(stamp) > u32::MAX.into() {
                self.store.reused_bytes.fetch_add(status.size, Relaxed);
            }
            return self.append(record, None).map(|record| (record, None));
        }
        self.take_room(RECORD_BYTES + status.size)?;
        let mut contents = vec![0; status.size as usize];
        let source = open_source(format!("/proc/self/fd/{}", found.as_raw_fd()).as_bytes());
        let fetched = source.and_then(|it| self.read_source(&it, 0, &mut contents));
        if fetched.is_none() || has_changed(found.as_fd(), &status) {
            inventory.return_room(RECORD_BYTES + status.size);
            return None;
        }
        root.small_files[0].fetch_add(1, Relaxed);
        root.small_files[1].fetch_add(status.size, Relaxed);
        self.append(record, Some(&contents)).map(|record| (record, Some(contents)))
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
            (record.contents_at, record.contents_checksum) =
                (at + RECORD_BYTES, checksum(contents));
            inventory.write(name, file, record.contents_at, contents).ok()?;
        }
        table.insert(record, at, |it| inventory.write(name, file, at, bytes_of(it))).ok()?;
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

/// `fstat` would ask for the atime too, which after a read costs a request to the file server.
fn has_changed(file: BorrowedFd, before: &Status) -> bool {
    let changed = at::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::CTIME)
        .map(|now| [now.stx_ctime.tv_sec, now.stx_ctime.tv_nsec.into()])
        .or_else(|_| at::fstat(file).map(|now| Status::from(now).changed));
    changed != Ok(before.changed)
}
