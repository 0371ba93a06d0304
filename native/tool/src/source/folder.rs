//! A folder as a source: one parallel walk, then reads that notice a file changing.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use rustix::fs::{self as at, AtFlags, FileType, Mode, OFlags, Stat};
use stoker_format::tree::Tree;
use stoker_format::{Entry, EntryId, Kind, ROOT};

use super::links::{self, Link};
use super::{Data, Piece, block_offsets, check_limits};
use crate::error::{Context, Result, as_path, fail, show};
use crate::{interrupt, progress};

/// Device and inode.
type Identity = (u64, u64);

/// Files are reached from `root`, since its path plus theirs may be too long to open.
pub struct Folder {
    path: PathBuf,
    canonical: PathBuf,
    root: File,
    /// Links out of the tree, whose targets stand in their place.
    pub followed: Vec<PathBuf>,
    /// Sockets, pipes and devices.
    pub skipped: Vec<PathBuf>,
}

/// A file as the walk saw it.
pub struct ListedFile {
    folder: Arc<Folder>,
    path: PathBuf,
    size: u64,
    mtime_ns: i64,
}

struct Pending {
    id: EntryId,
    path: PathBuf,
    ancestors: Vec<Identity>,
}

struct Child {
    name: Vec<u8>,
    stat: Stat,
    target: Vec<u8>,
    followed: bool,
}

#[allow(clippy::unnecessary_cast, reason = "the field types differ between architectures")]
pub fn entry_of(stat: &Stat) -> Entry {
    let seconds_ns = (stat.st_mtime as i64).saturating_mul(1_000_000_000);
    let mtime_ns = seconds_ns.saturating_add(stat.st_mtime_nsec as i64);
    Entry { size: stat.st_size as u64, mode: stat.st_mode as u16, mtime_ns, ..Entry::default() }
}

impl Folder {
    pub fn scan(path: &Path) -> Result<(Arc<Self>, Tree)> {
        let root = File::open(path).cannot("read", path)?;
        let canonical = fs::canonicalize(path).cannot("read", path)?;
        let stat = at::fstat(&root).cannot("read", path)?;
        let mut folder =
            Self { path: path.into(), canonical, root, followed: Vec::new(), skipped: Vec::new() };
        let mut tree = Tree::new(entry_of(&stat));
        let ancestors = vec![(stat.st_dev, stat.st_ino)];
        let mut pending = vec![Pending { id: ROOT, path: PathBuf::new(), ancestors }];
        let mut hard_links = HashMap::new();
        let bar = progress::counter("listing");
        while !pending.is_empty() {
            // A few folders at a time, so that their listings never outweigh the tree.
            let batch = pending.split_off(pending.len().saturating_sub(32));
            let listings: Vec<_> = batch.par_iter().map(|dir| folder.list(&dir.path)).collect();
            for (parent, children) in batch.iter().zip(listings) {
                for child in children? {
                    pending.extend(folder.add(&mut tree, &mut hard_links, parent, child)?);
                }
            }
            bar.set_position(tree.entries.len() as u64);
        }
        Ok((Arc::new(folder), tree))
    }

    /// Returns the child if it must be listed in turn.
    fn add(
        &mut self,
        tree: &mut Tree,
        hard_links: &mut HashMap<Identity, EntryId>,
        parent: &Pending,
        child: Child,
    ) -> Result<Option<Pending>> {
        let (path, entry) = (parent.path.join(as_path(&child.name)), entry_of(&child.stat));
        let kind = FileType::from_raw_mode(child.stat.st_mode);
        if !matches!(kind, FileType::RegularFile | FileType::Directory | FileType::Symlink) {
            self.skipped.push(path);
            return Ok(None);
        }
        if child.followed {
            self.followed.push(path.clone());
        }
        check_limits(tree, path.as_os_str().as_bytes(), &child.name, &entry)?;
        let id = tree.add(parent.id, &child.name, entry, &child.target);
        let identity = (child.stat.st_dev, child.stat.st_ino);
        if entry.kind() == Kind::File && (child.stat.st_nlink > 1 || child.followed) {
            tree.entries[id as usize].inode = *hard_links.entry(identity).or_insert(id);
        }
        if entry.kind() != Kind::Directory {
            return Ok(None);
        }
        if parent.ancestors.contains(&identity) {
            let path = show(self.path.join(path));
            fail!("{path} leads back to a folder that holds it. Remove the link on its way.");
        }
        Ok(Some(Pending { id, path, ancestors: [&parent.ancestors[..], &[identity]].concat() }))
    }

    fn list(&self, path: &Path) -> Result<Vec<Child>> {
        interrupt::check()?;
        let directory = self.open(if path.as_os_str().is_empty() { ".".as_ref() } else { path })?;
        let mut names = at::Dir::read_from(&directory)
            .and_then(|listing| {
                let names = listing.map(|child| Ok(child?.file_name().to_bytes().to_vec()));
                names.collect::<rustix::io::Result<Vec<_>>>()
            })
            .cannot("list", self.path.join(path))?;
        names.retain(|name| !matches!(&name[..], b"." | b".."));
        names.sort_unstable();
        let examine = |name: Vec<u8>| match self.examine(&directory, path, &name) {
            Ok((stat, target, followed)) => Ok(Child { name, stat, target, followed }),
            Err(error) => Err(error).cannot("read", self.path.join(path).join(as_path(&name))),
        };
        names.into_par_iter().with_min_len(64).map(examine).collect()
    }

    fn examine(
        &self,
        directory: &File,
        path: &Path,
        name: &[u8],
    ) -> rustix::io::Result<(Stat, Vec<u8>, bool)> {
        let stat = at::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::Symlink {
            return Ok((stat, Vec::new(), false));
        }
        let target = at::readlinkat(directory, name, Vec::new())?;
        let destination = fs::canonicalize(self.canonical.join(path).join(as_path(name))).ok();
        let target = as_path(target.as_bytes());
        Ok(match links::decide(&self.canonical, path, target, destination.as_deref()) {
            Link::Keep(target) => (stat, target.into_os_string().into_vec(), false),
            Link::Follow => (at::statat(directory, name, AtFlags::empty())?, Vec::new(), true),
        })
    }

    pub fn open(&self, path: &Path) -> Result<File> {
        // Without NONBLOCK, a file that has been replaced by a pipe would hang the packer.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let opened = at::openat(&self.root, path, flags, Mode::empty());
        opened.map(File::from).or_else(|error| Err(error).cannot("read", self.path.join(path)))
    }

    /// The blocks of one file. A further hard link has none.
    pub fn pieces(
        self: &Arc<Self>,
        tree: &Tree,
        id: EntryId,
        broadcast: &[PathBuf],
    ) -> impl Iterator<Item = Piece> + use<> {
        let entry = tree.entry(id);
        let size = if entry.kind() == Kind::File && entry.inode == id { entry.size } else { 0 };
        let path = PathBuf::from(std::ffi::OsString::from_vec(tree.path(id)));
        let broadcast = broadcast.iter().any(|folder| path.starts_with(folder));
        let file =
            Arc::new(ListedFile { folder: self.clone(), path, size, mtime_ns: entry.mtime_ns });
        block_offsets(size).map(move |offset| Piece {
            id,
            file_bytes: size,
            offset,
            broadcast,
            data: Data::OnDisk(file.clone()),
        })
    }
}

impl ListedFile {
    pub fn open(&self) -> Result<File> {
        self.folder.open(&self.path)
    }

    pub fn read(&self, file: &File, offset: u64, out: &mut [u8]) -> Result<()> {
        let read = file.read_exact_at(out, offset);
        let now = at::fstat(file).map(|stat| entry_of(&stat));
        let shown = || self.folder.path.join(&self.path);
        if now.is_ok_and(|now| (now.size, now.mtime_ns) != (self.size, self.mtime_ns)) {
            fail!(
                "{} changed while it was being packed. Pack again once it is done.",
                show(shown())
            );
        }
        read.or_else(|error| Err(error).cannot("read", shown()))
    }
}
