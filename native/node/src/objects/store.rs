//! Gets an item's bytes for whoever asks: from this node's copy, from a peer, or from the shared file
//! system. Partitions and the large files of datasets differ only in who holds what, in whose room
//! they take, and in how their bytes are known to be right.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use stoker_packer::error::{Context, Error, Result};
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::datasets::{checksum, replica_name};
use stoker_protocol::frames::{Request, Verb};
use stoker_protocol::mapping::whole_name;
use stoker_protocol::routes::{NOBODY, Route};
use stoker_protocol::trailer::{COMING_FROM_PEER, COMING_FROM_SOURCE};
use stoker_protocol::tuning::FAN_OUT;

use super::cache_room::CacheRoom;
use super::catalog::{Catalog, Item, ItemOrigin, Segment, pieces};
use super::pacing::Demand;
use super::placement::Role;
use super::source_file::SourceFile;
use super::source_reads::{open_divided, open_source, read_exactly};
use super::turns::Turns;
use crate::disk::inventory::{DiskFull, Inventory};
use crate::disk::open_files::OpenFiles;
use crate::disk::staged_file::{PIECE_BYTES, StagedFile};
use crate::events::EventSink;
use crate::net::peers::Peers;

pub enum Failure {
    DiskFull,
    /// The shared file cannot be read, is damaged, or has changed.
    Source(Error),
}

pub struct Store {
    pub catalog: Catalog,
    pub inventory: Inventory,
    pub cache_room: CacheRoom,
    pub peers: Peers,
    pub events: Arc<EventSink>,
    pub demand: Demand,
    pub keeps: bool,
    /// Of the packs, what this node is to hold.
    pub held_bytes: u64,
    pub shared_bytes: AtomicU64,
    /// Of those, what came from the files of datasets.
    pub fetched_bytes: AtomicU64,
    pub reused_bytes: AtomicU64,
    pub sources: OpenFiles<File>,
    /// By the name of the whole copy that is being made.
    pub whole_turns: Turns<String>,
}

/// Bytes of an item that one set of nodes holds.
#[derive(Clone)]
pub struct Part<'a> {
    pub item: &'a Item,
    pub bytes: Range<u64>,
    /// `None` if this node does not hold them.
    pub role: Option<Role>,
    pub suppliers: Route,
}

impl From<DiskFull> for Failure {
    fn from(_: DiskFull) -> Self {
        Self::DiskFull
    }
}

impl<'a> Part<'a> {
    pub fn of(item: &'a Item, segment: &Segment, bytes: &Range<u64>) -> Self {
        let Segment { role, suppliers, .. } = *segment;
        Self { item, bytes: segment.overlap(bytes), role, suppliers }
    }

    pub fn past_peers(self) -> Self {
        Self { suppliers: [NOBODY; 2], ..self }
    }

    pub fn length(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// Replicas of a dataset's file lie apart, so that they can be dropped.
    fn file_name(&self) -> Cow<'a, str> {
        match self.item.file() {
            Some(_) if self.role != Some(Role::Owner) => replica_name(&self.item.id).into(),
            _ => self.item.name.as_str().into(),
        }
    }
}

impl Store {
    /// `bytes` may reach past the item's end.
    pub fn parts<'a>(&self, item: &'a Item, bytes: &Range<u64>) -> Vec<Part<'a>> {
        let Some(file) = item.file() else {
            let segments = self.catalog.segments_at(item, bytes).iter();
            return segments.map(|segment| Part::of(item, segment, bytes)).collect();
        };
        let stripe = |bytes: Range<u64>| {
            let (role, suppliers) = self.place_cached(file.turn(item, bytes.start), FAN_OUT);
            Part { item, bytes, role, suppliers }
        };
        pieces(bytes.start..bytes.end.min(item.length), file.stripe_bytes).map(stripe).collect()
    }

    pub fn file(&self, item: &Item) -> std::result::Result<Arc<StagedFile>, DiskFull> {
        self.file_named(item, &item.name)
    }

    fn file_named(
        &self,
        item: &Item,
        name: &str,
    ) -> std::result::Result<Arc<StagedFile>, DiskFull> {
        self.inventory.file(name, item.length, |staged| {
            let held =
                self.parts(item, &(0..item.length)).into_iter().filter(|it| it.role.is_some());
            let present_bytes = held.map(|it| staged.present_bytes(&it.bytes)).sum();
            self.reused_bytes.fetch_add(present_bytes, Relaxed);
            self.inventory.take_kept_room(item.file().map_or(0, |_| present_bytes));
            if !matches!(item.origin, ItemOrigin::Index) {
                self.keep(name);
            }
        })
    }

    /// Files are kept as soon as they are begun, so that a job that is killed leaves what it had staged.
    pub fn keep(&self, name: &str) {
        let folder = &self.inventory.folder;
        if self.keeps && !folder.node_share.kept.keep(name, &folder.path.join(name)) {
            self.events.warn("keep", "nothing can be kept: the local folder takes no hard links.");
        }
    }

    /// The file that holds `part` or is to hold it, if this run has begun that.
    pub fn begun(&self, part: &Part) -> Option<Arc<StagedFile>> {
        part.role.and_then(|_| self.inventory.existing(&part.file_name(), part.item.length))
    }

    pub fn missing_bytes(&self, part: &Part) -> u64 {
        part.length().saturating_sub(self.begun(part).map_or(0, |it| it.present_bytes(&part.bytes)))
    }

    /// Makes a part that this node holds present in its file. `verb` is passed on to suppliers.
    pub fn stage(&self, part: &Part, verb: Verb) -> std::result::Result<Arc<StagedFile>, Failure> {
        let (name, item) = (part.file_name(), part.item);
        let staged = self.file_named(item, &name)?;
        let has_supplier = part.suppliers.iter().any(|&node| self.peers.is_usable(node));
        let claim = if has_supplier { COMING_FROM_PEER } else { COMING_FROM_SOURCE };
        let is_widened = !has_supplier && !staged.trailer().has(&part.bytes);
        let widened = is_widened.then(|| self.catalog.widened(item, &part.bytes));
        staged.fill(widened.as_ref().unwrap_or(&part.bytes), claim, |bytes| {
            let piece = Part { bytes, ..*part };
            match &item.origin {
                // Readers need the index more than the disk needs its headroom.
                ItemOrigin::Index => {}
                ItemOrigin::Partition { .. } => self.inventory.check_space(piece.length())?,
                ItemOrigin::File(file) if file.is_outdated.load(Relaxed) => {
                    return Err(Failure::DiskFull);
                }
                ItemOrigin::File(_) if part.role == Some(Role::Owner) => {
                    self.take_room(piece.length())?
                }
                ItemOrigin::File(_) => self.take_replica_room(&name, piece.length())?,
            }
            let fetched = self.fetch(&piece, verb).map_err(Failure::Source)?;
            let is_wanted_by_peers = part.role == Some(Role::Owner) && self.peers.count() > 1;
            if let Some(file) =
                item.file().filter(|_| is_wanted_by_peers && piece.length() == PIECE_BYTES)
            {
                let sum = checksum(&fetched);
                file.checksums.lock().expect("a panic aborts").insert(piece.bytes.clone(), sum);
            }
            Ok(self.inventory.write(&name, &staged.file, piece.bytes.start, &fetched)?)
        })?;
        Ok(staged)
    }

    /// Has the first supplier fetch a part, and send nothing.
    pub fn stage_at_supplier(&self, part: &Part) -> Option<()> {
        let (offset, length) = (part.bytes.start, part.length() as u32);
        let (item, body) = (part.item.id, &part.item.file()?.description);
        let question = Question { verb: Request::STAGE, item, offset, length, body, hops: 0 };
        self.peers.ask(part.suppliers[0], question, Reply::Exactly(&mut [])).map(drop)
    }

    /// The bytes, by way of this node's copy if it `keeps` them and can.
    pub fn get(&self, part: &Part, verb: Verb, keeps: bool) -> Result<Vec<u8>> {
        let is_staged = keeps || self.missing_bytes(part) < part.length();
        is_staged
            .then(|| self.get_staged(part, verb))
            .flatten()
            .map_or_else(|| self.fetch(part, verb), Ok)
    }

    pub fn get_staged(&self, part: &Part, verb: Verb) -> Option<Vec<u8>> {
        let staged = part.role.and_then(|_| self.stage(part, verb).ok())?;
        let mut out = vec![0; part.length() as usize];
        staged.file.read_exact_at(&mut out, part.bytes.start).ok().map(|()| out)
    }

    /// Keeps nothing.
    pub fn fetch(&self, part: &Part, verb: Verb) -> Result<Vec<u8>> {
        let from_source = || {
            let mut out = vec![0; part.length() as usize];
            self.read_source(part.item, part.bytes.start, &mut out).map(|()| out)
        };
        self.fetch_from_nodes(part, verb)
            .map_or_else(from_source, Ok)
            .cannot("read", &part.item.source)
    }

    /// From this node's whole copy, or from a supplier.
    pub fn fetch_from_nodes(&self, part: &Part, verb: Verb) -> Option<Vec<u8>> {
        let (item, offset, length) = (part.item, part.bytes.start, part.length() as usize);
        let is_whole = item.file().is_some_and(|file| file.is_whole.load(Relaxed));
        if !is_whole && !part.suppliers.iter().any(|&node| self.peers.is_usable(node)) {
            return None;
        }
        let mut out = vec![0; length + item.file().map_or(0, |_| size_of::<u64>())];
        let body = item.file().map_or(&[][..], |file| &file.description);
        let question =
            Question { body, ..Question::for_bytes(verb, item.id, offset, &out[..length]) };
        let is_local = is_whole && self.read_whole(item, offset, &mut out[..length]).is_ok();
        let ask = |node| {
            let is_answered = self.peers.ask(node, question, Reply::Exactly(&mut out)).is_some();
            let (contents, sum) = out.split_at(length);
            let is_damaged =
                is_answered && !sum.is_empty() && checksum(contents).to_le_bytes() != sum;
            is_damaged.then(|| self.peers.warn_of_damage());
            is_answered && !is_damaged
        };
        (is_local || part.suppliers.into_iter().any(ask)).then_some(())?;
        out.truncate(length);
        Some(out)
    }

    /// Counts bytes that this agent has read from a file of a dataset.
    pub fn count_fetched(&self, bytes: u64) {
        self.shared_bytes.fetch_add(bytes, Relaxed);
        self.fetched_bytes.fetch_add(bytes, Relaxed);
    }

    fn read_whole(&self, item: &Item, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let name = whole_name(&item.id);
        let open = || File::open(self.inventory.folder.path.join(&name));
        self.sources.get(&name, open)?.read_exact_at(out, offset)
    }

    fn read_source(&self, item: &Item, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let open = if self.peers.count() > 1 { open_divided } else { open_source };
        let source = || self.sources.get(&item.name, || open(&item.source));
        if let Some(file) = item.file() {
            return self.read_version(file, source, offset, out);
        }
        // A repack may have replaced the index since the run opened it.
        let mut indexes = self.catalog.indexes().iter().zip(&self.catalog.packs);
        match indexes.find(|(index, _)| index.id == item.id) {
            Some((_, pack)) => pack.index.handle.read_exact_at(out, offset)?,
            None => read_exactly(&*source()?, out, offset)?,
        }
        self.shared_bytes.fetch_add(out.len() as u64, Relaxed);
        Ok(())
    }

    fn read_version(
        &self,
        file: &SourceFile,
        open: impl FnOnce() -> io::Result<Arc<File>>,
        offset: u64,
        out: &mut [u8],
    ) -> io::Result<()> {
        let read = |real: Arc<File>| {
            read_exactly(&real, out, offset).ok()?;
            self.count_fetched(out.len() as u64);
            file.is_still(&real).then_some(())
        };
        let read = (!file.is_outdated.load(Relaxed)).then(|| open().ok()).flatten().and_then(read);
        file.is_outdated.fetch_or(read.is_none(), Relaxed);
        read.ok_or(io::ErrorKind::StaleNetworkFileHandle.into())
    }

    /// Checks a whole copy with `check`. A bad one is fetched once more, from the shared pack.
    pub fn verify(
        &self,
        item: &Item,
        check: impl Fn(&StagedFile) -> Result<()>,
    ) -> std::result::Result<(), Failure> {
        let staged = self.file(item)?;
        if !staged.trailer().is_verified() && check(&staged).is_err() {
            staged.forget_contents();
            let (bytes, role) = (0..item.length, Some(Role::Owner));
            self.stage(&Part { item, bytes, role, suppliers: [NOBODY; 2] }, 0)?;
            check(&staged).map_err(Failure::Source)?;
            match self.inventory.was_kept(&item.name) {
                true => {
                    self.events.warn("kept", "a kept partition was damaged, and is staged again.");
                }
                false => self.peers.warn_of_damage(),
            }
        }
        staged.trailer().set_verified(true);
        Ok(())
    }
}
