//! Gets a file ready for `mmap`, once for all of the node's processes.

use std::collections::HashMap;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use indicatif::DecimalBytes;
use stoker_format::blocks::{Extent, Reader, Storage, Unreadable, extents};
use stoker_format::codec::{Codec, Decoder};
use stoker_format::layout::BLOCK_BYTES;
use stoker_format::{Entry, EntryId, Index, Kind};
use stoker_staging::mapping::{MapSource, decoded_name, is_mappable};
use stoker_staging::protocol::{ItemId, Request};
use stoker_staging::routes::NOBODY;
use stoker_staging::trailer::COMING_FROM_SOURCE;

use super::catalog::{Item, Segment};
use super::indexes;
use super::store::Store;
use super::whole_file::{self, Obstacle};
use crate::error::{as_path, show};

/// Made by the first process that asks, while the others wait.
type Decision = Arc<OnceLock<MapSource>>;

pub struct Mappings {
    /// For each pack, opened on first use.
    packs: Vec<OnceLock<Option<(Index<'static>, Decoder)>>>,
    sources: Mutex<HashMap<(usize, EntryId), Decision>>,
    stages_partitions: bool,
}

struct MappedFile<'a> {
    store: &'a Store,
    index: &'a Index<'a>,
    decoder: &'a Decoder,
    entry: &'a Entry,
    /// For a file that can be mapped on the shared pack instead.
    longest_wait: Option<Duration>,
}

/// One attempt at the stored bytes of a `MappedFile`.
struct Sources<'a> {
    file: &'a MappedFile<'a>,
    only_shared: bool,
}

impl Mappings {
    pub fn new(packs: usize, stages_partitions: bool) -> Self {
        let (packs, sources) = ((0..packs).map(|_| OnceLock::new()).collect(), Mutex::default());
        Self { packs, sources, stages_partitions }
    }

    /// Returns when the file can be mapped. `None` if there is no such file.
    pub fn prepare(&self, store: &Store, pack_id: &ItemId, id: u64) -> Option<MapSource> {
        let pack = store.catalog.packs.iter().position(|it| it.index.header.pack_id == *pack_id)?;
        let open = || indexes::map(store, pack).map(|it| (it, Decoder::new(it.dictionary)));
        let (index, decoder) = self.packs[pack].get_or_init(open).as_ref()?;
        let entry = index.entries.get(id as usize).filter(|entry| entry.kind() == Kind::File)?;
        let known = self
            .sources
            .lock()
            .expect("a panic aborts")
            .entry((pack, entry.inode))
            .or_default()
            .clone();
        let file = MappedFile { store, index, decoder, entry, longest_wait: None };
        Some(*known.get_or_init(|| self.decide(file, as_path(&index.path(id as EntryId)))))
    }

    fn decide(&self, mut file: MappedFile, path: &Path) -> MapSource {
        let (store, entry) = (file.store, file.entry);
        let is_mappable = is_mappable(file.index, entry);
        file.longest_wait =
            (is_mappable && !file.is_weights(path)).then(|| whole_file::longest_wait(store));
        let is_held = |(_, segment, _): (_, &Segment, _)| segment.role.is_some();
        let staged = if is_mappable && file.stored_parts(0..entry.stored_bytes).all(is_held) {
            file.stage_in_place().map(|()| MapSource::Staged)
        } else if (self.stages_partitions || !is_mappable) && store.inventory.take_room(entry.size)
        {
            file.stage_decoded().map(|()| MapSource::Decoded)
        } else {
            Err(Obstacle::NoRoom)
        };
        staged.unwrap_or_else(|obstacle| {
            let (path, size) = (show(path), DecimalBytes(entry.size));
            let why = match obstacle {
                // The reader's own copy will fail, and say why.
                Obstacle::Damaged => return MapSource::Private,
                Obstacle::TooSlow => whole_file::NOT_YET,
                Obstacle::NoRoom if self.stages_partitions => "does not fit on this node",
                Obstacle::NoRoom if is_mappable => "is not staged. --local DIR would stage it",
                Obstacle::NoRoom => "does not fit in the temporary folder",
            };
            if is_mappable {
                store.demand.has_faults.store(true, Relaxed);
                let text = format!("mapping the shared pack, unverified: {path} ({size}) {why}.");
                store.events.warn("mapped shared", &text);
                return MapSource::Shared;
            }
            let how = if entry.codec == Codec::None as u8 { "" } else { " --codec none" };
            let text = format!(
                "{path} ({size}) {why}, so each mapping copies it. \
                 Repack it with `stoker pack --rebuild{how}`."
            );
            store.events.warn("mapped copy", &text);
            MapSource::Private
        })
    }
}

impl<'a> MappedFile<'a> {
    fn is_weights(&self, path: &Path) -> bool {
        whole_file::is_weights(path, || self.read(0..BLOCK_BYTES).ok()?.first_chunk().copied())
    }

    fn stage_in_place(&self) -> Result<(), Obstacle> {
        let padded = self.entry.size.next_multiple_of(rustix::param::page_size() as u64);
        self.for_each_piece(|piece| {
            let end = if piece.end == self.entry.size { padded } else { piece.end };
            let mut is_verified = true;
            for (item, segment, bytes) in self.stored_parts(piece.start..end) {
                self.store.stage(segment, &bytes, Request::READ).map_err(|_| Obstacle::NoRoom)?;
                is_verified &= self.store.file(item).is_ok_and(|it| it.trailer().is_verified());
            }
            if is_verified { Ok(()) } else { self.decode(piece, false).map(drop) }
        })
    }

    fn stage_decoded(&self) -> Result<(), Obstacle> {
        let (inventory, name) = (&self.store.inventory, decoded_name(self.entry));
        let staged =
            inventory.file(&name, self.entry.size, |_| {}).map_err(|_| Obstacle::NoRoom)?;
        self.for_each_piece(|piece| {
            staged.fill(&piece, COMING_FROM_SOURCE, |part| {
                inventory.check_space(part.end - part.start).map_err(|_| Obstacle::NoRoom)?;
                let decoded = self.read(part.clone())?;
                inventory
                    .write(&name, &staged.file, part.start, &decoded)
                    .map_err(|_| Obstacle::NoRoom)
            })
        })
    }

    fn for_each_piece(
        &self,
        stage: impl Fn(Range<u64>) -> Result<(), Obstacle> + Sync,
    ) -> Result<(), Obstacle> {
        whole_file::stage(self.store, self.entry.size, 0, self.longest_wait, stage)
    }

    fn read(&self, bytes: Range<u64>) -> Result<Vec<u8>, Obstacle> {
        self.decode(bytes.clone(), false).or_else(|_| self.decode(bytes, true))
    }

    /// The verified contents of `bytes`.
    fn decode(&self, bytes: Range<u64>, only_shared: bool) -> Result<Vec<u8>, Obstacle> {
        let storage = &Sources { file: self, only_shared };
        let reader = Reader { index: self.index, decoder: self.decoder, storage };
        let first = bytes.start / BLOCK_BYTES;
        let (start, end) = (first * BLOCK_BYTES, bytes.end.next_multiple_of(BLOCK_BYTES));
        let mut out = vec![0; (end.min(self.entry.size) - start) as usize];
        for (number, block) in (first..).zip(out.chunks_mut(BLOCK_BYTES as usize)) {
            reader.read_block(self.entry, number, block).map_err(|_| Obstacle::Damaged)?;
        }
        out.truncate((bytes.end - start) as usize);
        out.drain(..(bytes.start - start) as usize);
        Ok(out)
    }

    fn stored_parts(&self, stored: Range<u64>) -> impl Iterator<Item = Part<'a>> {
        let extents = extents(self.index, self.entry, stored.start, stored.end - stored.start);
        extents.flat_map(|Extent { partition, bytes }| {
            self.parts(partition, bytes.start as u64..bytes.end as u64)
        })
    }

    fn parts(&self, partition: u32, bytes: Range<u64>) -> impl Iterator<Item = Part<'a>> {
        let catalog = &self.store.catalog;
        let item = catalog.item(&self.index.partitions[partition as usize].digest);
        let touched = item.map(|item| catalog.segments_at(item, &bytes)).unwrap_or_default();
        touched.iter().filter_map(move |segment| Some((item?, segment, segment.overlap(&bytes))))
    }
}

/// Bytes of one segment.
type Part<'a> = (&'a Item, &'a Segment, Range<u64>);

impl Storage for Sources<'_> {
    fn read(&self, partition: u32, offset: u64, out: &mut [u8]) -> Result<(), Unreadable> {
        let store = self.file.store;
        for (item, segment, bytes) in self.file.parts(partition, offset..offset + out.len() as u64)
        {
            let out = &mut out[(bytes.start - offset) as usize..(bytes.end - offset) as usize];
            let is_staged = !self.only_shared
                && segment.role.is_some()
                && store.stage(segment, &bytes, Request::READ).is_ok()
                && store.file(item).is_ok_and(|it| it.file.read_exact_at(out, bytes.start).is_ok());
            if !is_staged {
                let from = if self.only_shared { [NOBODY; 2] } else { segment.suppliers };
                let fetched = store.fetch(from, item, &bytes, Request::READ);
                out.copy_from_slice(&fetched.map_err(|_| Unreadable)?);
            }
        }
        Ok(())
    }
}
