//! The folder in which a node has real copies of a pack's or a cached environment's programs and
//! libraries, at their paths.

use stoker_format::layout::hex;

use crate::frames::ItemId;

pub const TREE_SUFFIX: &str = ".tree";
pub const PROGRAM_SUFFIX: &str = ".program";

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
