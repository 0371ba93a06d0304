//! Where in the pack an archive's member goes.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::Archive;
use crate::error::as_path;

const ARCHIVE_SUFFIXES: &[&str] = &[
    ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst", ".tzst",
    ".tar.lz4", ".zip",
];

/// A member's path from the pack's root, without `.` or a leading `/`. `None` if it has a `..`.
pub fn place_in_pack(archive: &Archive, name: &[u8]) -> Option<PathBuf> {
    let mut path = archive.folder.clone().unwrap_or_default();
    for part in as_path(name).components() {
        match part {
            Component::RootDir | Component::CurDir => {}
            Component::Normal(part) if !part.as_bytes().contains(&0) => path.push(part),
            _ => return None,
        }
    }
    Some(path)
}

/// The folder that `--nested` makes of an archive. A hidden file is none: macOS adds `._x.tar`.
pub fn without_archive_suffix(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.as_bytes();
    ARCHIVE_SUFFIXES.iter().find_map(|suffix| {
        let (stem, end) = name.split_at(name.len().checked_sub(suffix.len())?);
        let is_archive = end.eq_ignore_ascii_case(suffix.as_bytes()) && !name.starts_with(b".");
        is_archive.then(|| path.with_file_name(as_path(stem)))
    })
}
