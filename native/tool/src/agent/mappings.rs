//! Gets a file ready for `mmap`, once for all of the node's processes.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use indicatif::DecimalBytes;
use stoker_format::EntryId;
use stoker_format::codec::Codec;
use stoker_format::layout::BLOCK_BYTES;
use stoker_staging::mapping::{MapSource, decoded_name, is_mappable};
use stoker_staging::protocol::Request;
use stoker_staging::trailer::COMING_FROM_SOURCE;

use super::catalog::Segment;
use super::packed_file::PackedFile;
use super::whole_file::{self, Obstacle};
use crate::error::show;

/// Made by the first process that asks, while the others wait.
type Decision = Arc<OnceLock<MapSource>>;

pub struct Mappings {
    sources: Mutex<HashMap<(usize, EntryId), Decision>>,
    stages_partitions: bool,
}

impl Mappings {
    pub fn new(stages_partitions: bool) -> Self {
        Self { sources: Mutex::default(), stages_partitions }
    }

    /// Returns when the file can be mapped.
    pub fn prepare(&self, file: PackedFile) -> MapSource {
        let key = (file.pack, file.entry.inode);
        let known = self.sources.lock().expect("a panic aborts").entry(key).or_default().clone();
        *known.get_or_init(|| self.decide(file, &file.path()))
    }

    fn decide(&self, file: PackedFile, path: &Path) -> MapSource {
        let (store, entry) = (file.store, file.entry);
        let is_mappable = is_mappable(file.index, entry);
        let read_start = || file.read(0..BLOCK_BYTES).ok()?.first_chunk().copied();
        // Only a file that can be mapped on the shared pack instead may be given up.
        let longest_wait = (is_mappable && !whole_file::is_weights(path, read_start))
            .then(|| whole_file::longest_wait(store));
        let is_held = |(_, segment, _): (_, &Segment, _)| segment.role.is_some();
        let staged = if is_mappable && file.stored_parts(0..entry.stored_bytes).all(is_held) {
            stage_in_place(file, longest_wait).map(|()| MapSource::Staged)
        } else if (self.stages_partitions || !is_mappable) && store.inventory.take_room(entry.size)
        {
            stage_decoded(file, longest_wait).map(|()| MapSource::Decoded)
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

fn stage_in_place(file: PackedFile, longest_wait: Option<Duration>) -> Result<(), Obstacle> {
    let padded = file.entry.size.next_multiple_of(rustix::param::page_size() as u64);
    whole_file::stage(file.store, file.entry.size, 0, longest_wait, |piece| {
        let end = if piece.end == file.entry.size { padded } else { piece.end };
        let mut is_verified = true;
        for (item, segment, bytes) in file.stored_parts(piece.start..end) {
            file.store.stage(segment, &bytes, Request::READ).map_err(|_| Obstacle::NoRoom)?;
            is_verified &= file.store.file(item).is_ok_and(|it| it.trailer().is_verified());
        }
        if is_verified { Ok(()) } else { file.decode(piece, false).map(drop) }
    })
}

fn stage_decoded(file: PackedFile, longest_wait: Option<Duration>) -> Result<(), Obstacle> {
    let (inventory, name) = (&file.store.inventory, decoded_name(file.entry));
    let staged = inventory.file(&name, file.entry.size, |_| {}).map_err(|_| Obstacle::NoRoom)?;
    whole_file::stage(file.store, file.entry.size, 0, longest_wait, |piece| {
        staged.fill(&piece, COMING_FROM_SOURCE, |part| {
            inventory.check_space(part.end - part.start).map_err(|_| Obstacle::NoRoom)?;
            let decoded = file.read(part.clone())?;
            inventory.write(&name, &staged.file, part.start, &decoded).map_err(|_| Obstacle::NoRoom)
        })
    })
}
