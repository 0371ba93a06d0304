//! Names, writes and opens one increment of an automatic pack.

use std::collections::HashMap;
use std::fmt;
use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use bytemuck::Zeroable;
use stoker_format::codec::{Codec, Encoder, Method};
use stoker_format::layout::{BLOCK_BYTES, Header, INDEX_NAME, MAX_PARTITION_BYTES, PAGE_BYTES};
use stoker_format::tree::{Extras, Tree};
use stoker_format::{Entry, EntryId, Partition, ROOT};
use stoker_protocol::datasets::split;
use stoker_protocol::datasets::status::Status;
use xxhash_rust::xxh3::xxh3_64;

use super::{DRAFT_PREFIX, PackFolder, create_private, is_trusted};
use crate::access::Audience;
use crate::error::{Context, Result};
use crate::pack::Pack;
use crate::pack::fingerprints::{self, Fingerprints};
use crate::pack::index_file::IndexFile;
use crate::pack::settings::Settings;
use crate::packing::output::Output;
use crate::packing::partitions::{Block, PartitionWriter};
use crate::packing::reuse::Reused;
use crate::source::{Data, Piece, block_offsets};

/// It is quick enough to run beside a job.
const METHOD: (Method, &str) = (Method::Zstd(1), "zstd:1");
/// After a file that did not shrink, so many are stored without a try.
const UNTRIED_FILES: u32 = 31;
/// A folder and three files, each rounded up to the file system's blocks, and an index's fixed part.
pub const OVERHEAD_BYTES: u64 = 20 << 10;

/// All that a node needs to know to tell whether an increment concerns it, so that a listing says it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct IncrementName {
    /// Where two increments have one path, the later counts.
    pub written_ns: u64,
    /// The least and the greatest `position` of its files.
    first: u32,
    last: u32,
    pub stored_bytes: u64,
}

/// What goes into an increment, in the order in which it is to be read.
pub struct IncrementFile {
    /// Below the dataset's root.
    pub path: Vec<u8>,
    pub position: u32,
    pub contents: IncrementContents,
}

pub enum IncrementContents {
    File(Status, Vec<u8>),
    /// A large program or library is kept as a link, whose target says which parts of it were used.
    Program(String),
}

/// The dataset that an increment belongs to.
pub struct IncrementSource<'a> {
    pub path: &'a [u8],
    pub is_environment: bool,
}

impl IncrementName {
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.split('-').map(|it| u64::from_str_radix(it, 16).ok());
        let [written_ns, first, last, stored_bytes] = numbers.collect::<Option<Vec<_>>>()?[..]
        else {
            return None;
        };
        let name = Self { written_ns, first: first as u32, last: last as u32, stored_bytes };
        (first <= last && name.to_string() == text).then_some(name)
    }

    /// How many of its positions are in `range`.
    pub fn overlap(&self, range: &RangeInclusive<u32>) -> u64 {
        let (first, last) = (self.first.max(*range.start()), self.last.min(*range.end()));
        (u64::from(last) + 1).saturating_sub(first.into())
    }

    pub fn width(&self) -> u64 {
        self.overlap(&(0..=u32::MAX))
    }
}

impl fmt::Display for IncrementName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { written_ns, first, last, stored_bytes } = self;
        write!(out, "{written_ns:016x}-{first:08x}-{last:08x}-{stored_bytes:x}")
    }
}

/// The most that a file of `size` bytes adds to an increment, if each of its folders is new too.
pub fn most_bytes(path: &[u8], size: u64) -> u64 {
    let entries = path.split(|&byte| byte == b'/').count() * (size_of::<Entry>() + 16);
    let padding = if size > BLOCK_BYTES { 3 * PAGE_BYTES } else { 0 };
    (entries + path.len()) as u64 + size + padding
}

impl PackFolder {
    /// `None` if it is damaged, or not the user's own. Its partitions are still to be judged.
    pub fn open(&self, name: &IncrementName) -> Option<(Pack, Fingerprints)> {
        let folder = self.path_of(name);
        let index = IndexFile::open(&folder).ok()?;
        index.handle.metadata().ok().filter(is_trusted)?;
        let pack = Pack::read_index(&folder, index).ok()?;
        let fingerprints = Fingerprints::load(&pack)?.into_trusted(is_trusted)?;
        Some((pack, fingerprints))
    }

    /// `None` if there were no files. `writer` tells the draft from those of other nodes and runs.
    pub fn add(
        &self,
        source: &IncrementSource,
        files: impl Iterator<Item = IncrementFile>,
        (writer, written_ns): (&str, u64),
    ) -> Result<Option<IncrementName>> {
        let draft = self.0.join(format!("{DRAFT_PREFIX}{writer}"));
        create_private(&draft)?;
        let publish = |name: Option<IncrementName>| match name {
            Some(name) => fs::rename(&draft, self.path_of(&name)).map(|()| Some(name)),
            None => fs::remove_dir_all(&draft).map(|()| None),
        };
        write(&draft, source, files, written_ns)
            .and_then(|name| publish(name).cannot("write in", &self.0))
            .inspect_err(|_| _ = fs::remove_dir_all(&draft))
    }
}

fn write(
    folder: &Path,
    source: &IncrementSource,
    files: impl Iterator<Item = IncrementFile>,
    written_ns: u64,
) -> Result<Option<IncrementName>> {
    let output = Output::claim(folder, None)?;
    output.admit(Audience::default())?;
    let mut writer = PartitionWriter::new(&output, MAX_PARTITION_BYTES);
    let mut encoder = Encoder::new(METHOD.0, &[]).cannot("write", folder)?;
    let (mut tree, mut folders) = (Tree::new(folder_entry()), HashMap::new());
    let (mut values, mut untried) = (HashMap::new(), 0u32);
    let (mut first, mut last) = (u32::MAX, 0);
    for (rank, IncrementFile { path, position, contents }) in (0..).zip(files) {
        (first, last) = (first.min(position), last.max(position));
        let (above, name) = split(&path);
        let parent = folder_id(&mut tree, &mut folders, above);
        let (status, bytes) = match contents {
            IncrementContents::File(status, bytes) => (status, bytes),
            IncrementContents::Program(used) => {
                let entry =
                    Entry { mode: Entry::SYMLINK | 0o777, mtime_ns: rank, ..Entry::zeroed() };
                tree.add(parent, name, entry, used.as_bytes());
                continue;
            }
        };
        let (mode, mtime_ns, size) = (status.mode as u16, status.modified_ns, status.size);
        let id = tree.add(parent, name, Entry { mode, mtime_ns, size, ..Entry::zeroed() }, b"");
        values.insert(id, status.fingerprint());
        let (is_tried, mut has_shrunk) = (untried == 0 || source.is_environment, false);
        for (offset, block) in block_offsets(size).zip(bytes.chunks(BLOCK_BYTES as usize)) {
            let codec = encoder.codec;
            let stored =
                if is_tried { encoder.encode(block).cannot("write", folder)? } else { block };
            let codec = if stored.len() < block.len() { codec } else { Codec::None };
            has_shrunk |= codec != Codec::None;
            // One class keeps the files in their order.
            let (class, data) = (Partition::band_of(0), Data::Loaded(Vec::new()));
            let piece =
                Piece { id, file_bytes: size, offset, class, is_usually_mapped: false, data };
            writer.add(&piece, &Block { stored, checksum: xxh3_64(stored), codec })?;
        }
        untried = if has_shrunk { 0 } else { untried.checked_sub(1).unwrap_or(UNTRIED_FILES) };
    }
    if first > last {
        return Ok(None);
    }
    let (partitions, partition_bytes) = writer.finish(&mut tree, &Reused::default())?;
    let settings = Settings::plain(METHOD.1, MAX_PARTITION_BYTES, source.is_environment);
    let (index, order) = tree.into_index_and_order(&Extras {
        partitions: &partitions,
        dictionary: &[],
        source: source.path,
        settings: &settings.to_json(),
    });
    let header: Header = bytemuck::pod_read_unaligned(&index[..size_of::<Header>()]);
    let value = |id| values.get(id).copied().unwrap_or(fingerprints::UNKNOWN);
    let values =
        fingerprints::encode(&header.pack_id, &Vec::from_iter(order.iter().map(value)), false);
    output.commit(&index, &partitions.iter().map(Partition::file_name).collect(), Some(&values))?;
    // An ordinary pack is whole without them, but an increment is of no use.
    fs::metadata(folder.join(fingerprints::FILE_NAME)).cannot("write", folder.join(INDEX_NAME))?;
    let stored_bytes = partition_bytes + (index.len() + values.len()) as u64 + 4 * PAGE_BYTES;
    Ok(Some(IncrementName { written_ns, first, last, stored_bytes }))
}

fn folder_entry() -> Entry {
    Entry { mode: Entry::DIRECTORY | 0o700, ..Entry::zeroed() }
}

fn folder_id(tree: &mut Tree, known: &mut HashMap<Vec<u8>, EntryId>, path: &[u8]) -> EntryId {
    if let Some(&id) = known.get(path).or(path.is_empty().then_some(&ROOT)) {
        return id;
    }
    let (above, name) = split(path);
    let parent = folder_id(tree, known, above);
    let id = tree.add(parent, name, folder_entry(), b"");
    known.insert(path.into(), id);
    id
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_increment_stays_within_what_was_reserved_and_reads_back() {
        for mut rng in (0..8).map(fastrand::Rng::with_seed) {
            let top = tempfile::tempdir().unwrap();
            let pack = PackFolder(top.path().into());
            let files = Vec::from_iter((0..rng.u32(1..30)).map(|number| {
                let (size, is_text) = (1 + rng.usize(..1 << 20) / rng.usize(1..200), rng.bool());
                let bytes = (0..size).map(|_| if is_text { 97u8 } else { rng.u8(..) });
                (format!("a{}/b{number}/c", number % 3).into_bytes(), Vec::from_iter(bytes))
            }));
            let given = files.iter().zip(5..).map(|((path, bytes), position)| {
                let status =
                    Status { size: bytes.len() as u64, mode: 0o100_644, ..Status::zeroed() };
                IncrementFile {
                    path: path.clone(),
                    position,
                    contents: IncrementContents::File(status, bytes.clone()),
                }
            });
            let source = IncrementSource { path: b"/data", is_environment: false };
            let name = pack.add(&source, given, ("writer", 7)).unwrap().unwrap();
            let reserved: u64 = files.iter().map(|it| most_bytes(&it.0, it.1.len() as u64)).sum();
            assert!(name.stored_bytes <= reserved + OVERHEAD_BYTES);
            assert_eq!((pack.list().increments, name.width()), (vec![name], files.len() as u64));
            let (opened, _) = pack.open(&name).unwrap();
            for (id, (path, bytes)) in opened.files_in_stored_order().into_iter().zip(&files) {
                let mut read = Vec::<u8>::new();
                let take = |block: &[u8]| {
                    read.extend(block);
                    Ok(())
                };
                opened.contents().stream(id, take).unwrap();
                assert!(opened.index.path(id) == *path && read == *bytes);
            }
        }
    }
}
