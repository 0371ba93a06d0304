//! What a node knows of the paths in its datasets. The agent appends to one file, which readers map.
//!
//! The file is made of cells. The first says where a hash table lies, whose slots lead to records.
//! A record's facts never change: a file that has changed gets a new one, which takes over the slot.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable, bytes_of};
use rustix::fs::FileType;
use stoker_format::EntryId;

use super::state::{CheckTime, Horizon};
use super::status::Status;
use super::{NameKey, checksum};

pub const FILE_NAME: &str = "names";
pub const CELL_BYTES: usize = 128;
const SLOTS_IN_CELL: usize = CELL_BYTES / size_of::<u64>();
const NOT_PACKED: EntryId = EntryId::MAX;

/// What a look at one path found.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Facts {
    pub key: NameKey,
    entry: EntryId,
    /// A missing name has only an inode, which is its folder's.
    pub status: Status,
}

/// A record has one of these in place of a mode if its path is left to the kernel.
pub const MISSING: u32 = 0;
pub const CHANGED_SINCE_LAUNCH: u32 = 1;
pub const UNREADABLE: u32 = 2;

/// The target of a link fills the cells that follow.
#[repr(C)]
pub struct NameRecord {
    pub facts: Facts,
    pub checked: AtomicU64,
    /// Unless this is 0, the record also holds while its folder is known to have this version.
    pub folder_version: AtomicU64,
    /// Where the contents start: in their partition, with its number, or else in the node's file
    /// of contents. 0 if they are in neither.
    pub place: AtomicU64,
    /// The cell of its `FolderRecord`.
    pub folder: u64,
}

#[repr(C)]
pub struct FolderRecord {
    pub key: NameKey,
    /// Whether each of its names has a record at this version.
    pub is_complete: AtomicU32,
    pub checked: AtomicU64,
    pub version: AtomicU64,
    /// 0 if the folder has changed since the launch, so that only the kernel can list it.
    pub inode: AtomicU64,
}

/// A record on its way to another process. The target of a link, or a file's contents, follow it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Finding {
    pub facts: Facts,
    /// As `CheckTime::flipped` gives it.
    pub age: CheckTime,
    pub folder_version: u64,
    pub following_bytes: u64,
    /// Of all the above, and of what follows.
    seal: u64,
}

/// A mapping of the file, which may reach past its end, or stop short of it.
#[derive(Clone, Copy)]
pub struct NameTable(&'static [Cell128]);

#[repr(C, align(128))]
pub struct Cell128([AtomicU64; SLOTS_IN_CELL]);

const _: () = assert!(size_of::<NameRecord>() == CELL_BYTES);

impl Facts {
    pub fn new(key: NameKey, status: Status, entry: Option<EntryId>) -> Self {
        Self { key, status, entry: entry.unwrap_or(NOT_PACKED) }
    }

    /// `reason` is `MISSING`, `CHANGED_SINCE_LAUNCH` or `UNREADABLE`.
    pub fn without_status(key: NameKey, reason: u32, inode: u64) -> Self {
        Self::new(key, Status { mode: reason, inode, ..Status::zeroed() }, None)
    }

    /// The entry of the dataset's pack that is known to be the same as the file.
    #[inline]
    pub fn entry(&self) -> Option<EntryId> {
        Some(self.entry).filter(|&entry| entry != NOT_PACKED)
    }

    #[inline]
    pub fn has_status(&self) -> bool {
        self.status.mode > UNREADABLE
    }

    #[inline]
    pub fn is_link(&self) -> bool {
        self.status.kind() == FileType::Symlink
    }

    pub fn says_the_same(&self, other: &Self) -> bool {
        let summary = |it: &Self| (it.status.identity(), it.status.mode, it.entry);
        summary(self) == summary(other)
    }
}

impl NameRecord {
    /// Whether it is of a sample, or of a missing name.
    #[inline]
    pub fn follows_folder(&self) -> bool {
        self.folder_version.load(Relaxed) != 0
    }
}

impl FolderRecord {
    /// When it was last known to have `version`, if it has that.
    #[inline]
    pub fn checked_at(&self, version: u64) -> Option<CheckTime> {
        let checked = CheckTime(self.checked.load(Acquire));
        (self.version.load(Acquire) == version).then_some(checked)
    }

    pub fn is_fresh(&self, horizon: Horizon) -> bool {
        horizon.admits(CheckTime(self.checked.load(Acquire)))
    }
}

impl Finding {
    pub fn append(
        facts: Facts,
        age: CheckTime,
        folder_version: u64,
        rest: &[u8],
        to: &mut Vec<u8>,
    ) {
        to.extend_from_slice(bytes_of(&Self::sealed(facts, age, folder_version, rest)));
        to.extend_from_slice(rest);
    }

    /// `bytes` have room for a finding, and then hold what follows it.
    pub fn seal_in_place(facts: Facts, age: CheckTime, bytes: &mut [u8]) {
        let (head, rest) = bytes.split_at_mut(size_of::<Self>());
        head.copy_from_slice(bytes_of(&Self::sealed(facts, age, 0, rest)));
    }

    fn sealed(facts: Facts, age: CheckTime, folder_version: u64, rest: &[u8]) -> Self {
        let following_bytes = rest.len() as u64;
        let finding = Self { facts, age, folder_version, following_bytes, seal: 0 };
        Self { seal: finding.expected_seal(rest), ..finding }
    }

    /// Takes the first off `bytes`, with what follows it. `None` unless they came intact.
    pub fn take<'a>(bytes: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let finding: Self = bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<Self>())?);
        let rest = bytes.split_off(..usize::try_from(finding.following_bytes).ok()?)?;
        (finding.seal == finding.expected_seal(rest)).then_some((finding, rest))
    }

    fn expected_seal(&self, rest: &[u8]) -> u64 {
        checksum(&bytes_of(self)[..std::mem::offset_of!(Self, seal)]) ^ checksum(rest)
    }
}

impl NameTable {
    /// # Safety
    /// `start` is a shared mapping of `bytes` of the file, which is never removed.
    pub unsafe fn new(start: *const u8, bytes: usize) -> Self {
        // SAFETY: a mapping is aligned to a page, and any bytes are atomic integers.
        Self(unsafe { std::slice::from_raw_parts(start.cast(), bytes / CELL_BYTES) })
    }

    /// How many bytes of the file may ever be used.
    pub fn capacity(self) -> &'static AtomicU64 {
        &self.0[0].0[1]
    }

    /// The record of a `Keys::name` or a `Keys::target`, however old.
    #[inline]
    pub fn record(self, key: &NameKey) -> Option<&'static NameRecord> {
        self.record_in(self.find(key)?)
    }

    pub fn folder(self, key: &NameKey) -> Option<&'static FolderRecord> {
        self.folder_in(self.find(key)?)
    }

    #[inline]
    pub fn record_in(self, cell: u64) -> Option<&'static NameRecord> {
        // SAFETY: a record is a cell's worth of integers, and those that change are atomic.
        self.0.get(cell as usize).map(|cell| unsafe { &*std::ptr::from_ref(cell).cast() })
    }

    #[inline]
    pub fn folder_in(self, cell: u64) -> Option<&'static FolderRecord> {
        // SAFETY: as above.
        self.0.get(cell as usize).map(|cell| unsafe { &*std::ptr::from_ref(cell).cast() })
    }

    /// When `record` was last known to be right, if that is recent enough.
    #[inline]
    pub fn checked(self, record: &NameRecord, horizon: Horizon) -> Option<CheckTime> {
        let own = CheckTime(record.checked.load(Acquire));
        if horizon.admits(own) {
            return Some(own);
        }
        let version = Some(record.folder_version.load(Acquire)).filter(|&it| it != 0)?;
        let by_folder = self.folder_in(record.folder)?.checked_at(version)?;
        (horizon.is_tracked && horizon.admits(by_folder)).then_some(by_folder)
    }

    /// Empty unless `record` is of a link.
    pub fn link_target(self, record: &NameRecord) -> Option<&'static [u8]> {
        let length = if record.facts.is_link() { record.facts.status.size as usize } else { 0 };
        let first = (std::ptr::from_ref(record).addr() - self.0.as_ptr().addr()) / CELL_BYTES + 1;
        let cells = self.0.get(first..first + length.div_ceil(CELL_BYTES))?;
        // SAFETY: the cells hold that many bytes, which were written before the record had a slot.
        Some(unsafe { std::slice::from_raw_parts(cells.as_ptr().cast(), length) })
    }

    #[inline]
    pub fn find(self, key: &NameKey) -> Option<u64> {
        Some(self.slot_for(self.slots()?, key)?.1).filter(|&cell| cell != 0)
    }

    /// The slot that holds `key`, with its cell, or the free one that would, with 0.
    #[inline]
    fn slot_for<'a>(self, slots: &'a [AtomicU64], key: &NameKey) -> Option<(&'a AtomicU64, u64)> {
        // At most half of the slots are taken, so the search ends.
        (key[0] as usize..).find_map(|at| {
            let slot = &slots[at & (slots.len() - 1)];
            let word = slot.load(Acquire);
            let cell = word & u64::from(u32::MAX);
            let has_key = || {
                // A cell is two cache lines, which then come from memory together.
                self.record_in(cell).inspect(|it| _ = it.checked.load(Relaxed));
                self.folder_in(cell).is_some_and(|it| it.key == *key)
            };
            (word == 0 || (word >> 32) as u32 == key[0] && has_key()).then_some((slot, cell))
        })
    }

    #[inline]
    fn slots(self) -> Option<&'static [AtomicU64]> {
        let word = self.0.first()?.0[0].load(Acquire);
        self.slots_in((word >> 32) as usize, word as u32 as usize)
    }

    #[inline]
    fn slots_in(self, first: usize, count: usize) -> Option<&'static [AtomicU64]> {
        let cells = self.0.get(first..first + count).filter(|cells| !cells.is_empty())?;
        // SAFETY: a cell is nothing but that many words.
        Some(unsafe { std::slice::from_raw_parts(cells.as_ptr().cast(), count * SLOTS_IN_CELL) })
    }

    // Only the agent calls the rest, from one thread at a time.

    pub fn slot_count(self) -> usize {
        self.slots().map_or(0, <[_]>::len)
    }

    /// Moves the slots to `count` unused cells, which is a power of two.
    pub fn move_slots(self, first: u64, count: u64) -> Option<()> {
        let new = self.slots_in(first as usize, count as usize)?;
        let words = self.slots().into_iter().flatten().map(|slot| slot.load(Relaxed));
        for word in words.filter(|&word| word != 0) {
            let mut free = ((word >> 32) as usize..).map(|at| &new[at & (new.len() - 1)]);
            free.find(|slot| slot.load(Relaxed) == 0)?.store(word, Relaxed);
        }
        self.0[0].0[0].store(first << 32 | count, Release);
        Some(())
    }

    /// Writes `parts` from the unused `cell` on. The first starts with the key.
    pub fn write(self, cell: u64, parts: [&[u8]; 2]) -> Option<()> {
        let count = 1 + parts[1].len().div_ceil(CELL_BYTES);
        let start = self.0.get(cell as usize..cell as usize + count)?.as_ptr().cast::<u8>();
        for (at, part) in [0, CELL_BYTES].into_iter().zip(parts) {
            // SAFETY: the cells have room, and nobody reads them until they are published.
            unsafe { start.cast_mut().add(at).copy_from(part.as_ptr(), part.len()) };
        }
        Some(())
    }

    pub fn publish(self, key: &NameKey, cell: u64) -> Option<()> {
        self.slot_for(self.slots()?, key)?.0.store(u64::from(key[0]) << 32 | cell, Release);
        Some(())
    }
}

/// The first bytes of a new `NameRecord`.
pub fn record_bytes(facts: &Facts, folder: u64) -> [u8; CELL_BYTES] {
    let mut bytes = [0; CELL_BYTES];
    bytes[..size_of::<Facts>()].copy_from_slice(bytes_of(facts));
    bytes[std::mem::offset_of!(NameRecord, folder)..].copy_from_slice(bytes_of(&folder));
    bytes
}
