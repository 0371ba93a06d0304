//! Tells whether a name that a pack's source lacks took data with it, of which the pack may now hold
//! the only copy.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use stoker_format::{EntryId, Index, Kind};

use super::uninstalled;
use crate::error::{as_path, show};
use crate::pack::Pack;
use crate::pack::settings::Settings;
use crate::source::environment::is_bytecode;

pub struct PurgeJudge {
    pack: PathBuf,
    source: PathBuf,
    uninstalled: OnceLock<HashSet<PathBuf>>,
}

impl PurgeJudge {
    pub fn new(pack: &Path, source: &Path) -> Self {
        Self { pack: pack.into(), source: source.into(), uninstalled: OnceLock::new() }
    }

    /// Why a run must stop, if that is so, now that `gone` is missing from the source.
    pub fn objection(&self, index: &Index, gone: EntryId) -> Option<String> {
        let (is_environment, mut pending) = (Settings::is_environment(index), vec![gone]);
        while let Some(id) = pending.pop() {
            let (entry, path) = (index.entry(id), index.path(id));
            let is_excused = || is_bytecode(as_path(&path)) || self.was_uninstalled(as_path(&path));
            if entry.kind() == Kind::Directory {
                pending.extend(index.children(entry));
            } else if !(is_environment && is_excused()) {
                return Some(format!(
                    "{} is in the pack {}, but is gone from its folder. If it was purged, read the \
                     pack alone with --snapshot. If you deleted it, repack with \
                     `stoker pack --allow-loss`.",
                    show(self.source.join(as_path(&path))),
                    show(&self.pack),
                ));
            }
        }
        None
    }

    fn was_uninstalled(&self, path: &Path) -> bool {
        let find = || {
            let Ok(pack) = Pack::open_index(&self.pack) else { return HashSet::new() };
            let is_gone = |id| self.source.join(pack.entry_path(id)).symlink_metadata().is_err();
            let records = uninstalled::records(&pack.index).filter(|&id| is_gone(id));
            uninstalled::files(&pack, &self.source, &Vec::from_iter(records))
        };
        self.uninstalled.get_or_init(find).contains(path)
    }
}
