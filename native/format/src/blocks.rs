//! Turns a file's stored bytes back into its contents, a block at a time.

use std::borrow::Cow;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::codec::{Codec, Decoder};
use crate::index::Index;
use crate::layout::*;

/// Where partitions are found.
pub trait Storage {
    /// A partition that is in memory and was verified as a whole. Its blocks are not checked.
    fn staged(&self, _partition: u32) -> Option<&[u8]> {
        None
    }

    /// Fills `out` from `offset` in a partition. The caller verifies the bytes.
    fn read(&self, partition: u32, offset: u64, out: &mut [u8]) -> Result<(), Unreadable>;
}

/// The bytes could not be had intact.
#[derive(Debug, PartialEq)]
pub struct Unreadable;

/// The part of a file's stored bytes that lies in one partition.
#[derive(Debug, PartialEq)]
pub struct Extent {
    pub partition: u32,
    pub bytes: Range<usize>,
}

/// Splits `length` stored bytes of `file`, from `offset`, at the ends of partitions.
pub fn extents<'a>(
    index: &Index<'a>,
    file: &Entry,
    offset: u64,
    length: u64,
) -> impl Iterator<Item = Extent> + use<'a> {
    let later = &index.partitions[file.partition as usize..];
    let start = later[0].start + u64::from(file.offset) + offset;
    let end = start + length;
    let ends_before =
        |partition: &Partition| partition.start + u64::from(partition.length) <= start;
    let skipped = if ends_before(&later[0]) { later.partition_point(ends_before) } else { 0 };
    let touched = later[skipped..].iter().take_while(move |partition| partition.start < end);
    touched.zip(file.partition + skipped as u32..).map(move |(within, partition)| {
        let last = (end - within.start).min(within.length.into());
        Extent { partition, bytes: start.saturating_sub(within.start) as usize..last as usize }
    })
}

pub struct Reader<'a, S> {
    pub index: &'a Index<'a>,
    pub decoder: &'a Decoder,
    pub storage: &'a S,
}

impl<'a, S: Storage> Reader<'a, S> {
    /// Decodes block `number` of `file` into `out`, which has [`Entry::block_bytes`].
    pub fn read_block(&self, file: &Entry, number: u64, out: &mut [u8]) -> Result<(), Unreadable> {
        let row = self.row(file, number)?;
        let length = row.length as usize;
        if length > out.len() || row.offset.saturating_add(length as u64) > file.stored_bytes {
            return Err(Unreadable);
        }
        let stored = match self.staged(file, row.offset, length) {
            Some(staged) => Cow::Borrowed(staged),
            None if length == out.len() => return self.read_verified(file, &row, out),
            None => {
                let mut stored = vec![0; length];
                self.read_verified(file, &row, &mut stored)?;
                Cow::Owned(stored)
            }
        };
        if length == out.len() {
            out.copy_from_slice(&stored);
            return Ok(());
        }
        let codec = Codec::from_id(file.codec).ok_or(Unreadable)?;
        self.decoder.decode(codec, &stored, out).then_some(()).ok_or(Unreadable)
    }

    /// Stored bytes of `file`, if they lie in one staged partition.
    fn staged(&self, file: &Entry, offset: u64, length: usize) -> Option<&'a [u8]> {
        let first = extents(self.index, file, offset, length as u64).next()?;
        self.storage.staged(first.partition)?.get(first.bytes).filter(|got| got.len() == length)
    }

    fn row(&self, file: &Entry, number: u64) -> Result<BlockRow, Unreadable> {
        let length = u32::try_from(file.stored_bytes).unwrap_or(u32::MAX);
        let mut row = BlockRow { offset: 0, checksum: file.checksum, length, seal: 0 };
        if file.block_count() == 1 {
            return Ok(row);
        }
        let from_end = (file.block_count() - number) * size_of::<BlockRow>() as u64;
        self.read_stored(file, file.stored_bytes - from_end, bytemuck::bytes_of_mut(&mut row))?;
        (row.seal == row.expected_seal(file.checksum, number)).then_some(row).ok_or(Unreadable)
    }

    fn read_verified(
        &self,
        file: &Entry,
        row: &BlockRow,
        out: &mut [u8],
    ) -> Result<(), Unreadable> {
        self.read_stored(file, row.offset, out)?;
        (xxh3_64(out) == row.checksum).then_some(()).ok_or(Unreadable)
    }

    fn read_stored(&self, file: &Entry, offset: u64, mut out: &mut [u8]) -> Result<(), Unreadable> {
        for Extent { partition, bytes } in extents(self.index, file, offset, out.len() as u64) {
            let piece = out.split_off_mut(..bytes.len()).ok_or(Unreadable)?;
            match self.storage.staged(partition) {
                Some(staged) => piece.copy_from_slice(&staged[bytes]),
                None => self.storage.read(partition, bytes.start as u64, piece)?,
            }
        }
        Ok(())
    }
}
