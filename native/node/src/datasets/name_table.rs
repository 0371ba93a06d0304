//! The agent's side of the node's `names`, which it alone writes.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::bytes_of;
use memmap2::MmapOptions;
use stoker_packer::error::{Context, Result};
use stoker_protocol::datasets::NameKey;
use stoker_protocol::datasets::names::{
    self, CELL_BYTES, Facts, FolderRecord, NameRecord, NameTable, record_bytes,
};
use stoker_protocol::datasets::state::CheckTime;
use stoker_protocol::tuning::{NAME_BYTES_PER_ENTRY, NAMES_BYTES, ROOM_FOR_NAMES_PART};

use crate::disk::staged_file::PIECE_BYTES;
use crate::objects::catalog::pieces;
use crate::objects::store::Store;

const FIRST_SLOT_CELLS: u64 = 64;
const LEAST_GROWTH_BYTES: u64 = 64 << 10;

pub struct NameWriter {
    pub table: NameTable,
    store: &'static Store,
    file: File,
    used: Mutex<UsedCells>,
}

struct UsedCells {
    cells: u64,
    allocated_bytes: u64,
    keys: usize,
}

/// What is known of one path, and since when.
#[derive(Clone, Copy)]
pub struct Knowledge<'a> {
    pub facts: Facts,
    pub link_target: &'a [u8],
    pub checked: CheckTime,
    /// The cell of its folder, and the version with which it holds, or 0.
    pub folder: (u64, u64),
    pub place: u64,
}

impl NameWriter {
    pub fn new(store: &'static Store) -> Result<Self> {
        let folder = &store.inventory.folder;
        let packed: u64 = store.catalog.packs.iter().map(|pack| pack.index.header.files).sum();
        let for_any = store.inventory.room.bytes / ROOM_FOR_NAMES_PART;
        let capacity =
            for_any.clamp(NAMES_BYTES.start, NAMES_BYTES.end) + packed * NAME_BYTES_PER_ENTRY;
        let file = folder.write(names::FILE_NAME, &[0; CELL_BYTES])?;
        // Under `ulimit -v`, less will have to do.
        let map = |shift: u32| MmapOptions::new().len((capacity >> shift) as usize).map_raw(&file);
        let mapping = map(0).or_else(|_| map(4)).cannot("write in", &folder.path)?;
        let mapping = Box::leak(Box::new(mapping));
        // SAFETY: the mapping is shared, and has been leaked.
        let table = unsafe { NameTable::new(mapping.as_ptr(), mapping.len()) };
        table.capacity().store(mapping.len() as u64, Release);
        Ok(Self {
            table,
            store,
            file,
            used: UsedCells { cells: 1, allocated_bytes: CELL_BYTES as u64, keys: 0 }.into(),
        })
    }

    /// The record's cell. What the table has already stays, if it is newer. `None` if it is full.
    pub fn keep(&self, new: Knowledge) -> Option<(u64, &'static NameRecord)> {
        let (mut used, table) = (self.used.lock().expect("a panic aborts"), self.table);
        let old = table.find(&new.facts.key).and_then(|cell| Some((cell, table.record_in(cell)?)));
        let is_newer = |old: &NameRecord| old.checked.load(Acquire) > new.checked.0;
        let same = old.filter(|(_, old)| old.facts.says_the_same(&new.facts));
        let (cell, record) = match same.or(old.filter(|(_, old)| is_newer(old))) {
            Some(known) => known,
            None => {
                let parts = [&record_bytes(&new.facts, new.folder.0)[..], new.link_target];
                let cell = self.append(&mut used, parts, old.is_none())?;
                (cell, table.record_in(cell)?)
            }
        };
        if record.facts.says_the_same(&new.facts) && new.place != 0 {
            record.place.store(new.place, Release);
        }
        if !is_newer(record) {
            record.folder_version.store(new.folder.1, Release);
            record.checked.store(new.checked.0, Release);
        }
        table.publish(&new.facts.key, cell).map(|()| (cell, record))
    }

    /// A new record, which is not fresh.
    pub fn add_folder(&self, key: &NameKey) -> Option<(u64, &'static FolderRecord)> {
        let mut used = self.used.lock().expect("a panic aborts");
        let cell = self.append(&mut used, [bytes_of(key), b""], true)?;
        self.table.publish(key, cell)?;
        Some((cell, self.table.folder_in(cell)?))
    }

    fn append(&self, used: &mut UsedCells, parts: [&[u8]; 2], is_new_key: bool) -> Option<u64> {
        let slots = self.table.slot_count();
        if is_new_key && 2 * (used.keys + 1) > slots {
            let count = FIRST_SLOT_CELLS.max((2 * slots * size_of::<u64>() / CELL_BYTES) as u64);
            self.table.move_slots(self.allocate(used, count)?, count)?;
        }
        let cell = self.allocate(used, 1 + parts[1].len().div_ceil(CELL_BYTES) as u64)?;
        used.keys += usize::from(is_new_key);
        self.table.write(cell, parts).map(|()| cell)
    }

    /// The disk's space is taken now, since a store to a hole on a full disk would end the process.
    fn allocate(&self, used: &mut UsedCells, count: u64) -> Option<u64> {
        let needed_bytes = (used.cells + count) * CELL_BYTES as u64;
        if needed_bytes > used.allocated_bytes {
            let step = needed_bytes.next_power_of_two().clamp(LEAST_GROWTH_BYTES, PIECE_BYTES);
            let (start, end) = (used.allocated_bytes, needed_bytes.next_multiple_of(step));
            // Whole pieces let the page cache use huge pages, which speeds up each reader's look-up.
            let grow = |piece: Range<u64>| {
                let mut zeros = vec![0; (piece.end - piece.start) as usize];
                // A write from pages that were never touched falls back to small ones.
                std::hint::black_box(&mut zeros[..]).fill(0);
                self.file.write_all_at(&zeros, piece.start)
            };
            let fits = end <= self.table.capacity().load(Acquire);
            if !fits || pieces(start..end, PIECE_BYTES).try_for_each(grow).is_err() {
                let text = "the node has no room for more names, so further files are read from \
                            the real folder. A larger local folder would hold them.";
                self.store.events.warn("names full", text);
                return None;
            }
            used.allocated_bytes = end;
        }
        used.cells += count;
        Some(used.cells - count)
    }
}
