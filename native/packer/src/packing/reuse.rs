//! Finds the files that a repack can leave where they are, in the old pack's partitions.

use std::collections::HashSet;
use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rayon::prelude::*;
use stoker_format::codec::Codec;
use stoker_format::tree::Tree;
use stoker_format::{Entry, EntryId, Index, Kind, Partition};

use super::choice::CodecOption;
use crate::error::{Result, as_path};
use crate::pack::Pack;
use crate::pack::fingerprints::Fingerprints;
use crate::pack::settings::Settings;
use crate::source::folder::Folder;
use crate::source::{class_of, is_broadcast};
use crate::{compare, interrupt, progress};

/// What a new index takes over from the old one.
#[derive(Default)]
pub struct Reused {
    /// Files of the new tree, in order, each with its entry in the old index.
    pub files: Vec<(EntryId, &'static Entry)>,
    /// The partitions that hold them, in order, each with its old number.
    pub partitions: Vec<(u32, Partition)>,
    /// The old zstd dictionary, if any of the files needs it.
    pub dictionary: Option<&'static [u8]>,
}

impl Reused {
    fn of(index: &Index<'static>, files: Vec<(EntryId, &'static Entry)>) -> Self {
        let mut needed = vec![false; index.partitions.len()];
        files.iter().for_each(|(_, file)| needed[partitions_of(index, file)].fill(true));
        let numbered = (0..).zip(index.partitions.iter().copied());
        let needs_dictionary =
            files.iter().any(|(_, file)| file.codec == Codec::ZstdDictionary as u8);
        Self {
            files,
            partitions: numbered.filter(|&(number, _)| needed[number as usize]).collect(),
            dictionary: needs_dictionary.then_some(index.dictionary),
        }
    }

    pub fn contains(&self, id: EntryId) -> bool {
        self.files.binary_search_by_key(&id, |&(id, _)| id).is_ok()
    }

    /// Gives up the dictionary, and the files that need it.
    pub fn forget_dictionary(&mut self, old: &Index<'static>) {
        self.files.retain(|(_, file)| file.codec != Codec::ZstdDictionary as u8);
        *self = Self::of(old, std::mem::take(&mut self.files));
    }

    /// Gives up files that are to be written after all. Their partitions stay.
    pub fn forget(&mut self, is_written: impl Fn(EntryId) -> bool) {
        self.files.retain(|&(id, _)| !is_written(id));
    }
}

/// Why nothing of `old` can serve a pack with these settings, if that is so.
pub fn obstacle(old: &Pack, new: &Settings) -> Option<&'static str> {
    let codec = |settings: &Settings| CodecOption::parse(&settings.codec).ok();
    match Settings::of(&old.index) {
        None => Some("the old pack was made by another release"),
        Some(old) if codec(&old) != codec(new) => Some("the old pack had another --codec"),
        Some(old) if old.partition_bytes != new.partition_bytes => {
            Some("the old pack had another --partition-size")
        }
        Some(_) => None,
    }
}

/// A file is reused unread if its size, mtime and fingerprint are as before. If only its size
/// is, as after a copy or a `touch`, it is reused if its contents prove to be the same.
/// The `carried` entries are not from the folder, and stand for the old pack's files.
pub fn find(
    old: &Pack,
    fingerprints: Option<&Fingerprints>,
    folder: &Folder,
    tree: &Tree,
    broadcast: &[PathBuf],
    carried: &HashSet<EntryId>,
) -> Result<Reused> {
    let index = old.index;
    let checked_at = fingerprints.map_or(SystemTime::UNIX_EPOCH, |f| f.written_at);
    let intact: Vec<_> =
        index.partitions.par_iter().map(|p| is_intact(old, p, checked_at)).collect();
    let bar = progress::counter("comparing");
    let counterparts = compare::counterparts(tree, &index).into_par_iter().enumerate();
    let reusable = counterparts.map_init(
        || old.contents(),
        |contents, (id, old_id)| {
            let (id, old_id) = (id as EntryId, old_id?);
            let (file, packed) = (tree.entry(id), index.entry(old_id));
            let is_stored = |entry: &Entry| entry.kind() == Kind::File && entry.size > 0;
            if !is_stored(file) || !is_stored(packed) || file.inode != id {
                return None;
            }
            bar.inc(1);
            let path = tree.path(id);
            let class = class_of(file.size, is_broadcast(as_path(&path), broadcast));
            let is_fit = |number: usize| intact[number] && index.partitions[number].class == class;
            let is_usable = file.size == packed.size && partitions_of(&index, packed).all(is_fit);
            if carried.contains(&id) {
                return is_usable.then_some((id, packed));
            }
            let current = folder.fingerprints[id as usize];
            let is_untouched = file.mtime_ns == packed.mtime_ns
                && fingerprints.is_some_and(|known| known.matches(old_id, current));
            let is_equal = || {
                let source = folder.open(as_path(&path));
                let blocks = 0..packed.block_count();
                source.and_then(|source| contents.equals(old_id, blocks, &source)).unwrap_or(false)
            };
            (is_usable && (is_untouched || is_equal())).then_some((id, packed))
        },
    );
    let files: Vec<_> = reusable.flatten().collect();
    interrupt::check()?;
    Ok(Reused::of(&index, files))
}

/// The paths of the old pack's files that `tree` lacks, and of which its dictionary may hold pieces.
pub fn dropped_from_dictionary(old: &Pack, tree: &Tree) -> impl Iterator<Item = PathBuf> {
    let gone = compare::unmatched(&old.index, &compare::counterparts(tree, &old.index));
    let was_sampled = |&id: &EntryId| {
        let entry = old.index.entry(id);
        entry.kind() == Kind::File && (1..=Partition::BANDS[0]).contains(&entry.size)
    };
    gone.into_iter().filter(was_sampled).map(|id| old.entry_path(id))
}

fn partitions_of(index: &Index, file: &Entry) -> RangeInclusive<usize> {
    let first = file.partition as usize;
    let end = index.partitions[first].start + u64::from(file.offset) + file.stored_bytes;
    first..=index.partitions.partition_point(|partition| partition.start < end) - 1
}

/// Reads the partition only if something has happened to its file since the last pack.
fn is_intact(pack: &Pack, partition: &Partition, checked_at: SystemTime) -> bool {
    let Ok(status) = fs::metadata(pack.partition_path(partition)) else { return false };
    let ctime = Duration::new(status.ctime() as u64, status.ctime_nsec() as u32);
    let is_untouched =
        checked_at.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|at| ctime <= at);
    status.len() == u64::from(partition.length)
        && (is_untouched || pack.verify_partition(partition, |_| {}).is_ok())
}
