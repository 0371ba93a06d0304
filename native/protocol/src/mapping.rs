//! Where the pages of a mapped file come from.

use serde::{Deserialize, Serialize};
use stoker_format::blocks::{Extent, extents};
use stoker_format::codec::Codec;
use stoker_format::layout::{BlockRow, hex};
use stoker_format::{Entry, Index};
use xxhash_rust::xxh3::xxh3_128;

use crate::frames::ItemId;

/// The agent's answer to `Call::Map`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MapSource {
    /// The node's copies of the partitions, in which the file is now whole and verified.
    Staged = 1,
    /// The node's file `whole_name`, which has the contents and nothing else.
    Whole,
    /// The shared pack's partitions, in which the file has been verified.
    Shared,
    /// The real file.
    Real,
    /// A copy in the caller's own memory.
    Private,
}

impl MapSource {
    /// The inverse of `as u8`.
    pub fn from_byte(byte: u8) -> Option<Self> {
        let all = [Self::Staged, Self::Whole, Self::Shared, Self::Real, Self::Private];
        all.into_iter().find(|&source| source as u8 == byte)
    }
}

/// Runs that need the same contents share this file.
pub fn whole_name(version: &ItemId) -> String {
    hex(version) + ".whole"
}

/// Names the contents of a packed file.
pub fn packed_version(file: &Entry) -> ItemId {
    let key = [file.checksum, file.size, file.stored_bytes, file.codec.into()];
    xxh3_128(bytemuck::bytes_of(&key)).to_be_bytes()
}

/// Whether the file lies in its partitions as whole pages, raw and padded with zeros.
pub fn is_mappable(index: &Index, file: &Entry) -> bool {
    let page = rustix::param::page_size();
    let padded = file.size.next_multiple_of(page as u64);
    let is_aligned = |Extent { bytes, .. }| (bytes.start | bytes.end) % page == 0;
    file.codec == Codec::None as u8
        && file.block_count() > 1
        && padded + file.block_count() * size_of::<BlockRow>() as u64 <= file.stored_bytes
        && extents(index, file, 0, padded).all(is_aligned)
}
