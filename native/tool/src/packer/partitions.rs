//! Lays encoded blocks out in partitions, one series of partitions for each class.

use std::io::Write;
use std::os::fd::AsRawFd;

use bytemuck::cast_slice;
use stoker_format::codec::Codec;
use stoker_format::layout::*;
use stoker_format::tree::Tree;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::output::Output;
use crate::error::{Context, Result};
use crate::source::Piece;

/// Whole, aligned writes let the page cache use large pages, which readers map faster.
const WRITE_BYTES: usize = 2 << 20;

pub struct Block<'a> {
    pub stored: &'a [u8],
    pub checksum: u64,
    /// `Codec::None` if the block did not shrink.
    pub codec: Codec,
}

/// Where a file went. `partition` counts within its class.
struct Place {
    id: EntryId,
    class: u32,
    partition: u32,
    offset: u32,
    stored_bytes: u64,
    checksum: u64,
    codec: Codec,
}

pub struct Writer<'a> {
    series: [Series<'a>; Partition::CLASSES],
    places: Vec<Place>,
    /// Of the file being written.
    rows: Vec<BlockRow>,
}

impl<'a> Writer<'a> {
    pub fn new(output: &'a Output, partition_bytes: u64) -> Self {
        let capacity = (partition_bytes - partition_bytes % PAGE_BYTES) as usize;
        let series = std::array::from_fn(|_| Series { output, capacity, done: vec![], open: None });
        Self { series, places: Vec::new(), rows: Vec::new() }
    }

    /// A file's blocks must arrive in order, with no other file's between them.
    pub fn add(&mut self, piece: &Piece, block: &Block) -> Result<()> {
        let (class, is_large) = (piece.class(), piece.file_bytes > BLOCK_BYTES);
        let series = &mut self.series[class as usize];
        if piece.offset == 0 {
            if is_large && block.codec == Codec::None {
                series.pad_to_page()?;
            } else if !is_large && series.length() + block.stored.len() > series.capacity {
                series.close()?;
            }
            self.places.push(Place {
                id: piece.id,
                class,
                partition: series.done.len() as u32,
                offset: series.length() as u32,
                stored_bytes: 0,
                checksum: block.checksum,
                codec: Codec::None,
            });
        }
        let place = self.places.last_mut().expect("the first block made one");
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
                place.stored_bytes += series.pad_to_page()?;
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

    /// Numbers the partitions class by class, and records each file's place in `tree`.
    pub fn finish(self, tree: &mut Tree) -> Result<Vec<Partition>> {
        let (mut partitions, mut first_of_class, mut start) = (Vec::new(), Vec::new(), 0);
        for (class, mut series) in (0..).zip(self.series) {
            series.close()?;
            first_of_class.push(partitions.len() as u32);
            for (digest, length) in series.done {
                partitions.push(Partition { digest, start, length, class });
                start += u64::from(length);
            }
        }
        for place in self.places {
            let entry = &mut tree.entries[place.id as usize];
            entry.partition = first_of_class[place.class as usize] + place.partition;
            entry.offset = place.offset;
            entry.stored_bytes = place.stored_bytes;
            entry.checksum = place.checksum;
            entry.codec = place.codec as u8;
        }
        Ok(partitions)
    }
}

struct Series<'a> {
    output: &'a Output,
    capacity: usize,
    done: Vec<([u8; 16], u32)>,
    open: Option<Draft>,
}

struct Draft {
    file: NamedTempFile,
    digest: Xxh3,
    unwritten: Vec<u8>,
    length: usize,
}

impl Series<'_> {
    fn length(&self) -> usize {
        self.open.as_ref().map_or(0, |draft| draft.length)
    }

    fn pad_to_page(&mut self) -> Result<u64> {
        let missing = self.length().next_multiple_of(PAGE_BYTES as usize) - self.length();
        self.append(&[0; PAGE_BYTES as usize][..missing])
    }

    /// Continues in a new partition whenever one is full. Returns the length of `bytes`.
    fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let mut rest = bytes;
        while !rest.is_empty() {
            let draft = match &mut self.open {
                Some(draft) => draft,
                None => self.open.insert(Draft::new(self.output.draft()?)),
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
        self.output.publish(draft.file, &(hex(&digest) + PARTITION_SUFFIX))
    }
}

impl Draft {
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
