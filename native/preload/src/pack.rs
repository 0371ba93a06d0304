//! A pack as one process reads it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{self, Mode, OFlags};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use stoker_format::blocks::Reader;
use stoker_format::codec::Decoder;
use stoker_format::counters::{self, Counter};
use stoker_format::layout::{Header, INDEX_NAME};
use stoker_format::{EntryId, Index};

use crate::partitions::{Partitions, read_exact_at};
use crate::{Errno, Result};

pub struct Origin {
    pub shared: Vec<u8>,
    pub id: Vec<u8>,
    /// One of these, then this node's name, is the agent's folder.
    pub prefixes: Vec<Vec<u8>>,
    /// The pack's subfolder there.
    pub slot: Vec<u8>,
}

pub struct Pack {
    pub index: Index<'static>,
    pub partitions: Partitions,
    decoder: Decoder,
}

/// This process's row in the agent's counters, if the node has an agent.
#[derive(Clone, Copy)]
pub struct Counters(Option<&'static [AtomicU64]>);

impl Origin {
    pub fn local_folders(&self) -> impl Iterator<Item = Vec<u8>> {
        let system = rustix::system::uname();
        let folder =
            move |prefix| [prefix, system.nodename().to_bytes(), b"/", &self.slot].concat();
        self.prefixes.iter().map(Vec::as_slice).map(folder)
    }
}

impl Pack {
    /// Fails with a message.
    pub fn open(origin: &Origin) -> std::result::Result<Self, String> {
        let staged = origin.local_folders().find_map(|folder| {
            Some((Index::trusted(map(&open_in(&folder, INDEX_NAME).ok()?).ok()?).ok()?, folder))
        });
        let (index, local) = match staged {
            Some((index, folder)) => (index, Some(folder)),
            None => (shared_index(origin)?, None),
        };
        let counters = Counters(local.as_ref().and_then(|folder| counter_row(folder).ok()));
        let partitions = Partitions::new(index.partitions, local, origin.shared.clone(), counters);
        Ok(Self { index, partitions, decoder: Decoder::new(index.dictionary) })
    }

    #[inline]
    pub fn child(&self, folder: EntryId, name: &[u8]) -> Option<EntryId> {
        self.index.child_previewed(folder, name, |entry| self.partitions.prefetch(entry))
    }

    pub fn reader(&self) -> Reader<'_, Partitions> {
        Reader { index: &self.index, decoder: &self.decoder, storage: &self.partitions }
    }
}

impl Counters {
    pub fn add(self, counter: Counter, amount: u64) {
        if let Some(row) = self.0 {
            row[counter as usize].fetch_add(amount, Relaxed);
        }
    }
}

/// For a node without an agent. The shared file system is read and never mapped, since a fault
/// on it would end the program.
fn shared_index(origin: &Origin) -> std::result::Result<Index<'static>, String> {
    let path = format!("{}/{INDEX_NAME}", OsStr::from_bytes(&origin.shared).display());
    let unreadable = |error: Errno| format!("cannot read {path}: {error}. Check the pack.");
    let file = open_in(&origin.shared, INDEX_NAME).map_err(unreadable)?;
    let length = fs::fstat(&file).map_err(unreadable)?.st_size as usize;
    let mut start = [0; size_of::<Header>()];
    read_exact_at(&file, &mut start, 0).map_err(unreadable)?;
    Header::parse(&start, length as u64).map_err(|error| format!("{path} {error}"))?;
    let bytes = &mut bytemuck::cast_slice_mut(vec![0u64; length.div_ceil(8)].leak())[..length];
    read_exact_at(&file, bytes, 0).map_err(unreadable)?;
    let index = Index::verified(bytes).map_err(|error| format!("{path} {error}"))?;
    if index.id().as_bytes() != origin.id {
        return Err(format!("{path} was repacked during this run. Start the run again."));
    }
    Ok(index)
}

pub fn open_in(folder: &[u8], name: &str) -> Result<rustix::fd::OwnedFd> {
    let path = [folder, b"/", name.as_bytes()].concat();
    fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
}

/// Maps one of the agent's files for the rest of the process's life.
pub fn map(file: &rustix::fd::OwnedFd) -> Result<&'static [u8]> {
    let length = fs::fstat(file)?.st_size as usize;
    // SAFETY: the mapping is new and never removed. The file is private to the user, and the
    // agent does not change it once readers have started.
    unsafe {
        let start = mmap(std::ptr::null_mut(), length, ProtFlags::READ, MapFlags::SHARED, file, 0)?;
        Ok(std::slice::from_raw_parts(start.cast(), length))
    }
}

fn counter_row(folder: &[u8]) -> Result<&'static [AtomicU64]> {
    let path = [folder, b"/", counters::FILE_NAME.as_bytes()].concat();
    let file = fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    let row = rustix::process::getpid().as_raw_pid() as usize % counters::ROWS;
    let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the agent wrote the file in full, the mapping is never removed, and every process
    // changes it through atomics alone.
    unsafe {
        let cells = mmap(anywhere, counters::FILE_BYTES, access, MapFlags::SHARED, file, 0)?;
        let first = cells.cast::<AtomicU64>().add(row * counters::COLUMNS);
        Ok(std::slice::from_raw_parts(first, counters::COLUMNS))
    }
}
