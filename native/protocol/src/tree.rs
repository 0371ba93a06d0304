//! The folder in which a node has real copies of a pack's or a cached environment's programs and
//! libraries, at their paths.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use stoker_format::layout::hex;

use crate::frames::ItemId;

pub const TREE_SUFFIX: &str = ".tree";
pub const PROGRAM_SUFFIX: &str = ".program";

/// The parts of a large library that a node holds. A process loads the real file, and maps these over it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overlay {
    /// That of a sparse file in the agent's folder.
    pub name: String,
    /// What that file has, at the library's own offsets. Unless there are none, the first begins at 0.
    pub ranges: Vec<Range<u64>>,
    /// This node records which parts its processes use, for later runs.
    pub is_watched: bool,
}

impl Overlay {
    pub fn bytes(&self) -> u64 {
        self.ranges.iter().map(|it| it.end - it.start).sum()
    }
}

/// The node's copy of a cached file, to which the tree has hard links.
pub fn program_name(version: &ItemId) -> String {
    hex(version) + PROGRAM_SUFFIX
}

/// It lies in the agent's folder.
pub fn tree_name(id: &str) -> String {
    format!("{id}{TREE_SUFFIX}")
}

pub fn is_tree_name(name: &[u8], id: &str) -> bool {
    name.strip_suffix(TREE_SUFFIX.as_bytes()) == Some(id.as_bytes())
}
