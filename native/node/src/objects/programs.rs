//! Makes packed programs and libraries real files in the node's tree, as readers ask for them.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{StatVfsMountFlags, statvfs};
use stoker_format::layout::BLOCK_BYTES;
use stoker_packer::error::show;
use stoker_protocol::tree::tree_name;

use super::catalog::pieces;
use super::debug_sections::{self, NO_BITS};
use super::packed_file::PackedFile;
use super::whole_file::{self, CopyDraft, Obstacle};

/// Returns once the file is ready at its path in the tree. `None` if it cannot be.
pub fn place(file: PackedFile) -> Option<()> {
    let folder = &file.store.inventory.folder.path;
    if statvfs(folder).ok()?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        let local = show(folder.parent()?);
        let text = format!("{local} is mounted noexec, so no program can be staged there.");
        file.store.events.warn("noexec", &text);
        return None;
    }
    // Hard links stay one file, since the loader tells libraries apart by their inodes.
    let name = format!("{}-{}.program", file.index.id(), file.entry.inode);
    whole_file::make(file.store, &name, |out| write(file, &out)).ok()?;
    link(&folder.join(name), &folder.join(tree_name(&file.index.id())), &file.path()).ok()
}

fn write(mut file: PackedFile, out: &CopyDraft) -> Result<(), Obstacle> {
    let (inventory, size) = (&file.store.inventory, file.entry.size);
    // A program cannot do without its files, so they may go past the room, but leave less of it.
    inventory.take_room(size.min(inventory.spare_bytes()));
    // The stored bytes are needed only once, unless they are to serve the next job.
    file.keeps_stored = file.store.keeps;
    let omitted = debug_sections::find(size, |bytes| file.read(bytes).ok());
    let is_needed = |block: &Range<u64>| !omitted.iter().any(|section| section.covers(block));
    whole_file::in_pieces(file.store, size, 0, |piece| {
        // A block at a time stays in the processor's cache from its decoding to its copy.
        let mut blocks = pieces(piece, BLOCK_BYTES).filter(is_needed);
        blocks.try_for_each(|block| out.write(block.start, &file.read(block)?))
    })?;
    // A debugger must not take the holes for contents.
    let marked = omitted.iter().try_for_each(|it| out.file.write_all_at(&NO_BITS, it.type_at));
    marked
        .and_then(|()| out.file.set_len(size))
        .and_then(|()| out.file.set_permissions(Permissions::from_mode(0o500)))
        .map_err(|_| Obstacle::NoRoom)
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
