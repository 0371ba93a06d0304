//! The folder in which a node has real copies of a pack's programs and libraries, at their paths.

const SUFFIX: &str = ".tree";

/// It lies in the agent's folder.
pub fn tree_name(pack_id: &str) -> String {
    format!("{pack_id}{SUFFIX}")
}

pub fn is_tree_name(name: &[u8], pack_id: &str) -> bool {
    name.strip_suffix(SUFFIX.as_bytes()) == Some(pack_id.as_bytes())
}
