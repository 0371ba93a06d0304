//! Refuses to drop a file whose only copy may be in the old pack, as after a scratch purge.

use std::collections::HashSet;
use std::fs::{
    File, {self},
};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustix::fs::{
    AtFlags, {self as at},
};
use stoker_format::codec::Codec;
use stoker_format::tree::Tree;
use stoker_format::{Entry, EntryId, Kind};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::reuse::Reused;
use crate::compare::uninstalled;
use crate::error::{Result, as_path, fail, show};
use crate::pack::fingerprints::Fingerprints;
use crate::pack::settings::Settings;
use crate::pack::{Pack, PackReader};
use crate::source::environment::{is_bytecode, is_environment};
use crate::source::folder::{entry_of, open_at};
use crate::{compare, interrupt};
use stoker_protocol::datasets::status::Status;

/// The pack that is being replaced, and what to tell a user who would lose its files.
pub struct LossGuard<'a> {
    pub old: &'a Pack,
    pub remedy: &'a str,
}

impl LossGuard<'_> {
    /// In the pack's own folder, a file of the same name is the successor of the packed one. In
    /// any other, only the same contents are. `is_generated` means that names may go from its own.
    pub fn check_folder(
        &self,
        root: &Path,
        tree: &Tree,
        reused: &Reused,
        is_generated: bool,
    ) -> Result<()> {
        let index = &self.old.index;
        let real = |path| fs::canonicalize(path).ok();
        let is_own = real(as_path(index.source)) == real(root);
        let counterparts = compare::counterparts(tree, index);
        let gone = compare::unmatched(index, &counterparts);
        let is_succeeded = |id: EntryId, packed: EntryId| {
            let is_file = tree.entry(id).kind() == Kind::File;
            (is_own && is_file) || reused.contains(id) || index.entry(packed).kind() != Kind::File
        };
        let pairs = (0..).zip(counterparts).filter_map(|(id, packed)| Some((id, packed?)));
        let mut doubtful =
            Vec::from_iter(pairs.filter(|&(id, old)| !is_succeeded(id, old)).map(|(_, old)| old));
        if !(is_own && is_generated) {
            doubtful.extend(&gone);
        }
        if !gone.is_empty() && is_environment(root) {
            let uninstalled = uninstalled::files(self.old, root, &gone);
            doubtful.retain(|&id| !uninstalled.contains(&self.old.entry_path(id)));
        }
        doubtful = self.worth_keeping(doubtful);
        doubtful = self.missing_from(root, doubtful, is_own);
        self.refuse(if is_own { doubtful } else { self.missing_from_old_source(doubtful) })
    }

    /// `tree` has been written with `dictionary`, and `digests` are of all that the archives hold.
    pub fn check_archives(&self, tree: &Tree, dictionary: &[u8], digests: &[u64]) -> Result<()> {
        let index = &self.old.index;
        let stored_form = |file: &Entry| (file.size, file.checksum, file.codec);
        let is_comparable = |file: &&Entry| {
            let has_other_dictionary =
                || file.codec == Codec::ZstdDictionary as u8 && dictionary != index.dictionary;
            file.kind() == Kind::File && !has_other_dictionary()
        };
        let stored: HashSet<_> =
            tree.entries.iter().filter(is_comparable).map(stored_form).collect();
        let unlike = (0..).zip(index.entries).filter(|(_, entry)| {
            entry.kind() != Kind::File || !stored.contains(&stored_form(entry))
        });
        let doubtful = self.worth_keeping(unlike.map(|(id, _)| id).collect());
        let digests: HashSet<_> = digests.iter().collect();
        let doubtful = self.without(doubtful, |contents, id| {
            self.digest(contents, id).is_some_and(|digest| digests.contains(&digest))
        });
        self.refuse(self.missing_from_old_source(doubtful))
    }

    fn worth_keeping(&self, mut ids: Vec<EntryId>) -> Vec<EntryId> {
        let has_bytecode = Settings::is_environment(&self.old.index);
        ids.retain(|&id| {
            self.old.index.entry(id).kind() != Kind::Directory
                && !(has_bytecode && is_bytecode(&self.old.entry_path(id)))
        });
        ids
    }

    fn missing_from_old_source(&self, ids: Vec<EntryId>) -> Vec<EntryId> {
        self.missing_from(as_path(self.old.index.source), ids, false)
    }

    /// Those of `ids` that `root` does not have at their paths.
    fn missing_from(&self, root: &Path, ids: Vec<EntryId>, may_differ: bool) -> Vec<EntryId> {
        if ids.is_empty() {
            return ids;
        }
        let Ok(root) = File::open(root) else { return ids };
        let known = Fingerprints::load(self.old);
        self.without(ids, |contents, id| {
            let (packed, path): (_, PathBuf) = (self.old.index.entry(id), self.old.entry_path(id));
            if packed.kind() == Kind::Symlink {
                return at::statat(&root, &path, AtFlags::SYMLINK_NOFOLLOW).is_ok();
            }
            let Ok(stat) = at::statat(&root, &path, AtFlags::empty()) else { return false };
            let found = entry_of(&stat);
            let is_untouched = found.mtime_ns == packed.mtime_ns
                && known
                    .as_ref()
                    .is_some_and(|known| known.matches(id, Status::from(stat).fingerprint()));
            let is_equal = || {
                open_at(&root, &path).is_ok_and(|file| {
                    contents.equals(id, 0..packed.block_count(), &file).unwrap_or(false)
                })
            };
            found.kind() == Kind::File
                && (may_differ || (found.size == packed.size && (is_untouched || is_equal())))
        })
    }

    fn without(
        &self,
        mut ids: Vec<EntryId>,
        has_copy: impl Fn(&PackReader, EntryId) -> bool + Sync,
    ) -> Vec<EntryId> {
        ids.sort_by_key(|&id| {
            (self.old.index.entry(id).partition, self.old.index.entry(id).offset)
        });
        let unless_copied = |contents: &mut PackReader, id| (!has_copy(contents, id)).then_some(id);
        ids.into_par_iter().map_init(|| self.old.contents(), unless_copied).flatten().collect()
    }

    /// Of a file's contents or a link's target.
    fn digest(&self, contents: &PackReader, id: EntryId) -> Option<u64> {
        let (entry, mut digest) = (self.old.index.entry(id), Xxh3::new());
        if entry.kind() == Kind::Symlink {
            return Some(xxh3_64(self.old.index.link_target(entry)));
        }
        let add = |block: &[u8]| {
            digest.update(block);
            Ok(())
        };
        contents.stream(id, add).ok().map(|()| digest.digest())
    }

    fn refuse(&self, lost: Vec<EntryId>) -> Result<()> {
        interrupt::check()?;
        let Some(&first) = lost.iter().min() else { return Ok(()) };
        fail!(
            "repacking {} would lose {} of its {} files, which the source does not have (such as \
             {}). {}",
            show(&self.old.folder),
            lost.len(),
            self.old.index.header.files,
            show(self.old.entry_path(first)),
            self.remedy,
        )
    }
}
