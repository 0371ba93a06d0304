//! Lays encoded blocks out in partitions, one series of partitions for each class.

use std::collections::HashMap;
use std::io::Write;
use std::os::fd::AsRawFd;

use bytemuck::cast_slice;
use stoker_format::codec::Codec;
use stoker_format::layout::*;
use stoker_format::tree::Tree;
use stoker_protocol::tuning::LUSTRE_REQUEST_BYTES;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::output::Output;
use super::reuse::Reused;
use crate::error::{Context, Result};
use crate::source::Piece;

/// Whole, aligned writes let the page cache use large pages, which readers map faster. On Lustre
/// each is one full request.
pub const WRITE_BYTES: usize = LUSTRE_REQUEST_BYTES.end as usize;

/// One encoded block of a file.
pub struct Block<'a> {
    pub stored: &'a [u8],
    pub checksum: u64,
    /// `Codec::None` if the block did not shrink.
    pub codec: Codec,
}

/// Where a file went. `partition` counts within its class.
struct StoredFile {
    id: EntryId,
    class: u32,
    partition: u32,
    offset: u32,
    stored_bytes: u64,
    checksum: u64,
    codec: Codec,
}

pub struct PartitionWriter<'a> {
    series: [Series<'a>; Partition::CLASSES],
    files: Vec<StoredFile>,
    /// Of the file being written.
    rows: Vec<BlockRow>,
}

impl<'a> PartitionWriter<'a> {
    pub fn new(output: &'a Output, partition_bytes: u64) -> Self {
        let series = std::array::from_fn(|class| {
            // Where a class can hold large files, its partitions must end on their page boundaries.
            let largest = Partition::BANDS.get(class.wrapping_sub(1)).unwrap_or(&MAX_FILE_BYTES);
            let page = mapping_alignment(*largest);
            let capacity = (partition_bytes - partition_bytes % page).max(page) as usize;
            Series { output, capacity, done: Vec::new(), open: None }
        });
        Self { series, files: Vec::new(), rows: Vec::new() }
    }

    /// Appends a block. A file's blocks must arrive in order, with no other file's between them.
    pub fn add(&mut self, piece: &Piece, block: &Block) -> Result<()> {
        let (class, is_large) = (piece.class, piece.file_bytes > BLOCK_BYTES);
        let series = &mut self.series[class as usize];
        if piece.offset == 0 {
            if is_large && block.codec == Codec::None {
                series.pad_to(mapping_alignment(piece.file_bytes))?;
            } else if !is_large && series.length() + block.stored.len() > series.capacity {
                series.close()?;
            }
            self.files.push(StoredFile {
                id: piece.id,
                class,
                partition: series.done.len() as u32,
                offset: series.length() as u32,
                stored_bytes: 0,
                checksum: block.checksum,
                codec: Codec::None,
            });
        }
        let place = self.files.last_mut().expect("the first block made one");
        if block.codec != Codec::None {
            place.codec = block.codec;
        }
        let (offset, length) = (place.stored_bytes, block.stored.len() as u32);
        place.stored_bytes += series.append(block.stored)?;
        if !is_large {
            return Ok(());
        }
        self.rows.push(BlockRow { offset, checksum: block.checksum, length, seal: 0 });
        if piece.is_last() {
            if place.codec == Codec::None {
                // A mapping of the file must end in zeros, not in the table.
                place.stored_bytes += series.pad_to(mapping_alignment(piece.file_bytes))?;
            }
            place.checksum = xxh3_64(cast_slice(&self.rows));
            for (number, row) in (0..).zip(&mut self.rows) {
                row.seal = row.expected_seal(place.checksum, number);
            }
            place.stored_bytes += series.append(cast_slice(&self.rows))?;
            self.rows.clear();
        }
        Ok(())
    }

    /// Lists the pack's partitions class by class, the reused ones before the new ones, and
    /// records each file's place in `tree`. Also returns the size of the new partitions.
    pub fn finish(self, tree: &mut Tree, reused: &Reused) -> Result<(Vec<Partition>, u64)> {
        let (mut partitions, mut first_of_class) = (Vec::new(), Vec::new());
        let (mut renumbered, mut new_files) = (HashMap::new(), HashMap::new());
        for (class, mut series) in (0..).zip(self.series) {
            series.close()?;
            for &(old, partition) in reused.partitions.iter().filter(|(_, p)| p.class == class) {
                renumbered.insert(old, partitions.len() as u32);
                partitions.push(partition);
            }
            first_of_class.push(partitions.len() as u32);
            for (digest, length) in series.done {
                partitions.push(Partition { digest, start: 0, length, class });
                new_files.insert(digest, u64::from(length));
            }
        }
        let mut start = 0;
        for partition in &mut partitions {
            partition.start = start;
            start += u64::from(partition.length);
        }
        for &(id, &Entry { partition, offset, stored_bytes, checksum, codec, .. }) in &reused.files
        {
            let (entry, partition) = (&mut tree.entries[id as usize], renumbered[&partition]);
            *entry = Entry { partition, offset, stored_bytes, checksum, codec, ..*entry };
        }
        for place in self.files {
            let entry = &mut tree.entries[place.id as usize];
            entry.partition = first_of_class[place.class as usize] + place.partition;
            entry.offset = place.offset;
            entry.stored_bytes = place.stored_bytes;
            entry.checksum = place.checksum;
            entry.codec = place.codec as u8;
        }
        Ok((partitions, new_files.values().sum()))
    }
}

/// The partitions of one class.
struct Series<'a> {
    output: &'a Output,
    capacity: usize,
    done: Vec<([u8; 16], u32)>,
    open: Option<OpenPartition>,
}

struct OpenPartition {
    file: NamedTempFile,
    digest: Xxh3,
    unwritten: Vec<u8>,
    length: usize,
}

impl Series<'_> {
    fn length(&self) -> usize {
        self.open.as_ref().map_or(0, |draft| draft.length)
    }

    fn pad_to(&mut self, alignment: u64) -> Result<u64> {
        static ZEROS: [u8; LARGE_PAGE_BYTES as usize] = [0; LARGE_PAGE_BYTES as usize];
        self.append(&ZEROS[..self.length().next_multiple_of(alignment as usize) - self.length()])
    }

    /// Continues in a new partition whenever one is full. Returns the length of `bytes`.
    fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let mut rest = bytes;
        while !rest.is_empty() {
            let draft = match &mut self.open {
                Some(draft) => draft,
                None => self.open.insert(OpenPartition::new(self.output.draft()?)),
            };
            let room = (self.capacity - draft.length).min(WRITE_BYTES - draft.unwritten.len());
            let (now, later) = rest.split_at(room.min(rest.len()));
            draft.unwritten.extend_from_slice(now);
            draft.length += now.len();
            rest = later;
            if draft.length == self.capacity {
                self.close()?;
            } else if draft.unwritten.len() == WRITE_BYTES {
                draft.flush().cannot("write", &self.output.folder)?;
            }
        }
        Ok(bytes.len() as u64)
    }

    fn close(&mut self) -> Result<()> {
        let Some(mut draft) = self.open.take() else { return Ok(()) };
        draft.flush().cannot("write", &self.output.folder)?;
        let digest = draft.digest.digest128().to_be_bytes();
        self.done.push((digest, draft.length as u32));
        self.output.finish_partition(draft.file, digest)
    }
}

impl OpenPartition {
    fn new(file: NamedTempFile) -> Self {
        Self { file, digest: Xxh3::new(), unwritten: Vec::new(), length: 0 }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.digest.update(&self.unwritten);
        self.file.as_file().write_all(&self.unwritten)?;
        self.unwritten.clear();
        // SAFETY: takes no pointer. It starts the write-back early, so the final sync is short.
        unsafe { libc::sync_file_range(self.file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        Ok(())
    }
}
