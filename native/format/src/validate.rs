//! Everything that a reader assumes of an index. A checksum catches damage; the rest keeps a
//! forged index from crashing a reader or steering `unpack` out of its folder.

use xxhash_rust::xxh3::xxh3_64;

use crate::codec::Codec;
use crate::index::{Index, IndexError, records};
use crate::layout::*;

pub fn validate(index: &Index) -> Result<(), IndexError> {
    let require = |holds: bool, part| holds.then_some(()).ok_or(IndexError::Damaged(part));
    let mut end = size_of::<Header>() + size_of_val(index.sections);
    for section in index.sections {
        let contents: &[u8] = records(index.bytes, section.offset, section.length)?;
        require(xxh3_64(contents) == section.checksum, "checksum")?;
        let padding = index.bytes.get(end..section.offset as usize);
        require(padding.is_some_and(|bytes| bytes.iter().all(|&byte| byte == 0)), "padding")?;
        end = section.offset as usize + contents.len();
    }
    require(partitions_adjoin(index.partitions), "partitions")?;
    let count = index.entries.len();
    require(count <= EntryId::MAX as usize, "entries")?;
    require(index.lookup.iter().all(|&id| (id as usize) < count), "lookup table")?;
    require(index.entries.first().is_some_and(is_root), "root")?;
    require((0..).zip(index.entries).all(|(id, entry)| is_sound(index, id, entry)), "entries")?;
    require(index.entries.iter().all(|entry| children_are_sorted(index, entry)), "order")
}

fn partitions_adjoin(partitions: &[Partition]) -> bool {
    let next_start = |start: u64, partition: &Partition| {
        (partition.start == start && partition.length > 0)
            .then(|| start + u64::from(partition.length))
    };
    partitions.iter().try_fold(0, next_start).is_some()
}

fn is_root(entry: &Entry) -> bool {
    entry.kind() == Kind::Directory && entry.parent == ROOT
}

fn is_sound(index: &Index, id: EntryId, entry: &Entry) -> bool {
    let target_bytes = if entry.kind() == Kind::Symlink { entry.size } else { 0 };
    let text_end =
        entry.name_at.saturating_add(entry.name_bytes.into()).saturating_add(target_bytes);
    let is_placed = match entry.mode & Entry::TYPE_MASK {
        Entry::FILE => data_is_in_bounds(index, entry),
        Entry::DIRECTORY => {
            entry.offset > id
                && entry.size.saturating_add(entry.offset.into()) <= index.entries.len() as u64
        }
        Entry::SYMLINK => (1..=MAX_PATH_BYTES as u64).contains(&entry.size),
        _ => false,
    };
    is_placed
        && text_end <= index.names.len() as u64
        && entry.inode <= id
        && index.entry(entry.inode).kind() == entry.kind()
        && (id == ROOT || is_listed_by_parent(index, id, entry))
}

fn is_listed_by_parent(index: &Index, id: EntryId, entry: &Entry) -> bool {
    let name = index.name(entry);
    entry.parent < id
        && index.entry(entry.parent).kind() == Kind::Directory
        && index.children(index.entry(entry.parent)).contains(&id)
        && !matches!(name, b"" | b"." | b"..")
        && !name.iter().any(|byte| matches!(byte, b'/' | 0))
}

fn data_is_in_bounds(index: &Index, file: &Entry) -> bool {
    if file.size == 0 {
        return true;
    }
    let Some(first) = index.partitions.get(file.partition as usize) else { return false };
    let table_bytes = match file.block_count() {
        1 => 0,
        blocks => blocks * size_of::<BlockRow>() as u64,
    };
    let least_bytes = match Codec::from_id(file.codec) {
        Some(Codec::None) => file.size,
        Some(_) => 1,
        None => return false,
    };
    let end = (first.start + u64::from(file.offset)).saturating_add(file.stored_bytes);
    file.size <= MAX_FILE_BYTES
        && file.offset < first.length
        && file.stored_bytes >= least_bytes + table_bytes
        && end <= index.partition_bytes()
}

/// Which also means that no name occurs twice.
fn children_are_sorted(index: &Index, entry: &Entry) -> bool {
    entry.kind() != Kind::Directory
        || index.children(entry).map(|id| index.name(index.entry(id))).is_sorted_by(|a, b| a < b)
}
