//! Packs restored as real files, for programs that bypass libc.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use stoker_format::layout::PAGE_BYTES;

use crate::error::{Context, Result, fail, show};
use crate::pack::Pack;
use crate::{progress, unpack};

/// Removes its folder when dropped.
pub struct Extraction {
    pub folder: PathBuf,
}

impl Extraction {
    pub fn bytes_needed(pack: &Pack) -> u64 {
        pack.index.entries.iter().map(|entry| entry.size.next_multiple_of(PAGE_BYTES)).sum()
    }

    pub fn create(folder: PathBuf) -> Result<Self> {
        match DirBuilder::new().mode(0o700).create(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                fail!("other nodes share {}. Extract to a node-local folder.", show(&folder))
            }
            made => made.cannot("create", &folder).map(|()| Self { folder }),
        }
    }

    /// With `list`, returns the paths of the files.
    pub fn fill(&self, packs: &[Pack], list: bool) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for (number, pack) in packs.iter().enumerate() {
            let root = self.folder.join(number.to_string());
            unpack::unpack(pack, &root)?;
            // What a program wrote here would be lost when the run ends.
            set_folder_modes(&root, 0o500).cannot("write", &root)?;
            files.extend(
                pack.index.files().filter(|_| list).map(|id| root.join(pack.entry_path(id))),
            );
        }
        Ok(files)
    }
}

impl Drop for Extraction {
    fn drop(&mut self) {
        let removed = set_folder_modes(&self.folder, 0o700).and(fs::remove_dir_all(&self.folder));
        if let Err(error) = removed.cannot("remove", &self.folder) {
            progress::notice(&error.0);
        }
    }
}

fn set_folder_modes(folder: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(mode))?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            set_folder_modes(&entry.path(), mode)?;
        }
    }
    Ok(())
}
