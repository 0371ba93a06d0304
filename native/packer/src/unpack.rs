//! Restores a pack as real files.

use std::fs::{
    File, Permissions, {self},
};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{
    AtFlags, Mode, OFlags, Timespec, Timestamps, {self as at},
};
use stoker_format::layout::INDEX_NAME;
use stoker_format::{Entry, EntryId, Kind, ROOT};

use crate::access::{
    Audience, Survey, {self},
};
use crate::error::{Context, Result, as_path, fail, show};
use crate::pack::Pack;
use crate::progress;

/// Builds the tree under another name and then moves it, so that `folder` is whole or empty.
/// `folder` admits nobody who may not read the pack.
pub fn unpack(pack: &Pack, folder: &Path) -> Result<()> {
    let folder = &std::path::absolute(folder).cannot("create", folder)?;
    let exists = folder.exists();
    if exists && fs::read_dir(folder).cannot("use", folder)?.next().is_some() {
        fail!("{} is not empty. Unpack into a new or an empty folder.", show(folder));
    }
    // An existing folder may be a mount point or someone's working directory: it must stay.
    let parent = if exists { folder } else { folder.parent().unwrap_or(folder) };
    fs::create_dir_all(parent).cannot("create", parent)?;
    let survey = Survey::new(if exists { folder.parent().unwrap_or(folder) } else { parent })?;
    survey.add_path(&pack.folder.join(INDEX_NAME));
    let readers = survey.readers();
    if exists && access::narrow(folder, &readers).is_err() {
        fail!(
            "{} is open to users who may not read the pack. Unpack into a new folder.",
            show(folder)
        );
    }
    let mut builder = tempfile::Builder::new();
    builder.prefix(".stoker-unpack-").permissions(Permissions::from_mode(0o700));
    let draft = builder.tempdir_in(parent);
    let draft = draft.map_err(|error| error.kind()).cannot("write in", parent)?;
    pass_on_group(draft.path(), &readers);
    Destination::new(pack, draft.path(), folder)?.fill()?;
    if exists {
        for child in pack.index.children(pack.index.entry(ROOT)) {
            let name = pack.entry_path(child);
            fs::rename(draft.path().join(&name), folder.join(&name)).cannot("write", folder)?;
        }
    } else {
        fs::rename(draft.path(), folder).cannot("create", folder)?;
    }
    drop(draft);
    let target = Destination::new(pack, folder, folder)?;
    target.finish_directories()?;
    if exists { Ok(()) } else { target.finish_root(&readers).cannot("write", folder) }
}

/// Makes all that is created in `folder` belong to the group that may read the pack, if there is one.
fn pass_on_group(folder: &Path, readers: &Audience) {
    if readers.admitted_groups().any(|group| chown(folder, None, Some(group)).is_ok()) {
        _ = fs::set_permissions(folder, Permissions::from_mode(0o2700));
    }
}

/// Entries are reached from a descriptor, since a folder's path plus theirs may be too long.
struct Destination<'a> {
    pack: &'a Pack,
    root: File,
    shown: &'a Path,
}

impl<'a> Destination<'a> {
    fn new(pack: &'a Pack, folder: &Path, shown: &'a Path) -> Result<Self> {
        Ok(Self { pack, root: File::open(folder).cannot("use", shown)?, shown })
    }

    fn entries(&self) -> impl DoubleEndedIterator<Item = (EntryId, &Entry)> {
        (1..self.pack.index.entries.len() as EntryId).map(|id| (id, self.pack.index.entry(id)))
    }

    fn fill(&self) -> Result<()> {
        let (index, root) = (&self.pack.index, &self.root);
        for (id, _) in self.entries().filter(|(_, entry)| entry.kind() == Kind::Directory) {
            self.write(id, |path| at::mkdirat(root, path, Mode::RWXU))?;
        }
        let bar = progress::bytes_bar("unpacking", index.header.bytes);
        let files = self.pack.files_in_stored_order().into_par_iter();
        files.filter(|&id| index.entry(id).inode == id).try_for_each_init(
            || self.pack.contents(),
            |contents, id| {
                let (entry, shown) = (index.entry(id), self.shown.join(self.pack.entry_path(id)));
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let created = self.write(id, |path| at::openat(root, path, flags, Mode::RUSR))?;
                let mut file = File::from(created);
                contents.stream(id, |block| file.write_all(block).cannot("write", &shown))?;
                bar.inc(entry.size);
                restore_metadata(&file, entry).cannot("write", &shown)
            },
        )?;
        for (id, entry) in self.entries() {
            if entry.kind() == Kind::Symlink {
                self.write(id, |path| {
                    at::symlinkat(as_path(index.link_target(entry)), root, path)?;
                    at::utimensat(root, path, &times(entry), AtFlags::SYMLINK_NOFOLLOW)
                })?;
            } else if entry.kind() == Kind::File && entry.inode != id {
                let original = self.pack.entry_path(entry.inode);
                self.write(id, |path| at::linkat(root, &original, root, path, AtFlags::empty()))?;
            }
        }
        Ok(())
    }

    /// Comes last and goes deepest first, since a directory's own mode may forbid changes in it.
    fn finish_directories(&self) -> Result<()> {
        for (id, entry) in self.entries().rev().filter(|(_, e)| e.kind() == Kind::Directory) {
            self.write(id, |path| {
                at::utimensat(&self.root, path, &times(entry), AtFlags::empty())?;
                at::chmodat(&self.root, path, Mode::from(permissions(entry)), AtFlags::empty())
            })?;
        }
        Ok(())
    }

    fn finish_root(&self, readers: &Audience) -> std::io::Result<()> {
        let root = self.pack.index.entry(ROOT);
        if readers.is_anyone() {
            return restore_metadata(&self.root, root);
        }
        at::futimens(&self.root, &times(root))?;
        access::restrict(self.shown, readers, permissions(root))
    }

    fn write<T>(&self, id: EntryId, call: impl Fn(&Path) -> rustix::io::Result<T>) -> Result<T> {
        let path = self.pack.entry_path(id);
        call(&path).cannot("write", self.shown.join(path))
    }
}

/// Someone else's pack must not plant a set-user-id program.
fn permissions(entry: &Entry) -> u32 {
    u32::from(entry.mode) & if entry.kind() == Kind::File { 0o1777 } else { 0o7777 }
}

fn times(entry: &Entry) -> Timestamps {
    const NS: i64 = 1_000_000_000;
    let time =
        Timespec { tv_sec: entry.mtime_ns.div_euclid(NS), tv_nsec: entry.mtime_ns.rem_euclid(NS) };
    Timestamps { last_access: time, last_modification: time }
}

fn restore_metadata(file: &File, entry: &Entry) -> std::io::Result<()> {
    file.set_permissions(Permissions::from_mode(permissions(entry)))?;
    Ok(at::futimens(file, &times(entry))?)
}
