//! What agents and readers share about datasets: real folders, with or without a pack.
//!
//! The owner of a folder lists it and looks at its files, for the whole job. Each node keeps what it
//! has learnt in its `names`, which hold for as long as its `state` says. A file's contents come from
//! the pack if its record names an entry. Otherwise a small file belongs whole to the node that its
//! path hashes to, and a large one is named by its version, with stripes that belong to the nodes in
//! turn.

pub mod exclusions;
pub mod listing;
pub mod names;
pub mod spool;
pub mod state;
pub mod status;

use std::ops::RangeInclusive;

use stoker_format::layout::hex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128_with_seed};

use crate::frames::ItemId;

/// Holds this node's number, and then those of the nodes that have room.
pub const OWNERS_NAME: &str = "cache-owners";
/// A link to the file with the contents of the node's small files.
pub const CONTENTS_NAME: &str = "cache-contents";

/// Names a path in a dataset, as it is spelled.
pub type NameKey = [u32; 3];

/// Makes the keys of one dataset, from paths below its root.
#[derive(Clone, Copy)]
pub struct Keys {
    seed: u64,
    /// One node owns all of an environment's small files, so that it can pack them in their order.
    is_environment: bool,
}

impl Keys {
    pub fn new(root: &[u8], is_environment: bool) -> Self {
        Self { seed: xxh3_64(root), is_environment }
    }

    /// Tells the dataset from others.
    pub fn id(self) -> String {
        format!("{:016x}", self.seed)
    }

    /// For what `lstat` finds.
    #[inline]
    pub fn name(self, path: &[u8]) -> NameKey {
        self.of(0, path)
    }

    /// For what `open` finds, which follows a link.
    pub fn target(self, path: &[u8]) -> NameKey {
        let [low, high, position] = self.of(1, path);
        [low, high, if self.is_environment { self.seed as u32 } else { position }]
    }

    /// For what is known of a folder as a whole.
    pub fn folder(self, path: &[u8]) -> NameKey {
        self.of(2, path)
    }

    #[inline]
    fn of(self, kind: u64, path: &[u8]) -> NameKey {
        let hash = xxh3_128_with_seed(path, self.seed.wrapping_add(kind));
        [hash as u32, (hash >> 32) as u32, (hash >> 64) as u32]
    }
}

/// Each of a job's nodes owns one range of positions. So files that are stored in the order of their
/// positions lie together for their owners, however many nodes a later job has.
pub fn position(key: &NameKey) -> u32 {
    key[2]
}

/// Which of so many nodes owns a key.
pub fn first_turn(key: &NameKey, nodes: usize) -> usize {
    ((u64::from(position(key)) * nodes as u64) >> 32) as usize
}

/// The inverse of `first_turn`.
pub fn positions_of(turn: usize, nodes: usize) -> RangeInclusive<u32> {
    let start = |turn: usize| ((turn as u64) << 32).div_ceil(nodes as u64);
    start(turn) as u32..=(start(turn + 1) - 1) as u32
}

pub fn owner(owners: &[u32], key: &NameKey) -> Option<u32> {
    owners.get(first_turn(key, owners.len())).copied()
}

pub fn checksum(bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(bytes, 1)
}

/// The part of the absolute `path` below `root`, without a slash before it.
#[inline]
pub fn below<'a>(root: &[u8], path: &'a [u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(root)? {
        [] => Some(b""),
        [b'/', rest @ ..] => Some(rest),
        _ => None,
    }
}

/// A path below a root, as its folder and its last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let slash = path.iter().rposition(|&byte| byte == b'/');
    slash.map_or((b"", path), |at| (&path[..at], &path[at + 1..]))
}

/// The inverse of `split`.
pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    let slash: &[u8] = if folder.is_empty() || name.is_empty() { b"" } else { b"/" };
    [folder, slash, name].concat()
}

/// What a request for a large file's bytes carries.
pub fn describe(status: &status::Status, path: &[u8]) -> Vec<u8> {
    [bytemuck::bytes_of(status), path].concat()
}

pub fn extension(path: &[u8]) -> &[u8] {
    let name = split(path).1;
    name.iter().rposition(|&byte| byte == b'.').map_or(b"", |dot| &name[dot + 1..])
}

/// Code is no sample, however many files of it there are.
pub fn is_code(path: &[u8]) -> bool {
    const EXTENSIONS: &str = "py pyc pyi pth so sh jl R lua js h hpp cuh c cc cpp cu";
    EXTENSIONS.split(' ').any(|known| known.as_bytes() == extension(path))
}

/// The staged file with the stripes that this node owns.
pub fn owned_name(version: &ItemId) -> String {
    hex(version) + ".cached"
}

/// The staged file with what this node has read of others' stripes. It goes when room runs short.
pub fn replica_name(version: &ItemId) -> String {
    hex(version) + ".replica"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nodes_ranges_adjoin_and_hold_the_keys_that_they_own() {
        for nodes in [1, 2, 3, 7, 48, 4096] {
            let mut next = 0;
            for turn in 0..nodes {
                let (first, last) = positions_of(turn, nodes).into_inner();
                assert_eq!([first, last].map(|at| first_turn(&[0, 0, at], nodes)), [turn; 2]);
                assert_eq!(std::mem::replace(&mut next, u64::from(last) + 1), u64::from(first));
            }
            assert_eq!(next, 1 << 32);
        }
    }
}
