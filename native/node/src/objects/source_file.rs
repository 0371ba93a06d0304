//! One version of a large file in a dataset, as an item that is fetched like a partition.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use stoker_packer::error::as_path;
use stoker_protocol::datasets::owned_name;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::frames::ItemId;

use super::catalog::{Item, ItemOrigin, stripe_bytes};
use crate::disk::staged_file::PIECE_BYTES;

pub struct SourceFile {
    status: Status,
    /// What a request for its bytes carries: the status, and then the path.
    pub description: Vec<u8>,
    pub stripe_bytes: u64,
    /// Of this node's whole pieces, which every other node may ask for.
    pub checksums: Mutex<HashMap<Range<u64>, u64>>,
    /// The path has failed to give this version, so another fetch would only waste traffic and room.
    pub is_outdated: AtomicBool,
    /// The node has a whole copy.
    pub is_whole: AtomicBool,
}

impl SourceFile {
    /// Its stripes belong to so many `owners` in turn.
    pub fn item(version: ItemId, description: &[u8], owners: usize) -> Option<Item> {
        let (status, path) = description.split_at_checked(size_of::<Status>())?;
        let status: Status = bytemuck::pod_read_unaligned(status);
        let stripe_bytes = stripe_bytes(status.size, owners).next_multiple_of(PIECE_BYTES);
        let ((checksums, is_outdated, is_whole), description) =
            (Default::default(), description.into());
        let file = Self { status, description, stripe_bytes, checksums, is_outdated, is_whole };
        Some(Item {
            id: version,
            name: owned_name(&version),
            length: status.size,
            source: as_path(path).into(),
            origin: ItemOrigin::File(Box::new(file)),
            segments: 0..0,
        })
    }

    pub fn is_still(&self, real: &File) -> bool {
        self.status.still_describes(real.as_fd())
    }

    /// Whose turn it is to own the stripe at `offset`.
    pub fn turn(&self, item: &Item, offset: u64) -> usize {
        u128::from_be_bytes(item.id) as u32 as usize + (offset / self.stripe_bytes) as usize
    }
}

impl Item {
    pub fn source_bytes(&self) -> &[u8] {
        self.source.as_os_str().as_bytes()
    }
}
