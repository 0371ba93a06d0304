//! Finds how a folder differs from a pack.

pub mod purge;
pub(crate) mod uninstalled;

use std::collections::BTreeSet;
use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;
use stoker_format::tree::Tree;
use stoker_format::{EntryId, Index, Kind, ROOT};

use crate::error::{Result, as_path, show};
use crate::pack::Pack;
use crate::pack::fingerprints::Fingerprints;
use crate::pack::settings::Settings;
use crate::progress;
use crate::source::environment::is_bytecode;
use crate::source::folder::Folder;

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    path: String,
    change: DifferenceKind,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
enum DifferenceKind {
    Added,
    Removed,
    Changed,
}

impl Difference {
    fn new(change: DifferenceKind, path: impl AsRef<Path>) -> Self {
        Self { path: show(path), change }
    }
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

/// Walks the whole folder and compares names, kinds, link targets and contents. A `quick` comparison
/// does not read the files that have their fingerprints still.
pub fn compare(pack: &Pack, source: &Path, quick: bool) -> Result<BTreeSet<Difference>> {
    let (folder, tree) = Folder::scan(source, &Settings::exclusions(&pack.index)?, None)?;
    let known = quick.then(|| Fingerprints::load(pack)).flatten();
    let index = &pack.index;
    let counterparts = counterparts(&tree, index);
    let bar = progress::bytes_bar("comparing", index.header.bytes);
    let compared = counterparts.par_iter().enumerate().map_init(
        || pack.contents(),
        |contents, (id, &packed)| {
            let (entry, path) = (tree.entry(id as EntryId), tree.path(id as EntryId));
            let path = as_path(&path);
            let Some(packed) = packed else {
                return Ok(Some(Difference::new(DifferenceKind::Added, path)));
            };
            let old = index.entry(packed);
            let mut same = entry.kind() == old.kind();
            if same && entry.kind() == Kind::Symlink {
                same = tree.link_target(id as EntryId) == index.link_target(old);
            } else if same && entry.kind() == Kind::File {
                let is_untouched = entry.mtime_ns == old.mtime_ns
                    && known.as_ref().is_some_and(|it| it.matches(packed, folder.fingerprints[id]));
                same = entry.size == old.size
                    && (is_untouched
                        || contents.equals(packed, 0..old.block_count(), &folder.open(path)?)?);
                bar.inc(old.size);
            }
            Ok((!same).then(|| Difference::new(DifferenceKind::Changed, path)))
        },
    );
    let mut differences: BTreeSet<_> =
        compared.filter_map(Result::transpose).collect::<Result<_>>()?;
    let removed = unmatched(index, &counterparts).into_iter();
    differences
        .extend(removed.map(|id| Difference::new(DifferenceKind::Removed, pack.entry_path(id))));
    Ok(without_bytecode(index, differences))
}

/// An environment's pack has bytecode of its own, and Python adds to the source's as it runs.
fn without_bytecode(index: &Index, mut found: BTreeSet<Difference>) -> BTreeSet<Difference> {
    if Settings::is_environment(index) {
        found.retain(|difference| !is_bytecode(difference.path.as_ref()));
    }
    found
}
