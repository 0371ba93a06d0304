//! A pack as one process reads it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs;
use stoker_format::blocks::Reader;
use stoker_format::codec::Decoder;
use stoker_format::layout::{Header, INDEX_NAME};
use stoker_format::{Entry, EntryId, Index};
use stoker_protocol::client::is_transient;
use stoker_protocol::counters::Counter;
use stoker_protocol::datasets::names::NameRecord;
use stoker_protocol::routes::index_name;

use crate::store::agent::{
    Agent, ReadCounters, optional, {self},
};
use crate::store::partitions::Partitions;
use crate::store::sources::{Provenance, Sources};
use crate::store::staged;
use crate::sys::files::{map, open_in, read_exact_at, zeroed};
use crate::sys::notice_once;
use crate::sys::spare_stack::on_spare_stack;
use crate::{Errno, Result};

pub struct PackLocation {
    pub shared: Vec<u8>,
    pub id: String,
    /// One of these, then this node's name, is the agent's folder.
    pub prefixes: Vec<Vec<u8>>,
}

pub struct MountedPack {
    pub index: Index<'static>,
    pub partitions: Partitions,
    decoder: Decoder,
}

impl PackLocation {
    pub fn local_folders(&self) -> impl Iterator<Item = Vec<u8>> {
        agent::folders(&self.prefixes)
    }

    /// The agent's folder and counters, if this node has an agent.
    pub fn find_agent(&self) -> Result<Option<(Vec<u8>, ReadCounters)>> {
        let open =
            |folder: Vec<u8>| Ok(optional(ReadCounters::open(&folder))?.map(|it| (folder, it)));
        self.local_folders().find_map(|folder| open(folder).transpose()).transpose()
    }
}

impl MountedPack {
    pub fn open(origin: &PackLocation) -> Result<Self> {
        let (folder, counters) = origin.find_agent()?.unzip();
        let in_folder = || folder.as_deref().ok_or(Errno::NOENT);
        let staged = optional(in_folder().and_then(|folder| staged_index(folder, &origin.id)))?;
        let index = staged.map_or_else(|| shared_index(origin), Ok)?;
        let agent = optional(in_folder().and_then(|folder| Agent::open(folder, &index)))?;
        let (shared, counters) = (origin.shared.clone(), counters.unwrap_or_default());
        Ok(Self {
            index,
            partitions: Partitions::new(index.partitions, agent, shared, counters),
            decoder: Decoder::new(index.dictionary).with_brotli_stack(on_spare_stack),
        })
    }

    #[inline]
    pub fn child(&self, folder: EntryId, name: &[u8]) -> Option<EntryId> {
        self.index.child_previewed(folder, name, |entry| {
            self.partitions.prefetch(entry.partition, entry.offset, entry.stored_bytes)
        })
    }

    /// Starts to fetch a packed file's entry and its first bytes from memory, both at once.
    #[inline]
    pub fn prefetch(&self, record: &NameRecord) {
        if let Some(entry) = record.facts.entry().and_then(|id| self.index.entries.get(id as usize))
        {
            let place = record.place.load(Relaxed);
            let entry = bytemuck::bytes_of(entry);
            staged::prefetch(&entry[..1]);
            staged::prefetch(&entry[entry.len() - 1..]);
            self.partitions.prefetch((place >> 32) as u32, place as u32, record.facts.status.size);
        }
    }

    /// Passes over every node's copy.
    pub fn read_shared_block(&self, file: &Entry, number: u64, out: &mut [u8]) -> Result<()> {
        let Self { index, decoder, partitions } = self;
        let reader = Reader { index, decoder, storage: &Sources::last(partitions) };
        reader.read_block(file, number, out).map_err(|_| self.damaged())
    }

    /// Tries one source after another, until the block comes intact.
    pub fn read_block(&self, file: &Entry, number: u64, out: &mut [u8]) -> Result<Provenance> {
        let Self { index, decoder, partitions } = self;
        let mut sources = Sources::first(partitions);
        while (Reader { index, decoder, storage: &sources }).read_block(file, number, out).is_err()
        {
            if let Some(error) = sources.error().filter(|&error| is_transient(error)) {
                return Err(error);
            }
            sources = sources.next().ok_or_else(|| self.damaged())?;
        }
        if sources.is_retry() {
            partitions.counters.add(Counter::DamagedReplies, 1);
        }
        Ok(sources.provenance())
    }

    /// Says why reads fail, since programs seldom show more than "Input/output error".
    fn damaged(&self) -> Errno {
        let pack = String::from_utf8_lossy(&self.partitions.shared);
        notice_once!("a file cannot be read intact from {pack}. Run `stoker verify` on it.");
        Errno::IO
    }
}

/// The agent's copy ends in a trailer.
fn staged_index(folder: &[u8], id: &str) -> Result<Index<'static>> {
    let bytes = map(&open_in(folder, &index_name(id))?)?;
    let header: Header =
        bytemuck::pod_read_unaligned(bytes.get(..size_of::<Header>()).ok_or(Errno::IO)?);
    let bytes = bytes.get(..header.index_bytes as usize).ok_or(Errno::IO)?;
    Index::trusted(bytes).map_err(|_| Errno::IO)
}

/// For a node without a staged index. The shared one is read and never mapped, since a fault on
/// it would end the program.
fn shared_index(origin: &PackLocation) -> Result<Index<'static>> {
    let path = format!("{}/{INDEX_NAME}", OsStr::from_bytes(&origin.shared).display());
    let refuse = |cause: &dyn std::fmt::Display| {
        notice_once!("{path} {cause}");
        Errno::IO
    };
    let unreadable = |error| match is_transient(error) {
        true => error,
        false => refuse(&format_args!("cannot be read: {error}. Check the pack.")),
    };
    let file = open_in(&origin.shared, INDEX_NAME).map_err(unreadable)?;
    let length = fs::fstat(&file).map_err(unreadable)?.st_size as usize;
    let mut start = [0; size_of::<Header>()];
    read_exact_at(&file, &mut start, 0).map_err(unreadable)?;
    Header::parse(&start, length as u64).map_err(|error| refuse(&error))?;
    let bytes = &mut bytemuck::cast_slice_mut(zeroed::<u64>(length.div_ceil(8))?.leak())[..length];
    read_exact_at(&file, bytes, 0).map_err(unreadable)?;
    let index = Index::verified(bytes).map_err(|error| refuse(&error))?;
    if index.id() != origin.id {
        return Err(refuse(&"was repacked during this run. Start the run again."));
    }
    Ok(index)
}
