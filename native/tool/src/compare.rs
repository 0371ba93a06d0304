//! Finds how a folder differs from a pack.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;
use stoker_format::tree::Tree;
use stoker_format::{EntryId, Index, Kind, ROOT};

use crate::error::{Context, Result, as_path, show};
use crate::pack::Pack;
use crate::progress;
use crate::source::folder::{Folder, entry_of};

const SAMPLED_FILES: usize = 64;
const LISTED_NAMES: usize = 10_000;

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    path: String,
    change: Change,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
enum Change {
    Added,
    Removed,
    Changed,
}

fn difference(change: Change, path: impl AsRef<Path>) -> Difference {
    Difference { path: show(path), change }
}

/// For each entry of `tree`, the entry with the same path in `index`.
pub fn counterparts(tree: &Tree, index: &Index) -> Vec<Option<EntryId>> {
    let mut found = vec![Some(ROOT)];
    for id in 1..tree.entries.len() as EntryId {
        let parent = found[tree.entry(id).parent as usize];
        found.push(parent.and_then(|parent| index.child(parent, tree.name(id))));
    }
    found
}

/// The entries of `index` that are nobody's counterpart.
pub fn unmatched(index: &Index, counterparts: &[Option<EntryId>]) -> Vec<EntryId> {
    let mut matched = vec![false; index.entries.len()];
    counterparts.iter().flatten().for_each(|&id| matched[id as usize] = true);
    (0..).zip(matched).filter(|(_, matched)| !matched).map(|(id, _)| id).collect()
}

/// Walks the whole folder and compares names, kinds, link targets and contents.
pub fn complete(pack: &Pack, source: &Path) -> Result<BTreeSet<Difference>> {
    let (folder, tree) = Folder::scan(source)?;
    let index = &pack.index;
    let counterparts = counterparts(&tree, index);
    let bar = progress::bytes_bar("comparing", index.header.bytes);
    let compared = counterparts.par_iter().enumerate().map_init(
        || pack.contents(),
        |contents, (id, &packed)| {
            let (entry, path) = (tree.entry(id as EntryId), tree.path(id as EntryId));
            let path = as_path(&path);
            let Some(packed) = packed else { return Ok(Some(difference(Change::Added, path))) };
            let old = index.entry(packed);
            let mut same = entry.kind() == old.kind();
            if same && entry.kind() == Kind::Symlink {
                same = tree.link_target(id as EntryId) == index.link_target(old);
            } else if same && entry.kind() == Kind::File {
                let mut file = folder.open(path)?;
                same = entry.size == old.size;
                contents.stream(packed, |block| {
                    same = same && continues_with(&mut file, block).cannot("read", path)?;
                    Ok(())
                })?;
                bar.inc(old.size);
            }
            Ok((!same).then(|| difference(Change::Changed, path)))
        },
    );
    let mut differences: BTreeSet<_> =
        compared.filter_map(Result::transpose).collect::<Result<_>>()?;
    let removed = unmatched(index, &counterparts).into_iter();
    differences.extend(removed.map(|id| difference(Change::Removed, pack.entry_path(id))));
    Ok(differences)
}

fn continues_with(file: &mut File, block: &[u8]) -> std::io::Result<bool> {
    let mut found = Vec::with_capacity(block.len());
    file.take(block.len() as u64).read_to_end(&mut found)?;
    Ok(found == block)
}

/// Costs a bounded number of calls: the top-level names, the size and time of a seeded sample of
/// files, and the names in those files' folders where a folder's time has changed.
pub fn sampled(pack: &Pack, source: &Path) -> Result<BTreeSet<Difference>> {
    let index = &pack.index;
    let now = |id| rustix::fs::stat(source.join(pack.entry_path(id))).map(|stat| entry_of(&stat));
    let mut differences = BTreeSet::new();
    let mut folders = BTreeSet::new();
    for id in fastrand::Rng::with_seed(0).choose_multiple(index.files(), SAMPLED_FILES) {
        let old = index.entry(id);
        folders.insert(old.parent);
        let change = match now(id) {
            Ok(new) if (new.size, new.mtime_ns) == (old.size, old.mtime_ns) => continue,
            Ok(_) => Change::Changed,
            Err(_) => Change::Removed,
        };
        differences.insert(difference(change, pack.entry_path(id)));
    }
    let top_level = index.children(index.entry(ROOT)).take(SAMPLED_FILES);
    folders.extend(top_level.filter(|&id| index.entry(id).kind() == Kind::Directory));
    folders.remove(&ROOT);
    folders.retain(|&id| now(id).is_ok_and(|new| new.mtime_ns != index.entry(id).mtime_ns));

    let mut names_left = LISTED_NAMES;
    for id in std::iter::once(ROOT).chain(folders) {
        let path = pack.entry_path(id);
        let listing = fs::read_dir(source.join(&path)).cannot("list", source.join(&path))?;
        let mut names = BTreeSet::new();
        for child in listing.take(names_left).flatten() {
            names_left -= 1;
            if child.file_type().is_ok_and(|t| t.is_file() || t.is_dir() || t.is_symlink()) {
                names.insert(child.file_name().into_vec());
            }
        }
        for child in index.children(index.entry(id)) {
            if !names.remove(index.name(index.entry(child))) && names_left > 0 {
                differences.insert(difference(Change::Removed, pack.entry_path(child)));
            }
        }
        let added = names.iter().map(|name| path.join(as_path(name)));
        differences.extend(added.map(|path| difference(Change::Added, path)));
        if names_left == 0 {
            break;
        }
    }
    Ok(differences)
}
