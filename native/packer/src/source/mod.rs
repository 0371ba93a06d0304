//! What can be packed. A source yields a tree, and its files' bytes as pieces.

pub mod archive;
pub mod environment;
pub mod folder;
mod links;
pub mod mapped_formats;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use stoker_format::layout::*;
use stoker_format::tree::Tree;

use crate::error::{Result, as_path, fail, show};
use crate::progress;

/// No test could make 200 million files.
const FILE_LIMIT: u64 = if cfg!(test) { 100 } else { MAX_FILES };

/// One block of one file.
#[derive(Clone)]
pub struct Piece {
    pub id: EntryId,
    pub file_bytes: u64,
    pub offset: u64,
    /// The class of partition that the file goes to.
    pub class: u32,
    /// Whether the file is of a format that programs map into memory.
    pub is_usually_mapped: bool,
    pub data: Data,
}

#[derive(Clone)]
pub enum Data {
    /// Left for a worker to read, so that slow opens overlap.
    OnDisk(Arc<folder::ListedFile>),
    /// An archive can only be read in order.
    Loaded(Vec<u8>),
}

impl Piece {
    pub fn length(&self) -> usize {
        (self.file_bytes - self.offset).min(BLOCK_BYTES) as usize
    }

    pub fn is_last(&self) -> bool {
        self.offset + BLOCK_BYTES >= self.file_bytes
    }
}

pub fn is_broadcast(path: &Path, broadcast: &[PathBuf]) -> bool {
    broadcast.iter().any(|folder| path.starts_with(folder))
}

pub fn class_of(file_bytes: u64, is_broadcast: bool) -> u32 {
    if is_broadcast { Partition::BROADCAST } else { Partition::band_of(file_bytes) }
}

/// Prints one notice for all `paths`, such as "followed 3 links out of the dataset: see a/b".
pub fn mention(verb: &str, detail: &str, noun: &str, paths: &[PathBuf]) {
    if let Some(first) = paths.first() {
        let (count, plural) = (paths.len(), if paths.len() > 1 { "s" } else { "" });
        progress::notice(&format!("{verb} {count} {noun}{plural} {detail}: see {}", show(first)));
    }
}

pub fn mention_special(paths: &[PathBuf]) {
    mention("skipped", "such as a socket, pipe or device", "special file", paths);
}

pub fn block_offsets(file_bytes: u64) -> impl Iterator<Item = u64> {
    (0..file_bytes).step_by(BLOCK_BYTES as usize)
}

/// Refuses what a pack cannot hold. `path` is relative to the root.
pub fn check_limits(tree: &Tree, path: &[u8], name: &[u8], entry: &Entry) -> Result<()> {
    let shown = || show(as_path(path));
    if path.len() > MAX_PATH_BYTES || name.len() > MAX_NAME_BYTES {
        let limits = format!("{MAX_PATH_BYTES} bytes for a path and {MAX_NAME_BYTES} for a name");
        fail!("{} is past the limit of {limits}. Shorten it.", shown());
    }
    if entry.kind() == Kind::File && entry.size > MAX_FILE_BYTES {
        fail!("{} is past the limit of 1 TiB for one file. Split it.", shown());
    }
    if tree.entries.len() as u64 > FILE_LIMIT {
        fail!("a pack holds at most {FILE_LIMIT} files and folders. Split the dataset.");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_refused_one_file_past_the_limit() {
        let top = tempfile::tempdir().unwrap();
        let add = |number: u64| std::fs::write(top.path().join(number.to_string()), "").unwrap();
        (0..FILE_LIMIT).for_each(add);
        assert!(folder::Folder::scan(top.path(), &Default::default(), None).is_ok());
        add(FILE_LIMIT);
        let refusal = folder::Folder::scan(top.path(), &Default::default(), None).err().unwrap();
        assert!(refusal.0.starts_with("a pack holds at most 100 files"));
    }
}
