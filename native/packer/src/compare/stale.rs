//! The quick check for a stale pack, which runs beside a job.
//!
//! It costs one `stat` for each folder and for a sample of files. Times only say where to look:
//! a difference is always one of names or of contents, so a copied or touched tree has none.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use rayon::prelude::*;
use rustix::fs::{
    AtFlags, FileType, Stat, {self as at},
};
use rustix::io::Errno;
use stoker_format::{EntryId, Kind, ROOT};

use super::{Difference, DifferenceKind, without_bytecode};
use crate::error::{Context, Result, as_path};
use crate::pack::Pack;
use crate::pack::fingerprints::{Fingerprints, fingerprint};
use crate::pack::settings::Settings;
use crate::source::environment::BYTECODE_FOLDER;
use crate::source::exclude::Exclusions;
use crate::source::folder::{entry_of, is_packable, list_names, open_at};

const SAMPLED_FILES: usize = 64;
/// The threads wait for the metadata server, so their number need not fit the cores.
const THREADS: usize = 16;

struct StaleCheck<'a> {
    pack: &'a Pack,
    root: File,
    exclusions: Exclusions,
    fingerprints: Option<Fingerprints>,
}

/// Finds what was added to or removed from any folder, and changes in a sample of the files.
/// What cannot be read is passed over.
pub fn sampled(pack: &Pack, source: &Path) -> Result<BTreeSet<Difference>> {
    let index = &pack.index;
    let check = StaleCheck {
        pack,
        root: File::open(source).cannot("read", source)?,
        exclusions: Exclusions::of(index)?,
        fingerprints: Fingerprints::load(pack),
    };
    let mut files = fastrand::Rng::with_seed(0).choose_multiple(index.files(), SAMPLED_FILES);
    let ids = 0..index.entries.len() as EntryId;
    let mut folders: Vec<_> = ids.filter(|&id| index.entry(id).kind() == Kind::Directory).collect();
    if Settings::is_environment(index) {
        let is_named = |id, name: &str| index.name(index.entry(id)) == name.as_bytes();
        // A package that is installed again under its old version has only a new list of hashes.
        files.extend(index.files().filter(|&id| is_named(id, "RECORD")));
        folders.retain(|&id| !is_named(id, BYTECODE_FOLDER));
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(THREADS).build();
    let found = pool.map_err(std::io::Error::other).cannot("check", source)?.install(|| {
        let in_folders = folders.par_iter().flat_map_iter(|&id| check.folder(id));
        in_folders.chain(files.par_iter().filter_map(|&id| check.file(id))).collect()
    });
    Ok(without_bytecode(index, found))
}

impl StaleCheck<'_> {
    /// Follows a link, as the packer did if the entry is not one.
    fn stat(&self, path: &Path) -> rustix::io::Result<Stat> {
        at::statat(&self.root, path, AtFlags::EMPTY_PATH)
    }

    fn is_untouched(&self, id: EntryId, stat: &Stat) -> bool {
        let current = fingerprint(stat, SystemTime::now());
        entry_of(stat).mtime_ns == self.pack.index.entry(id).mtime_ns
            && self.fingerprints.as_ref().is_none_or(|known| known.matches(id, current))
    }

    fn file(&self, id: EntryId) -> Option<Difference> {
        let (path, packed) = (self.pack.entry_path(id), self.pack.index.entry(id));
        let stat = match self.stat(&path) {
            Err(Errno::NOENT) => return Some(Difference::new(DifferenceKind::Removed, path)),
            stat => stat.ok()?,
        };
        let has_same_ends = || {
            let blocks = packed.block_count();
            let ends = (0..blocks).step_by(blocks.saturating_sub(1).max(1) as usize);
            self.pack.contents().equals(id, ends, &open_at(&self.root, &path).ok()?).ok()
        };
        let is_same = entry_of(&stat).size == packed.size
            && (self.is_untouched(id, &stat) || has_same_ends()?);
        (!is_same).then(|| Difference::new(DifferenceKind::Changed, path))
    }

    /// A folder that is gone is reported by its parent.
    fn folder(&self, id: EntryId) -> Vec<Difference> {
        let (index, path) = (&self.pack.index, self.pack.entry_path(id));
        if id != ROOT && self.stat(&path).ok().is_none_or(|stat| self.is_untouched(id, &stat)) {
            return Vec::new();
        }
        let Ok(listing) = open_at(&self.root, &path).and_then(|folder| list_names(&folder)) else {
            return Vec::new();
        };
        let mut listing: HashMap<_, _> = listing.into_iter().collect();
        let mut differences = Vec::new();
        for child in index.children(index.entry(id)).map(|child| index.entry(child)) {
            let change = match (listing.remove(index.name(child)), child.kind()) {
                (None, _) => DifferenceKind::Removed,
                (Some(FileType::Directory), Kind::File) => DifferenceKind::Changed,
                (Some(FileType::RegularFile), Kind::Directory) => DifferenceKind::Changed,
                _ => continue,
            };
            differences.push(Difference::new(change, path.join(as_path(index.name(child)))));
        }
        let added = listing.into_iter().map(|(name, kind)| (path.join(as_path(&name)), kind));
        let added = added.filter(|(path, kind)| self.would_be_packed(path, *kind));
        differences.extend(added.map(|(path, _)| Difference::new(DifferenceKind::Added, path)));
        differences
    }

    fn would_be_packed(&self, path: &Path, listed: FileType) -> bool {
        let kind = match listed {
            FileType::Symlink | FileType::Unknown => {
                self.stat(path).map_or(listed, |stat| FileType::from_raw_mode(stat.st_mode))
            }
            known => known,
        };
        is_packable(kind) && !self.exclusions.matches(path, kind == FileType::Directory)
    }
}
