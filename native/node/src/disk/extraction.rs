//! Packs restored as real files, for programs that bypass libc.

use std::fs::{
    DirBuilder, Permissions, {self},
};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use indicatif::DecimalBytes;
use stoker_format::layout::PAGE_BYTES;
use stoker_packer::error::{Context, Result, fail, show};
use stoker_packer::pack::Pack;
use stoker_packer::unpack;

use super::free_space::Room;

/// The same on every node, so that one variable can name it.
pub fn folder(local: &Path, run_id: &str) -> PathBuf {
    local.join(format!("stoker-{run_id}"))
}

/// Puts the Nth pack in the subfolder N, and has `update` bring that up to date.
pub fn extract(
    packs: &[Pack],
    folder: &Path,
    room: &Room,
    update: impl Fn(usize, &Path) -> Result<()>,
) -> Result<()> {
    let entries = packs.iter().flat_map(|pack| pack.index.entries);
    let needed = entries.map(|entry| entry.size.next_multiple_of(PAGE_BYTES)).sum();
    if needed > room.bytes {
        let (needed, offered) = (DecimalBytes(needed), DecimalBytes(room.bytes));
        let remedy = "Free some space, or choose another local folder.";
        fail!("extracting needs {needed}, but {offered} is {}. {remedy}", room.rule);
    }
    match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            fail!("other nodes share {}. Extract to a node-local folder.", show(folder))
        }
        made => made.cannot("create", folder)?,
    }
    packs.iter().enumerate().try_for_each(|(number, pack)| {
        let root = folder.join(number.to_string());
        unpack::unpack(pack, &root)?;
        set_folder_modes(&root, 0o700).cannot("write", &root)?;
        update(number, &root)?;
        // What a program wrote here would be lost when the run ends.
        set_folder_modes(&root, 0o500).cannot("write", &root)
    })
}

pub fn files(packs: &[Pack], folder: &Path) -> Vec<PathBuf> {
    let of_pack = |(number, pack): (usize, &Pack)| -> Vec<_> {
        let root = folder.join(number.to_string());
        pack.index.files().map(|id| root.join(pack.entry_path(id))).collect()
    };
    packs.iter().enumerate().flat_map(of_pack).collect()
}

pub fn remove(folder: &Path) -> io::Result<()> {
    set_folder_modes(folder, 0o700).and(fs::remove_dir_all(folder))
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
