//! A folder as a source: one parallel walk, then reads that notice a file changing.

use std::collections::HashMap;
use std::fs::{
    File, {self},
};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, Stat, {self as at},
};
use stoker_format::tree::Tree;
use stoker_format::{Entry, EntryId, Kind, ROOT};
use stoker_protocol::datasets::exclusions::Exclusions;
use stoker_protocol::datasets::listing;
use stoker_protocol::datasets::status::{Status, wall_clock_ns};

use super::environment::VENV_MARKER;
use super::links::{
    Link, {self},
};
use super::mapped_formats::{SIGNATURE_BYTES, is_usually_mapped};
use super::{Data, Piece, block_offsets, check_limits, class_of, is_broadcast};
use crate::access::Survey;
use crate::error::{Context, Result, as_path, fail, show};
use crate::pack::fingerprints::{Fingerprint, UNKNOWN};
use crate::{interrupt, progress};

/// Device and inode.
type Identity = (u64, u64);

/// A folder that has been walked. Files are reached from `root`, since its path plus theirs may be too long to open.
pub struct Folder {
    path: PathBuf,
    canonical: PathBuf,
    root: File,
    /// Links out of the tree, whose targets stand in their place.
    pub followed: Vec<PathBuf>,
    /// Sockets, pipes and devices.
    pub skipped: Vec<PathBuf>,
    /// One for each entry of the tree.
    pub fingerprints: Vec<Fingerprint>,
    scanned_ns: i64,
    /// Files and links that had just been changed, and the longest tick of their clocks.
    unsettled: (Vec<EntryId>, i64),
}

/// A file as the walk saw it.
pub struct ListedFile {
    folder: Arc<Folder>,
    path: PathBuf,
    size: u64,
    mtime_ns: i64,
}

struct UnlistedFolder {
    id: EntryId,
    path: PathBuf,
    ancestors: Vec<Identity>,
}

struct Child {
    name: Vec<u8>,
    stat: Stat,
    target: Vec<u8>,
    /// Where it leads, if it is a link whose target stands in its place.
    followed: Option<PathBuf>,
}

/// Takes from `stat` what a pack keeps of a file.
#[allow(clippy::unnecessary_cast, reason = "the field types differ between architectures")]
pub fn entry_of(stat: &Stat) -> Entry {
    let seconds_ns = (stat.st_mtime as i64).saturating_mul(1_000_000_000);
    let mtime_ns = seconds_ns.saturating_add(stat.st_mtime_nsec as i64);
    Entry { size: stat.st_size as u64, mode: stat.st_mode as u16, mtime_ns, ..Entry::default() }
}

pub fn is_packable(kind: FileType) -> bool {
    matches!(kind, FileType::RegularFile | FileType::Directory | FileType::Symlink)
}

/// Opens `path` for reading. An empty path is the folder itself.
pub fn open_at(folder: &File, path: &Path) -> rustix::io::Result<File> {
    let path = if path.as_os_str().is_empty() { ".".as_ref() } else { path };
    // Without NONBLOCK, a file that has been replaced by a pipe would hang the packer.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    at::openat(folder, path, flags, Mode::empty()).map(File::from)
}

impl Folder {
    /// Walks the folder in parallel. The tree's order does not depend on the threads.
    /// `survey` is shown all that goes into the tree.
    pub fn scan(
        path: &Path,
        exclusions: &Exclusions,
        survey: Option<&Survey>,
    ) -> Result<(Arc<Self>, Tree)> {
        let root = File::open(path).cannot("read", path)?;
        let canonical = fs::canonicalize(path).cannot("read", path)?;
        let scanned_ns = wall_clock_ns();
        let stat = at::fstat(&root).cannot("read", path)?;
        let mut folder = Self {
            path: path.into(),
            canonical,
            root,
            followed: Vec::new(),
            skipped: Vec::new(),
            fingerprints: vec![Status::from(stat).fingerprint()],
            scanned_ns,
            unsettled: Default::default(),
        };
        let mut tree = Tree::new(entry_of(&stat));
        let ancestors = vec![(stat.st_dev, stat.st_ino)];
        let mut pending = vec![UnlistedFolder { id: ROOT, path: PathBuf::new(), ancestors }];
        let mut hard_links = HashMap::new();
        let bar = progress::counter("listing");
        while !pending.is_empty() {
            // A few folders at a time, so that their listings never outweigh the tree.
            let batch = pending.split_off(pending.len().saturating_sub(32));
            let listings: Vec<_> =
                batch.par_iter().map(|dir| folder.list(&dir.path, exclusions, survey)).collect();
            for (parent, children) in batch.iter().zip(listings) {
                for child in children? {
                    pending.extend(folder.add(&mut tree, &mut hard_links, parent, child)?);
                }
            }
            bar.set_position(tree.entries.len() as u64);
        }
        // MooseFS moves a file's times once more, a moment after its close.
        (0..2).for_each(|_| folder.look_again(&mut tree));
        folder.unsettled.0.iter().for_each(|&id| folder.fingerprints[id as usize] = UNKNOWN);
        Ok((Arc::new(folder), tree))
    }

    /// A ctime within one tick of now proves nothing, since another change may leave it as it is.
    /// One that is the same a tick later has settled, whichever clock set it.
    fn look_again(&mut self, tree: &mut Tree) {
        let (ids, tick_ns) = std::mem::take(&mut self.unsettled);
        std::thread::sleep(Duration::from_nanos(tick_ns as u64));
        let look = |&id: &EntryId| {
            let is_link = tree.entry(id).kind() == Kind::Symlink;
            let flags = if is_link { AtFlags::SYMLINK_NOFOLLOW } else { AtFlags::empty() };
            at::statat(&self.root, tree.path(id), flags).ok().map(Status::from)
        };
        let found: Vec<_> = ids.par_iter().map(look).collect();
        for (id, now) in ids.into_iter().zip(found) {
            let (known, entry) =
                (&mut self.fingerprints[id as usize], &mut tree.entries[id as usize]);
            match now {
                Some(now) if now.fingerprint() == *known => {}
                Some(now) if (now.size, now.mode) == (entry.size, entry.mode.into()) => {
                    (*known, entry.mtime_ns) = (now.fingerprint(), now.modified_ns);
                    self.note_unsettled(id, &now);
                }
                _ => *known = UNKNOWN,
            }
        }
    }

    fn note_unsettled(&mut self, id: EntryId, status: &Status) {
        self.unsettled.0.push(id);
        self.unsettled.1 = self.unsettled.1.max(status.tick_ns());
    }

    /// Adds a child to the tree, and returns it if it must be listed in turn.
    fn add(
        &mut self,
        tree: &mut Tree,
        hard_links: &mut HashMap<Identity, EntryId>,
        parent: &UnlistedFolder,
        child: Child,
    ) -> Result<Option<UnlistedFolder>> {
        let (path, entry) = (parent.path.join(as_path(&child.name)), entry_of(&child.stat));
        if !is_packable(FileType::from_raw_mode(child.stat.st_mode)) {
            self.skipped.push(path);
            return Ok(None);
        }
        if child.followed.is_some() {
            self.followed.push(path.clone());
        }
        check_limits(tree, path.as_os_str().as_bytes(), &child.name, &entry)?;
        let id = tree.add(parent.id, &child.name, entry, &child.target);
        let status = Status::from(child.stat);
        self.fingerprints.push(status.fingerprint());
        if entry.kind() != Kind::Directory && !status.is_settled_at(self.scanned_ns) {
            self.note_unsettled(id, &status);
        }
        let identity = (child.stat.st_dev, child.stat.st_ino);
        if entry.kind() == Kind::File && (child.stat.st_nlink > 1 || child.followed.is_some()) {
            tree.entries[id as usize].inode = *hard_links.entry(identity).or_insert(id);
        }
        if entry.kind() != Kind::Directory {
            return Ok(None);
        }
        if parent.ancestors.contains(&identity) {
            let path = show(self.path.join(path));
            fail!("{path} leads back to a folder that holds it. Remove the link on its way.");
        }
        Ok(Some(UnlistedFolder {
            id,
            path,
            ancestors: [&parent.ancestors[..], &[identity]].concat(),
        }))
    }

    fn list(
        &self,
        path: &Path,
        exclusions: &Exclusions,
        survey: Option<&Survey>,
    ) -> Result<Vec<Child>> {
        interrupt::check()?;
        let directory = self.open(path)?;
        let listing = listing::read(&directory, usize::MAX).cannot("list", self.path.join(path))?;
        let is_excluded = |name: &[u8], is_folder| {
            !exclusions.is_empty() && exclusions.matches(&path.join(as_path(name)), is_folder)
        };
        let shown = self.path.join(path);
        // Lustre looks ahead only for the thread that opened the folder, and only in the listing's order.
        let look =
            |name: &[u8]| (name.to_vec(), at::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW));
        let mut found = Vec::from_iter(listing::children(&listing).map(|entry| look(entry.name)));
        found.retain(|(name, _)| !is_excluded(name, false));
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let examine = |(name, stat): (Vec<u8>, rustix::io::Result<Stat>)| {
            let (stat, target, followed) = stat
                .and_then(|stat| self.examine(&directory, path, &name, stat))
                .or_else(|error| Err(error).cannot("read", shown.join(as_path(&name))))?;
            if entry_of(&stat).kind() == Kind::Directory && is_excluded(&name, true) {
                return Ok(None);
            }
            if let Some(survey) = survey {
                followed.iter().for_each(|real| survey.add_link_target(real));
                let fingerprint = Status::from(stat).fingerprint();
                survey.add_entry((&directory, &shown), as_path(&name), &stat, fingerprint);
            }
            Ok(Some(Child { name, stat, target, followed }))
        };
        found.into_par_iter().with_min_len(64).map(examine).filter_map(Result::transpose).collect()
    }

    fn examine(
        &self,
        directory: &File,
        path: &Path,
        name: &[u8],
        stat: Stat,
    ) -> rustix::io::Result<(Stat, Vec<u8>, Option<PathBuf>)> {
        if FileType::from_raw_mode(stat.st_mode) != FileType::Symlink {
            return Ok((stat, Vec::new(), None));
        }
        let target = at::readlinkat(directory, name, Vec::new())?;
        let destination = fs::canonicalize(self.canonical.join(path).join(as_path(name))).ok();
        let target = as_path(target.as_bytes());
        // Python finds its standard library by following a venv's link to the base interpreter.
        let is_interpreter = || {
            path.ends_with("bin")
                && name.starts_with(b"py")
                && at::statat(directory, format!("../{VENV_MARKER}"), AtFlags::empty()).is_ok()
        };
        Ok(match links::decide(&self.canonical, path, target, destination.as_deref()) {
            Link::Follow if is_interpreter() => (stat, target.as_os_str().as_bytes().into(), None),
            Link::Keep(target) => (stat, target.into_os_string().into_vec(), None),
            Link::Follow => {
                (at::statat(directory, name, AtFlags::empty())?, Vec::new(), destination)
            }
        })
    }

    pub fn open(&self, path: &Path) -> Result<File> {
        open_at(&self.root, path).or_else(|error| Err(error).cannot("read", self.path.join(path)))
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
        let class = class_of(size, is_broadcast(&path, broadcast));
        let is_usually_mapped = is_usually_mapped(&path, size, || {
            let mut start = [0; SIGNATURE_BYTES];
            self.open(&path).ok()?.read_exact_at(&mut start, 0).ok().map(|()| start)
        });
        let file =
            Arc::new(ListedFile { folder: self.clone(), path, size, mtime_ns: entry.mtime_ns });
        block_offsets(size).map(move |offset| Piece {
            id,
            file_bytes: size,
            offset,
            class,
            is_usually_mapped,
            data: Data::OnDisk(file.clone()),
        })
    }
}

impl ListedFile {
    pub fn open(&self) -> Result<File> {
        self.folder.open(&self.path)
    }

    /// Fills `out` from `offset`, unless the file has changed since the walk.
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
