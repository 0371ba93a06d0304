//! Makes packed programs and libraries real files in the node's tree, as readers ask for them.

use std::collections::HashMap;
use std::fs::{
    File, Permissions, {self},
};
use std::io::{
    ErrorKind, {self},
};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::fs::{StatVfsMountFlags, statvfs};
use stoker_format::EntryId;
use stoker_format::layout::BLOCK_BYTES;
use stoker_packer::error::show;
use stoker_protocol::tree::tree_name;

use super::catalog::pieces;
use super::debug_sections::{
    NO_BITS, {self},
};
use super::packed_file::PackedFile;
use super::whole_file::{
    Obstacle, {self},
};

/// The first request for a file holds it, while the others wait.
type FileLock = Arc<Mutex<()>>;

#[derive(Default)]
pub struct Programs(Mutex<HashMap<(usize, EntryId), FileLock>>);

impl Programs {
    /// Returns once the file is ready at its path in the tree. `None` if it cannot be.
    pub fn place(&self, file: PackedFile) -> Option<()> {
        let folder = &file.store.inventory.folder.path;
        if statvfs(folder).ok()?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            let local = show(folder.parent()?);
            let text = format!("{local} is mounted noexec, so no program can be staged there.");
            file.store.events.warn("noexec", &text);
            return None;
        }
        let key = (file.pack, file.entry.inode);
        let lock = self.0.lock().expect("a panic aborts").entry(key).or_default().clone();
        let _turn = lock.lock().expect("a panic aborts");
        // Hard links stay one file, since the loader tells libraries apart by their inodes.
        let name = format!("{}-{}.program", file.index.id(), file.entry.inode);
        let (copy, share) = (folder.join(&name), &file.store.inventory.folder.node_share);
        if !copy.exists() && !share.lend(&name, &copy) {
            write(file, &name, folder)?;
            share.publish(&name, &copy);
        }
        let tree = folder.join(tree_name(&file.index.id()));
        link(&copy, &tree, &file.path()).ok()
    }
}

/// The file gets its name only when it is whole, and closed: Linux runs none that is being written.
fn write(mut file: PackedFile, name: &str, folder: &Path) -> Option<()> {
    let (inventory, draft_name) = (&file.store.inventory, format!("{name}.draft"));
    let draft = folder.join(&draft_name);
    // The stored bytes are needed only once, unless they are to serve the next job.
    file.keeps_stored = file.store.keeps;
    let omitted = debug_sections::find(file.entry.size, |bytes| file.read(bytes).ok());
    let is_needed = |block: &Range<u64>| !omitted.iter().any(|section| section.covers(block));
    let fill = |out: File| {
        whole_file::stage(file.store, file.entry.size, 0, |piece| {
            inventory.check_space(piece.end - piece.start).map_err(|_| Obstacle::NoRoom)?;
            // A block at a time stays in the processor's cache from its decoding to its copy.
            pieces(piece, BLOCK_BYTES).filter(is_needed).try_for_each(|block| {
                let decoded = file.read(block.clone())?;
                inventory
                    .write(&draft_name, &out, block.start, &decoded)
                    .map_err(|_| Obstacle::NoRoom)
            })
        })
        .ok()?;
        // A debugger must not take the holes for contents.
        omitted.iter().try_for_each(|it| out.write_all_at(&NO_BITS, it.type_at)).ok()?;
        out.set_len(file.entry.size).ok()?;
        out.set_permissions(Permissions::from_mode(0o500)).ok()
    };
    let written = File::create(&draft).ok().and_then(fill);
    let named = written.and_then(|()| fs::rename(&draft, folder.join(name)).ok());
    if named.is_none() {
        let _ = fs::remove_file(&draft);
    }
    // A program cannot do without its files, so they may go past the room, but leave less of it.
    inventory.take_room(file.entry.size.min(inventory.spare_bytes()));
    named
}

/// It never makes the agent's folder itself again, once that has been removed.
fn link(copy: &Path, tree: &Path, path: &Path) -> io::Result<()> {
    let unless_there = |made: io::Result<()>| match made {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made,
    };
    let mut place = tree.to_path_buf();
    for name in path {
        unless_there(fs::create_dir(&place))?;
        place.push(name);
    }
    unless_there(fs::hard_link(copy, place))
}
