//! Gets a file ready for `mmap`, once for all of the node's processes.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use indicatif::DecimalBytes;
use stoker_format::EntryId;
use stoker_format::codec::Codec;
use stoker_format::layout::BLOCK_BYTES;
use stoker_packer::error::show;
use stoker_protocol::frames::Request;
use stoker_protocol::mapping::{MapSource, decoded_name, is_mappable};
use stoker_protocol::statistics::Switch;
use stoker_protocol::trailer::COMING_FROM_SOURCE;

use super::catalog::Segment;
use super::packed_file::{PackedFile, Part};
use super::whole_file::{
    Obstacle, {self},
};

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
        let missing_bytes = |(item, _, bytes): Part| {
            let staged = store.inventory.existing(&item.name, item.length);
            (bytes.end - bytes.start)
                .saturating_sub(staged.map_or(0, |it| it.present_bytes(&bytes)))
        };
        let missing_bytes = file.stored_parts(0..entry.stored_bytes).map(missing_bytes).sum();
        // Only a file that can be mapped on the shared pack instead may be given up. Earlier waits
        // do not count, since the fill would have fetched those files anyway.
        let is_awaited = !is_mappable
            || store.demand.is_hurried.load(Relaxed)
            || whole_file::is_worth_waiting_for(missing_bytes, 0, store.peers.count())
            || whole_file::is_weights(path, read_start);
        let is_held = |(_, segment, _): (_, &Segment, _)| segment.role.is_some();
        let is_in_place = is_mappable && file.stored_parts(0..entry.stored_bytes).all(is_held);
        let may_decode = self.stages_partitions || !is_mappable;
        let staged = if !is_awaited && (is_in_place || may_decode) {
            Err(Obstacle::TooLarge)
        } else if is_in_place {
            stage_in_place(file).map(|()| MapSource::Staged)
        } else if may_decode && store.inventory.take_room(entry.size) {
            stage_decoded(file).map(|()| MapSource::Decoded)
        } else {
            Err(Obstacle::NoRoom)
        };
        let staged = staged.inspect(|source| log::debug!("{} is mapped as {source:?}", show(path)));
        staged.unwrap_or_else(|obstacle| {
            let (path, size) = (show(path), DecimalBytes(entry.size));
            let why = match obstacle {
                // The reader's own copy will fail, and say why.
                Obstacle::Damaged => return MapSource::Private,
                Obstacle::TooLarge => whole_file::NOT_YET,
                Obstacle::NoRoom if self.stages_partitions => "does not fit on this node",
                Obstacle::NoRoom if is_mappable => "is not staged. --local DIR would stage it",
                Obstacle::NoRoom => "does not fit in the temporary folder",
            };
            if is_mappable {
                store.demand.expect_faults();
                store.events.switch(Switch::MappedShared, format_args!("{path} ({size}) {why}"));
                let text = format!("mapping the shared pack, unverified: {path} ({size}) {why}.");
                store.events.warn("mapped shared", &text);
                return MapSource::Shared;
            }
            let how = if entry.codec == Codec::None as u8 { "" } else { " --codec none" };
            let text = format!(
                "{path} ({size}) {why}, so each mapping copies it. \
                 Repack it with `stoker pack --rebuild{how}`."
            );
            store.events.switch(Switch::MappedCopy, format_args!("{path} ({size}) {why}"));
            store.events.warn("mapped copy", &text);
            MapSource::Private
        })
    }
}

fn stage_in_place(file: PackedFile) -> Result<(), Obstacle> {
    let padded = file.entry.size.next_multiple_of(rustix::param::page_size() as u64);
    whole_file::stage(file.store, file.entry.size, 0, |piece| {
        let end = if piece.end == file.entry.size { padded } else { piece.end };
        let mut is_verified = true;
        for (item, segment, bytes) in file.stored_parts(piece.start..end) {
            file.store.stage(segment, &bytes, Request::READ).map_err(|_| Obstacle::NoRoom)?;
            is_verified &= file.store.file(item).is_ok_and(|it| it.trailer().is_verified());
        }
        if is_verified { Ok(()) } else { file.decode(piece, false).map(drop) }
    })
}

fn stage_decoded(file: PackedFile) -> Result<(), Obstacle> {
    let (inventory, name) = (&file.store.inventory, decoded_name(file.entry));
    let staged = inventory.file(&name, file.entry.size, |_| {}).map_err(|_| Obstacle::NoRoom)?;
    whole_file::stage(file.store, file.entry.size, 0, |piece| {
        staged.fill(&piece, COMING_FROM_SOURCE, |part| {
            inventory.check_space(part.end - part.start).map_err(|_| Obstacle::NoRoom)?;
            let decoded = file.read(part.clone())?;
            inventory.write(&name, &staged.file, part.start, &decoded).map_err(|_| Obstacle::NoRoom)
        })
    })
}
