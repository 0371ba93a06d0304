//! Partitions that `--keep` leaves for later runs. A run takes hard links to them, so removing
//! one here never disturbs a run that is using it.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::folder::is_own_folder;

/// Counted from the last run that kept the partition.
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Kept {
    folder: PathBuf,
}

struct Entry {
    name: String,
    bytes: u64,
    age: Duration,
}

impl Kept {
    pub fn new(local: &Path, host: &str) -> Self {
        let user = rustix::process::geteuid().as_raw();
        Self { folder: local.join(format!("stoker-kept-{user}-{host}")) }
    }

    pub fn bytes(&self) -> u64 {
        self.entries().iter().map(|entry| entry.bytes).sum()
    }

    /// The caller must verify what it gets.
    pub fn lend(&self, name: &str, to: &Path) -> bool {
        is_own_folder(&self.folder) && fs::hard_link(self.folder.join(name), to).is_ok()
    }

    pub fn keep(&self, name: &str, from: &Path) -> bool {
        let _ = DirBuilder::new().mode(0o700).create(&self.folder);
        let path = self.folder.join(name);
        is_own_folder(&self.folder)
            && (fs::hard_link(from, &path).is_ok() || path.exists())
            && File::open(path).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    pub fn discard(&self, name: &str) {
        let _ = fs::remove_file(self.folder.join(name));
    }

    pub fn expire(&self) {
        self.discard_if(|entry| entry.age > LIFETIME);
    }

    pub fn clear(&self) {
        self.discard_if(|_| true);
    }

    /// Keeps the newest of the partitions that are not `wanted`, up to `spare_bytes`.
    pub fn shrink(&self, wanted: &HashSet<String>, spare_bytes: u64) {
        let mut other_bytes = 0;
        self.discard_if(|entry| {
            other_bytes += if wanted.contains(&entry.name) { 0 } else { entry.bytes };
            !wanted.contains(&entry.name) && other_bytes > spare_bytes
        });
    }

    fn discard_if(&self, mut is_unwanted: impl FnMut(&Entry) -> bool) {
        let entries = self.entries();
        entries
            .iter()
            .filter(|entry| is_unwanted(entry))
            .for_each(|entry| self.discard(&entry.name));
        if is_own_folder(&self.folder) {
            let _ = fs::remove_dir(&self.folder);
        }
    }

    /// Newest first.
    fn entries(&self) -> Vec<Entry> {
        let listing =
            is_own_folder(&self.folder).then(|| fs::read_dir(&self.folder).ok()).flatten();
        let describe = |found: fs::DirEntry| {
            let status = found.metadata().ok()?;
            let age = status.modified().ok()?.elapsed().unwrap_or_default();
            Some(Entry { name: found.file_name().into_string().ok()?, bytes: status.len(), age })
        };
        let mut entries: Vec<_> =
            listing.into_iter().flatten().flatten().filter_map(describe).collect();
        entries.sort_by_key(|entry| entry.age);
        entries
    }
}
