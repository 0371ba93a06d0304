//! An existing pack on disk.

pub mod fingerprints;
pub mod index_file;
pub mod settings;
mod waste;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{
    BufRead, BufReader, {self},
};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stoker_format::blocks::{Reader, Storage, Unreadable};
use stoker_format::codec::{Codec, Decoder};
use stoker_format::layout::BLOCK_BYTES;
use stoker_format::{EntryId, Index, Partition};
use xxhash_rust::xxh3::Xxh3;

use self::index_file::{IndexFile, refuse};
use self::settings::Settings;
use crate::error::{Context, Result, as_path, fail, show};
use crate::interrupt;

const REMEDY: &str = "Copy the pack again, or repack the dataset with --rebuild.";

pub struct Pack {
    pub folder: PathBuf,
    pub index: Index<'static>,
    pub decoder: Decoder,
    packed_at: i64,
}

impl Pack {
    /// Verifies the index, and that every partition is there with the right length.
    pub fn open(folder: &Path) -> Result<Self> {
        let pack = Self::open_index(folder)?;
        check_lengths(folder, pack.index.partitions)?;
        Ok(pack)
    }

    /// Verifies the index alone.
    pub fn open_index(folder: &Path) -> Result<Self> {
        Self::read_index(folder, IndexFile::open(folder)?)
    }

    pub fn read_index(folder: &Path, file: IndexFile) -> Result<Self> {
        // A command needs its index until it exits.
        let length = file.header.index_bytes as usize;
        let words = vec![0u64; length.div_ceil(8)].leak();
        let bytes = &mut bytemuck::cast_slice_mut(words)[..length];
        file.handle.read_exact_at(bytes, 0).cannot("read", &file.path)?;
        let index = Index::verified(bytes).map_err(|error| refuse(&file.path, error))?;
        let decoder = Decoder::new(index.dictionary);
        Ok(Self { folder: folder.into(), index, decoder, packed_at: file.packed_at })
    }

    pub fn partition_path(&self, partition: &Partition) -> PathBuf {
        self.folder.join(partition.file_name())
    }

    pub fn entry_path(&self, id: EntryId) -> PathBuf {
        as_path(&self.index.path(id)).into()
    }

    /// Lists the files in the order in which reading every file takes one pass over each partition.
    pub fn files_in_stored_order(&self) -> Vec<EntryId> {
        let mut files: Vec<_> = self.index.files().collect();
        files.sort_by_key(|&id| (self.index.entry(id).partition, self.index.entry(id).offset));
        files
    }

    /// Lists each partition file once, although identical partitions share one.
    pub fn distinct_partitions(&self) -> Vec<&Partition> {
        let by_name: BTreeMap<_, _> = self.index.partitions.iter().map(|p| (p.digest, p)).collect();
        by_name.into_values().collect()
    }

    /// The length of the index and the partitions together.
    pub fn stored_bytes(&self) -> u64 {
        let lengths = self.distinct_partitions().into_iter().map(|p| u64::from(p.length));
        self.index.header.index_bytes + lengths.sum::<u64>()
    }

    /// The fields that `stoker info` prints.
    pub fn describe(&self) -> Value {
        let mut codecs: BTreeMap<_, u64> = BTreeMap::new();
        for codec in self.index.files().filter_map(|id| Codec::from_id(self.index.entry(id).codec))
        {
            *codecs.entry(codec.name()).or_default() += 1;
        }
        let unused_bytes = waste::unused_bytes(self);
        json!({
            "id": self.index.id(),
            "format_version": self.index.header.version,
            "files": self.index.header.files,
            "bytes": self.index.header.bytes,
            "stored_bytes": self.stored_bytes(),
            "unused_bytes": unused_bytes,
            "rebuild_pays": waste::rebuild_pays(self, unused_bytes),
            "settings": Settings::of(&self.index),
            "index_bytes": self.index.header.index_bytes,
            "partitions": self.index.partitions.len(),
            "codecs": codecs,
            "source": self.index.source,
            "packed_at": self.packed_at,
        })
    }

    /// Reads a whole partition, and tells `progress` the length of each piece.
    pub fn verify_partition(&self, partition: &Partition, progress: impl Fn(u64)) -> Result<()> {
        let path = self.partition_path(partition);
        check_digest(&path, partition, file_digest(&path, progress).cannot("read", &path)?)
    }

    /// Makes a reader of the packed files. Each thread needs its own.
    pub fn contents(&self) -> PackReader<'_> {
        PackReader { pack: self, open: RefCell::default() }
    }
}

/// Refuses a pack in which a partition is missing or has the wrong length.
pub fn check_lengths(folder: &Path, partitions: &[Partition]) -> Result<()> {
    for partition in partitions {
        let path = folder.join(partition.file_name());
        let length = match std::fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                fail!("{} is missing. {REMEDY}", show(&path))
            }
            found => found.cannot("read", &path)?.len(),
        };
        if length != u64::from(partition.length) {
            let state = if length < partition.length.into() { "truncated" } else { "damaged" };
            let sizes = format!("{length} bytes instead of {}", partition.length);
            fail!("{} is {state}: it has {sizes}. {REMEDY}", show(&path));
        }
    }
    Ok(())
}

/// Reads a whole file, and tells `progress` the length of each piece.
pub fn file_digest(path: &Path, progress: impl Fn(u64)) -> io::Result<[u8; 16]> {
    let (mut file, mut digest) =
        (BufReader::with_capacity(2 << 20, File::open(path)?), Xxh3::new());
    while let piece @ [_, ..] = file.fill_buf()? {
        let length = piece.len();
        digest.update(piece);
        file.consume(length);
        progress(length as u64);
    }
    Ok(digest.digest128().to_be_bytes())
}

pub fn check_digest(path: &Path, partition: &Partition, digest: [u8; 16]) -> Result<()> {
    if digest != partition.digest {
        fail!("{} is damaged: its checksum is wrong. {REMEDY}", show(path));
    }
    Ok(())
}

/// Reads files from a pack, keeping the last partition open.
pub struct PackReader<'a> {
    pack: &'a Pack,
    open: RefCell<Option<(u32, File)>>,
}

impl PackReader<'_> {
    /// Passes each verified, decoded block of a file to `take`.
    pub fn stream(&self, id: EntryId, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let file = self.pack.index.entry(id);
        let mut buffer = Vec::new();
        (0..file.block_count()).try_for_each(|number| take(self.block(id, number, &mut buffer)?))
    }

    /// Whether `source`, which has the size of a packed file, has the same bytes in these blocks.
    pub fn equals(
        &self,
        id: EntryId,
        blocks: impl Iterator<Item = u64>,
        source: &File,
    ) -> Result<bool> {
        let (mut buffer, mut found) = (Vec::new(), Vec::new());
        for number in blocks {
            let packed = self.block(id, number, &mut buffer)?;
            found.resize(packed.len(), 0);
            let read = source.read_exact_at(&mut found, number * BLOCK_BYTES);
            read.or_else(|error| Err(error).cannot("read", self.pack.entry_path(id)))?;
            if found != packed {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn block<'b>(&self, id: EntryId, number: u64, buffer: &'b mut Vec<u8>) -> Result<&'b [u8]> {
        interrupt::check()?;
        let Pack { index, decoder, folder, .. } = self.pack;
        let (reader, file) = (Reader { index, decoder, storage: self }, index.entry(id));
        buffer.resize(file.block_bytes(number), 0);
        if reader.read_block(file, number, buffer).is_err() {
            let name = show(self.pack.entry_path(id));
            fail!("{} is damaged: {name} cannot be read intact. {REMEDY}", show(folder));
        }
        Ok(buffer)
    }
}

impl Storage for PackReader<'_> {
    fn read(
        &self,
        number: u32,
        offset: u64,
        out: &mut [u8],
    ) -> std::result::Result<(), Unreadable> {
        let mut open = self.open.borrow_mut();
        let file = match open.take() {
            Some((last, file)) if last == number => file,
            _ => File::open(self.pack.partition_path(&self.pack.index.partitions[number as usize]))
                .map_err(|_| Unreadable)?,
        };
        open.insert((number, file)).1.read_exact_at(out, offset).map_err(|_| Unreadable)
    }
}
