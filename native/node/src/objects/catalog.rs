//! What a run stages, cut into segments, and where this node gets each of them.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use stoker_format::Partition;
use stoker_format::layout::{INDEX_NAME, MAX_FILE_BYTES, hex};
use stoker_packer::error::Result;
use stoker_packer::pack::index_file::IndexFile;
use stoker_protocol::frames::ItemId;
use stoker_protocol::routes::{NOBODY, Route, Routes};
use stoker_protocol::tuning::{
    FAN_OUT, LEAST_SEGMENT_BYTES, LUSTRE_REQUEST_BYTES, MOST_SEGMENTS, SEGMENTS_IN_ROOM,
    STRIPE_BYTES,
};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::placement::{
    Role, Unit, {self},
};
use super::source_file::SourceFile;
use crate::disk::local_folder::is_on_lustre;

/// A pack of which only the header and the list of partitions have been read.
pub struct Mounted {
    pub folder: PathBuf,
    pub index: IndexFile,
    pub partitions: Vec<Partition>,
}

/// Bytes that never change, and can be staged. Identical partitions are one item, in one pack or in several.
pub struct Item {
    pub id: ItemId,
    pub name: String,
    pub length: u64,
    pub source: PathBuf,
    pub origin: ItemOrigin,
    /// In the catalog, which has none for a file.
    pub segments: Range<usize>,
}

pub enum ItemOrigin {
    Index,
    /// It `is_on_demand` if it belongs to an environment, most of which no job uses.
    Partition {
        record: Partition,
        is_on_demand: bool,
        is_on_lustre: bool,
    },
    File(Box<SourceFile>),
}

pub struct Segment {
    pub item: usize,
    pub bytes: Range<u64>,
    /// `None` if this node does not hold it.
    pub role: Option<Role>,
    /// Where this node's agent gets it.
    pub suppliers: Route,
    /// Where this node's readers get it.
    pub route: Route,
}

pub struct Catalog {
    pub packs: Vec<Mounted>,
    /// The index of each pack, and then the partitions in the order in which they get room.
    pub items: Vec<Arc<Item>>,
    pub segments: Vec<Segment>,
    pub segment_bytes: u64,
    pub node: usize,
    /// How many nodes like the smallest would hold everything.
    pub nodes_needed: Option<usize>,
    numbers: HashMap<ItemId, usize>,
}

impl Item {
    pub fn partition(&self) -> Option<Partition> {
        if let ItemOrigin::Partition { record, .. } = self.origin { Some(record) } else { None }
    }

    pub fn file(&self) -> Option<&SourceFile> {
        if let ItemOrigin::File(file) = &self.origin { Some(file) } else { None }
    }

    pub fn is_on_demand(&self) -> bool {
        matches!(self.origin, ItemOrigin::Partition { is_on_demand: true, .. })
    }

    /// Every rank is likely to read an environment, a broadcast folder and the largest files.
    fn holds_samples(&self) -> bool {
        let classes = Partition::band_of(0)..Partition::band_of(MAX_FILE_BYTES);
        !self.is_on_demand() && self.partition().is_some_and(|it| classes.contains(&it.class))
    }
}

impl Mounted {
    pub fn open(folder: PathBuf) -> Result<Self> {
        let index = IndexFile::open(&folder)?;
        Ok(Self { partitions: index.partitions()?, folder, index })
    }

    pub fn id(&self) -> String {
        hex(&self.index.header.pack_id)
    }
}

/// The items of `packs`, as yet without segments.
pub fn items(packs: &[Mounted]) -> Vec<Item> {
    let index = |pack: &Mounted| {
        let header = &pack.index.header;
        // Packs of the same contents have one id, but may differ in their other sections.
        let id = xxh3_128_with_seed(&header.pack_id, header.checksum).to_be_bytes();
        let (name, source) = (hex(&id) + ".index-copy", pack.folder.join(INDEX_NAME));
        let length = header.index_bytes;
        Item { id, name, length, source, origin: ItemOrigin::Index, segments: 0..0 }
    };
    let (mut partitions, mut seen) = (Vec::new(), HashSet::new());
    for pack in packs {
        let (is_on_demand, is_on_lustre) =
            (pack.index.is_environment(), is_on_lustre(&pack.index.handle));
        for partition in pack.partitions.iter().filter(|partition| seen.insert(partition.digest)) {
            partitions.push(Item {
                id: partition.digest,
                name: partition.file_name(),
                length: partition.length.into(),
                source: pack.folder.join(partition.file_name()),
                origin: ItemOrigin::Partition { record: *partition, is_on_demand, is_on_lustre },
                segments: 0..0,
            });
        }
    }
    partitions.sort_by_key(|item| item.partition().map(|partition| partition.class));
    packs.iter().map(index).chain(partitions).collect()
}

pub fn stripe_bytes(total_bytes: u64, nodes: usize) -> u64 {
    (total_bytes / nodes.max(1) as u64).clamp(STRIPE_BYTES.start, STRIPE_BYTES.end)
}

pub fn total_bytes(items: &[impl Borrow<Item>]) -> u64 {
    items.iter().map(|item| item.borrow().length).sum()
}

impl Catalog {
    /// Every node holds the indexes, whatever its room.
    pub fn new(packs: Vec<Mounted>, rooms: &[u64], node: usize) -> Self {
        let mut items = items(&packs);
        let (indexes, partitions) = items.split_at(packs.len());
        let (index_bytes, total) = (total_bytes(indexes), total_bytes(partitions));
        let rooms: Vec<_> = rooms.iter().map(|room| room.saturating_sub(index_bytes)).collect();
        let least_room = rooms.iter().copied().filter(|&room| room > 0).min().unwrap_or(0);
        let stripe_bytes = stripe_bytes(total, rooms.len());
        let fine = (stripe_bytes / 4).min(least_room / SEGMENTS_IN_ROOM);
        let segment_bytes = fine.max(total / MOST_SEGMENTS).clamp(LEAST_SEGMENT_BYTES, 1 << 30);
        let segment_bytes = 1 << segment_bytes.ilog2();

        let (mut segments, mut units) = (Vec::new(), Vec::new());
        for (number, item) in items.iter_mut().enumerate() {
            let first = segments.len();
            for bytes in pieces(0..item.length, segment_bytes) {
                let length = bytes.end - bytes.start;
                units.extend(item.partition().map(|p| Unit {
                    length,
                    class: p.class,
                    item: number,
                }));
                let (suppliers, route) = ([NOBODY; 2], [NOBODY; 2]);
                segments.push(Segment { item: number, bytes, role: None, suppliers, route });
            }
            item.segments = first..segments.len();
        }
        let (first_unit, everyone) = (segments.len() - units.len(), Vec::from_iter(0..rooms.len()));
        for (turn, segment) in segments[..first_unit].iter_mut().enumerate() {
            segment.suppliers = placement::suppliers(&everyone, node, turn, FAN_OUT);
            segment.role =
                Some(if segment.suppliers[0] == NOBODY { Role::Owner } else { Role::Member });
        }
        let (placed, mut position) = (placement::place(&units, &rooms), 0);
        for (number, segment) in segments[first_unit..].iter_mut().enumerate() {
            let turn = (position / stripe_bytes) as usize;
            (segment.role, segment.suppliers, segment.route) =
                placed.view(node, number, turn, items[segment.item].holds_samples());
            position += units[number].length;
        }
        let numbers = items.iter().map(|item| item.id).zip(0..).collect();
        let nodes_needed = placement::nodes_needed(&units, least_room);
        let items = items.into_iter().map(Arc::new).collect();
        Self { packs, items, segments, segment_bytes, node, nodes_needed, numbers }
    }

    pub fn item(&self, id: &ItemId) -> Option<&Arc<Item>> {
        self.numbers.get(id).map(|&number| &self.items[number])
    }

    pub fn indexes(&self) -> &[Arc<Item>] {
        &self.items[..self.packs.len()]
    }

    pub fn partitions(&self) -> &[Arc<Item>] {
        &self.items[self.packs.len()..]
    }

    pub fn segments_of(&self, item: &Item) -> &[Segment] {
        &self.segments[item.segments.clone()]
    }

    /// The segments that `bytes` of `item` touch. The range may reach past the item's end.
    pub fn segments_at(&self, item: &Item, bytes: &Range<u64>) -> &[Segment] {
        let (start, end) = (bytes.start, bytes.end.min(item.length));
        if start >= end {
            return &[];
        }
        let (first, last) = (start / self.segment_bytes, (end - 1) / self.segment_bytes);
        &self.segments_of(item)[first as usize..=last as usize]
    }

    /// What to read from the shared pack for the sake of `bytes`. On Lustre that is whole requests, as
    /// far as the node is going to fetch the rest anyway.
    pub fn widened(&self, item: &Item, bytes: &Range<u64>) -> Range<u64> {
        let unit = match item.origin {
            ItemOrigin::Partition { is_on_demand: false, is_on_lustre: true, .. } => {
                LUSTRE_REQUEST_BYTES.start.min(self.segment_bytes)
            }
            _ => 1,
        };
        bytes.start / unit * unit..bytes.end.next_multiple_of(unit).min(item.length)
    }

    pub fn held<'a>(&'a self, item: &Item) -> impl Iterator<Item = &'a Segment> + use<'a> {
        self.segments_of(item).iter().filter(|segment| segment.role.is_some())
    }

    pub fn held_bytes(&self, item: &Item) -> u64 {
        self.held(item).map(Segment::length).sum()
    }

    /// The contents of the file that tells readers of `pack` whom to ask.
    pub fn routes(&self, pack: &Mounted) -> Vec<u8> {
        let first = |p: &Partition| self.items[self.numbers[&p.digest]].segments.start as u32;
        let routes = Routes {
            own_node: self.node as u32,
            segment_bytes: self.segment_bytes as u32,
            first_segments: &Vec::from_iter(pack.partitions.iter().map(first)),
            routes: &Vec::from_iter(self.segments.iter().map(|segment| segment.route)),
        };
        routes.to_bytes()
    }
}

impl Segment {
    pub fn length(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// The part of `bytes` that lies in this segment.
    pub fn overlap(&self, bytes: &Range<u64>) -> Range<u64> {
        bytes.start.max(self.bytes.start)..bytes.end.min(self.bytes.end)
    }
}

/// Cuts `bytes` at each multiple of `step`.
pub fn pieces(bytes: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    let from = move |start: u64| start..bytes.end.min((start + 1).next_multiple_of(step));
    std::iter::successors(Some(from(bytes.start)), move |last| Some(from(last.end)))
        .take_while(|piece| !piece.is_empty())
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const MIB: u64 = 1 << 20;

    fn widened(is_on_lustre: bool, is_on_demand: bool, segment_bytes: u64) -> [Range<u64>; 2] {
        let record = Partition::zeroed();
        let origin = ItemOrigin::Partition { record, is_on_demand, is_on_lustre };
        let (id, name, source, segments) = Default::default();
        let item = Item { id, name, length: 5 * MIB + 100, source, origin, segments };
        let catalog = Catalog { segment_bytes, ..Catalog::new(Vec::new(), &[0], 0) };
        [MIB + 10..MIB + 20, 5 * MIB..5 * MIB + 1].map(|it| catalog.widened(&item, &it))
    }

    #[test]
    fn a_read_on_lustre_grows_to_a_request_but_not_past_what_the_node_is_to_hold() {
        assert_eq!(widened(true, false, 64 * MIB), [MIB..2 * MIB, 5 * MIB..5 * MIB + 100]);
        assert_eq!(widened(true, false, MIB / 4)[0], MIB..MIB + MIB / 4);
        assert_eq!(widened(true, true, 64 * MIB)[0], MIB + 10..MIB + 20);
        assert_eq!(widened(false, false, 64 * MIB)[0], MIB + 10..MIB + 20);
    }
}
