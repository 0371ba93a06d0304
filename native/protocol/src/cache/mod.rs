//! What agents and readers share about cached folders.
//!
//! A small file belongs whole to the node that its path hashes to, which keeps it in its `table`.
//! That node fetches it, unless a reader does so first-hand and sends it through the `spool`.
//! A large one is named by its version, and its stripes belong to the nodes in turn.

pub mod spool;
pub mod state;
pub mod status;
pub mod table;

use stoker_format::layout::hex;
use xxhash_rust::xxh3::xxh3_128;

use crate::frames::ItemId;

/// Holds this node's number, and then those of the nodes that have room.
pub const OWNERS_NAME: &str = "cache-owners";

/// Names an absolute path, as it is spelled.
pub fn key_of(path: &[u8]) -> ItemId {
    xxh3_128(path).to_be_bytes()
}

/// The owner of a path's key, or of the Nth `stripe` of a version.
pub fn owner(owners: &[u32], id: &ItemId, stripe: u64) -> Option<u32> {
    let first = (u128::from_be_bytes(*id) >> 96) as u64;
    Some(owners[(first + stripe).checked_rem(owners.len() as u64)? as usize])
}

/// The staged file with the stripes that this node owns, or with all once it has been mapped.
pub fn owned_name(version: &ItemId) -> String {
    hex(version) + ".cached"
}

/// The staged file with what this node has read of others' stripes. It goes when room runs short.
pub fn replica_name(version: &ItemId) -> String {
    hex(version) + ".replica"
}
