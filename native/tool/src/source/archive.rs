//! Archives as a source: one pass over their members, which are merged into one tree.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use stoker_format::layout::BLOCK_BYTES;
use stoker_format::tree::Tree;
use stoker_format::{Entry, EntryId, Kind, ROOT};

use super::{Data, Piece, block_offsets, check_limits, links, tar, zip};
use crate::error::{Context, Error, Result, as_path, fail, show};
use crate::interrupt;

/// For folders that an archive implies but does not list.
const IMPLIED_FOLDER: u16 = Entry::DIRECTORY | 0o755;

pub struct Member<'a> {
    pub path: Vec<u8>,
    pub permissions: u32,
    pub mtime_ns: i64,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    File { size: u64, bytes: &'a mut dyn Read },
    Folder,
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    Special,
}

/// Returns whether to go on.
pub type Take<'a, T> = &'a mut dyn FnMut(T) -> Result<bool>;
pub type TakeMember<'a> = &'a mut dyn FnMut(Member) -> Result<bool>;

pub struct Archives {
    pub tree: Tree,
    pub replaced: Vec<PathBuf>,
    pub skipped: Vec<PathBuf>,
    ids: HashMap<(EntryId, Box<[u8]>), EntryId>,
}

pub fn unreadable(archive: &Path, cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string().replace(|c: char| c.is_control(), " ");
    Error(format!("{} is not a whole tar or zip archive ({cause:.80}). Check it.", show(archive)))
}

impl Archives {
    pub fn read(paths: &[PathBuf], broadcast: &[PathBuf], take: Take<Piece>) -> Result<Self> {
        let tree = Tree::new(Entry { mode: IMPLIED_FOLDER, ..Entry::default() });
        let mut all = Self { tree, replaced: Vec::new(), skipped: Vec::new(), ids: HashMap::new() };
        for path in paths {
            let file = File::open(path).cannot("read", path)?;
            let state =
                || file.metadata().map(|now| (now.len(), now.mtime(), now.mtime_nsec())).ok();
            let (before, mut start) = (state(), [0; 4]);
            file.read_exact_at(&mut start, 0).map_err(|_| unreadable(path, "it is too short"))?;
            let read = if zip::MAGIC.contains(&&start) { zip::read } else { tar::read };
            let went_on = read(&file, path, &mut |member| all.add(path, member, broadcast, take));
            if state() != before {
                fail!(
                    "{} changed while it was being packed. Pack again once it is done.",
                    show(path)
                );
            }
            if !went_on? {
                break;
            }
        }
        Ok(all)
    }

    fn add(
        &mut self,
        archive: &Path,
        member: Member,
        broadcast: &[PathBuf],
        take: Take<Piece>,
    ) -> Result<bool> {
        interrupt::check()?;
        let refuse = |problem: &str| {
            let name = show(as_path(&member.path));
            Error(format!("{name} in {} {problem}. Remove it from the archive.", show(archive)))
        };
        let path = inside_root(&member.path).ok_or_else(|| refuse("would escape the root"))?;
        let folder = path.parent().unwrap_or(&path);
        let entry = |kind: u16, size| {
            let mode = kind | (member.permissions & 0o7777) as u16;
            Entry { mode, size, mtime_ns: member.mtime_ns, ..Entry::default() }
        };
        let mut place = |entry, target: &[u8]| {
            self.place(&path, entry, target)?.ok_or_else(|| refuse("clashes with an earlier entry"))
        };
        match member.content {
            Content::Special => self.skipped.push(path.clone()),
            Content::Folder => _ = place(entry(Entry::DIRECTORY, 0), b"")?,
            Content::Symlink(target) if !is_link_inside(folder, &target) => {
                return Err(refuse("is a link that would escape the root"));
            }
            Content::Symlink(target) => _ = place(entry(Entry::SYMLINK | 0o777, 0), &target)?,
            Content::HardLink(target) => {
                let original = inside_root(&target).and_then(|target| self.find(&target));
                let original =
                    original.ok_or_else(|| refuse("is a hard link to no earlier file"))?;
                let (entry, text) =
                    (*self.tree.entry(original), self.tree.link_target(original).to_vec());
                let is_safe = entry.kind() == Kind::File || is_link_inside(folder, &text);
                let id = if is_safe { self.place(&path, entry, &text)? } else { None };
                let id = id.ok_or_else(|| refuse("is a hard link that cannot be kept"))?;
                if entry.kind() == Kind::File {
                    self.tree.entries[id as usize].inode = entry.inode;
                }
            }
            Content::File { size, bytes } => {
                let id = place(entry(Entry::FILE, size), b"")?;
                let broadcast = broadcast.iter().any(|folder| path.starts_with(folder));
                for offset in block_offsets(size) {
                    let mut block = vec![0; (size - offset).min(BLOCK_BYTES) as usize];
                    bytes.read_exact(&mut block).map_err(|error| unreadable(archive, error))?;
                    let data = Data::Loaded(block);
                    if !take(Piece { id, file_bytes: size, offset, broadcast, data })? {
                        return Ok(false);
                    }
                }
                // A zip member's checksum is only compared at its end.
                match io::copy(&mut bytes.take(1), &mut io::sink()) {
                    Ok(0) => {}
                    Ok(_) => return Err(unreadable(archive, "a member is longer than it says")),
                    Err(error) => return Err(unreadable(archive, error)),
                }
            }
        }
        Ok(true)
    }

    /// `None` if a folder and something else want one name.
    fn place(&mut self, path: &Path, entry: Entry, target: &[u8]) -> Result<Option<EntryId>> {
        let mut names = path.iter().map(OsStrExt::as_bytes).peekable();
        let mut id = ROOT;
        while let Some(name) = names.next() {
            let implied = Entry { mode: IMPLIED_FOLDER, ..Entry::default() };
            let (wanted, target) =
                if names.peek().is_some() { (implied, &b""[..]) } else { (entry, target) };
            let key = (id, Box::from(name));
            let old = self.ids.get(&key).map(|&old| (old, self.tree.entry(old).kind()));
            id = match (old, wanted.kind()) {
                (Some((old, Kind::Directory)), Kind::Directory) => old,
                (Some((_, Kind::Directory)), _) | (Some(_), Kind::Directory) => return Ok(None),
                _ => {
                    self.replaced.extend(old.map(|_| path.to_owned()));
                    check_limits(&self.tree, path.as_os_str().as_bytes(), name, &wanted)?;
                    let new = self.tree.add(id, name, wanted, target);
                    self.ids.insert(key, new);
                    new
                }
            };
        }
        let placed = &mut self.tree.entries[id as usize];
        if placed.kind() != entry.kind() {
            return Ok(None);
        }
        (placed.mode, placed.mtime_ns) = (entry.mode, entry.mtime_ns);
        Ok(Some(id))
    }

    fn find(&self, path: &Path) -> Option<EntryId> {
        path.iter().try_fold(ROOT, |id, name| self.ids.get(&(id, name.as_bytes().into())).copied())
    }
}

/// The path without `.`, or `None` if it is absolute or has a `..`.
fn inside_root(path: &[u8]) -> Option<PathBuf> {
    let parts = as_path(path).components().filter(|&part| part != Component::CurDir);
    let is_plain = |part: &Component| matches!(part, Component::Normal(_)) && !path.contains(&0);
    parts.map(|part| Some(part).filter(is_plain)).collect()
}

fn is_link_inside(folder: &Path, target: &[u8]) -> bool {
    let is_valid = (1..=stoker_format::layout::MAX_PATH_BYTES).contains(&target.len());
    is_valid && !target.contains(&0) && links::stays_inside(folder, as_path(target))
}
