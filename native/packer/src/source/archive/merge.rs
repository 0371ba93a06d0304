//! Builds one tree from the members of archives, as extracting them into one folder would.

use std::collections::{HashMap, HashSet};
use std::io::{
    Read, {self},
};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stoker_format::layout::{BLOCK_BYTES, MAX_PATH_BYTES};
use stoker_format::tree::Tree;
use stoker_format::{Entry, EntryId, Kind, ROOT};
use xxhash_rust::xxh3::xxh3_64;

use super::digests::{Digesting, Origin};
use super::names::{place_in_pack, without_archive_suffix};
use super::remarks::Remarks;
use super::{Archive, ArchiveMember, Content, ReadOptions, formats};
use crate::error::{Error, Result, as_path, fail, show};
use crate::interrupt;
use crate::source::mapped_formats::is_usually_mapped;
use crate::source::{Data, Piece, block_offsets, check_limits, class_of, is_broadcast, links};

/// For folders that an archive implies but does not list.
const IMPLIED_FOLDER: u16 = Entry::DIRECTORY | 0o755;

pub struct Merger<'a> {
    options: &'a ReadOptions<'a>,
    take: &'a mut dyn FnMut(Piece) -> Result<()>,
    tree: Tree,
    /// By parent and name.
    ids: HashMap<(EntryId, Box<[u8]>), EntryId>,
    non_empty_folders: HashSet<EntryId>,
    /// Of each file and link in the tree, by its number.
    origins: Vec<Origin>,
    /// Of the members that are not in the tree: inner archives, and those that are excluded.
    other_digests: Vec<u64>,
    remarks: Remarks,
}

struct Placed {
    id: EntryId,
    /// The earlier entry of its name.
    replaced: Option<EntryId>,
}

impl<'a> Merger<'a> {
    pub fn new(options: &'a ReadOptions, take: &'a mut dyn FnMut(Piece) -> Result<()>) -> Self {
        let tree = Tree::new(Entry { mode: IMPLIED_FOLDER, ..Entry::default() });
        let (ids, non_empty_folders, origins, other_digests, remarks) = Default::default();
        Self { options, take, tree, ids, non_empty_folders, origins, other_digests, remarks }
    }

    /// Prints the notices, and gives up the tree and the digests.
    pub fn finish(mut self) -> Result<(Tree, Vec<u64>)> {
        self.remarks.report(self.options)?;
        self.other_digests.extend(self.origins.iter().filter_map(|origin| origin.digest));
        Ok((self.tree, self.other_digests))
    }

    pub fn add(&mut self, archive: &Archive, member: ArchiveMember) -> Result<()> {
        interrupt::check()?;
        let refuse = |problem: &str| {
            let name = show(as_path(&member.path));
            let remedy = "Leave it out with --exclude, or extract the archive and pack the folder.";
            Error(format!("{name} in {} {problem}. {remedy}", archive.name))
        };
        let is_folder = matches!(member.content, Content::Folder);
        let is_excluded = |path: &Path| self.options.exclusions.covers(path, is_folder);
        let path = match place_in_pack(archive, &member.path) {
            Some(path) if !is_excluded(&path) => path,
            None if !is_excluded(as_path(&member.path)) => {
                return Err(refuse("would escape the root"));
            }
            _ => {
                self.other_digests.extend(match member.content {
                    Content::File { bytes, .. } if self.options.digests_all => {
                        Digesting::new(bytes).finish().ok()
                    }
                    Content::Symlink(target) => Some(xxh3_64(&target)),
                    _ => None,
                });
                return Ok(());
            }
        };
        if member.path.starts_with(b"/") && member.path != b"/" {
            self.remarks.absolute.push(as_path(&member.path).into());
        }
        let entry = |kind: u16, size| {
            let mode = kind | (member.permissions & 0o7777) as u16;
            Entry { mode, size, mtime_ns: member.mtime_ns, ..Entry::default() }
        };
        let clash = || refuse("clashes with an earlier entry");
        match member.content {
            Content::Special => self.remarks.special.push(path),
            Content::Folder => {
                let placed =
                    self.place(&path, entry(Entry::DIRECTORY, 0), b"")?.ok_or_else(clash)?;
                self.record(archive, placed, None)?;
            }
            Content::Symlink(target) => {
                if !(1..=MAX_PATH_BYTES).contains(&target.len()) || target.contains(&0) {
                    return Err(refuse("is a link without a valid target"));
                }
                let placed = self.place(&path, entry(Entry::SYMLINK | 0o777, 0), &target)?;
                self.record(archive, placed.ok_or_else(clash)?, Some(xxh3_64(&target)))?;
            }
            Content::HardLink(target) => {
                let target = place_in_pack(archive, &target);
                let original = target.as_ref().and_then(|target| self.find(target));
                match original.filter(|&id| self.tree.entry(id).kind() != Kind::Directory) {
                    Some(original) => {
                        let placed = self.link(&path, original)?.ok_or_else(clash)?;
                        self.record(archive, placed, self.origins[original as usize].digest)?;
                    }
                    None if target.is_some_and(|target| self.remarks.special.contains(&target)) => {
                        self.remarks.special.push(path);
                    }
                    None => return Err(refuse("is a hard link to a file that is not packed")),
                }
            }
            Content::File { size, bytes } => {
                let mut bytes = Digesting::new(bytes);
                let folder = without_archive_suffix(&path).filter(|_| size > 0);
                if let Some(folder) = folder.filter(|_| archive.folder.is_none()) {
                    self.remarks.inner_archives.push(path.clone());
                    self.remarks.inner_archive_bytes += size;
                    if self.options.nested {
                        self.add_inner(archive, &path, folder, &mut bytes)?;
                        self.other_digests.push(bytes.finish().map_err(|e| archive.unreadable(e))?);
                        return Ok(());
                    }
                }
                let placed = self.place(&path, entry(Entry::FILE, size), b"")?.ok_or_else(clash)?;
                self.read_file(archive, placed.id, &path, &mut bytes)?;
                self.record(archive, placed, Some(bytes.digest()))?;
            }
        }
        Ok(())
    }

    /// Notes what an entry holds, and refuses it if it took the place of another archive's data.
    fn record(&mut self, archive: &Archive, placed: Placed, digest: Option<u64>) -> Result<()> {
        let origin = Origin { archive: archive.number.get(), digest };
        self.origins.resize(self.tree.entries.len(), Origin::default());
        self.origins[placed.id as usize] = origin;
        let earlier = placed.replaced.map(|id| self.origins[id as usize]);
        if earlier.is_some_and(|it| it.conflicts_with(&origin)) && !self.options.allow_loss {
            fail!(
                "{} in {} differs from the one in an earlier archive. Add --allow-loss to keep the \
                 last, or make a folder of each archive: tar -c ARCHIVE... | stoker pack - \
                 --nested -o PACK",
                show(as_path(&self.tree.path(placed.id))),
                archive.name
            );
        }
        Ok(())
    }

    /// Adds the members of the archive at `path` in `outer`, under `folder`.
    fn add_inner(
        &mut self,
        outer: &Archive,
        path: &Path,
        folder: PathBuf,
        bytes: &mut dyn Read,
    ) -> Result<()> {
        let name = format!("{} in {}", show(path), outer.name);
        let inner = Archive::new(name, Some(folder), outer.options);
        // An empty archive still gives a folder, so that the classes keep their numbers.
        let root = ArchiveMember {
            path: vec![],
            permissions: 0o755,
            mtime_ns: 0,
            content: Content::Folder,
        };
        self.add(&inner, root)?;
        formats::read(bytes, None, &inner, &mut |member| self.add(&inner, member))
    }

    fn read_file(
        &mut self,
        archive: &Archive,
        id: EntryId,
        path: &Path,
        bytes: &mut dyn Read,
    ) -> Result<()> {
        let file_bytes = self.tree.entry(id).size;
        let class = class_of(file_bytes, is_broadcast(path, self.options.broadcast));
        let mut is_mapped = None;
        self.remarks.file_bytes += file_bytes;
        for offset in block_offsets(file_bytes) {
            let mut block = vec![0; (file_bytes - offset).min(BLOCK_BYTES) as usize];
            bytes.read_exact(&mut block).map_err(|error| archive.unreadable(error))?;
            let is_usually_mapped = *is_mapped.get_or_insert_with(|| {
                is_usually_mapped(path, file_bytes, || block.first_chunk().copied())
            });
            let data = Data::Loaded(block);
            (self.take)(Piece { id, file_bytes, offset, class, is_usually_mapped, data })?;
        }
        // A zip member's checksum is only compared at its end.
        match io::copy(&mut bytes.take(1), &mut io::sink()) {
            Ok(0) => Ok(()),
            Ok(_) => Err(archive.damaged("a member is longer than it says")),
            Err(error) => Err(archive.unreadable(error)),
        }
    }

    fn link(&mut self, path: &Path, original: EntryId) -> Result<Option<Placed>> {
        let (entry, target) =
            (*self.tree.entry(original), self.tree.link_target(original).to_vec());
        let Some(placed) = self.place(path, entry, &target)? else { return Ok(None) };
        if entry.kind() == Kind::File {
            self.tree.entries[placed.id as usize].inode = entry.inode;
        }
        Ok(Some(placed))
    }

    /// Adds an entry and the folders above it. It replaces an earlier one of its name. `None`
    /// means that this is a folder with something in it, or that the path leads through a file.
    fn place(&mut self, path: &Path, entry: Entry, target: &[u8]) -> Result<Option<Placed>> {
        let mut names = path.iter().map(OsStrExt::as_bytes).peekable();
        let (mut id, mut replaced) = (ROOT, None);
        while let Some(name) = names.next() {
            let is_last = names.peek().is_none();
            let implied = Entry { mode: IMPLIED_FOLDER, ..Entry::default() };
            let (wanted, target) = if is_last { (entry, target) } else { (implied, &b""[..]) };
            let key = (id, Box::from(name));
            let old = self.ids.get(&key).map(|&old| (old, self.tree.entry(old).kind()));
            id = match (old, wanted.kind()) {
                (Some((old, Kind::Directory)), Kind::Directory) => old,
                (Some((old, _)), _) if !is_last || self.non_empty_folders.contains(&old) => {
                    return Ok(None);
                }
                _ => {
                    self.remarks.replaced.extend(old.map(|_| path.to_owned()));
                    check_limits(&self.tree, path.as_os_str().as_bytes(), name, &wanted)?;
                    self.non_empty_folders.insert(id);
                    let new = self.tree.add(id, name, wanted, target);
                    replaced = self.ids.insert(key, new);
                    new
                }
            };
        }
        let placed = &mut self.tree.entries[id as usize];
        if placed.kind() != entry.kind() {
            return Ok(None);
        }
        (placed.mode, placed.mtime_ns) = (entry.mode, entry.mtime_ns);
        if !target.is_empty()
            && !links::stays_inside(path.parent().unwrap_or(path), as_path(target))
        {
            self.remarks.outward_links.push(path.into());
        }
        Ok(Some(Placed { id, replaced }))
    }

    fn find(&self, path: &Path) -> Option<EntryId> {
        path.iter().try_fold(ROOT, |id, name| self.ids.get(&(id, name.as_bytes().into())).copied())
    }
}
