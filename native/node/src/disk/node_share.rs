//! The folder in which one user's concurrent runs on a node find each other's staged files, and
//! their reservations of space. Each entry is a hard link to a file in a run's folder, so the link
//! count tells whether any run still uses it.

use std::collections::{HashMap, HashSet};
use std::fs::{
    DirBuilder, DirEntry, File, {self},
};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use stoker_protocol::tuning::NODE_LOCK_TIMEOUT;

use super::free_space::allocated_bytes;
use super::kept::Kept;
use super::run_folder::is_own_folder;

pub const RESERVATION_SUFFIX: &str = ".reservation";

pub struct NodeShare {
    folder: PathBuf,
    pub kept: Kept,
}

/// What one run means to stage. Runs of the same packs stage the same files.
#[derive(Serialize, Deserialize)]
pub struct Reservation {
    pub packs: Vec<String>,
    pub bytes: u64,
}

impl NodeShare {
    pub fn new(local: &Path, host: &str) -> Self {
        let user = rustix::process::geteuid().as_raw();
        let folder = local.join(format!("stoker-staged-{user}-{host}"));
        Self { folder, kept: Kept::new(local, host) }
    }

    /// Makes the folder if need be, and locks it. The caller must publish something to keep it.
    pub fn join(&self) -> Option<File> {
        // The last run to end may remove it in between.
        (0..3).find_map(|_| {
            let _ = DirBuilder::new().mode(0o700).create(&self.folder);
            self.lock().filter(|lock| lock.metadata().is_ok_and(|status| status.nlink() > 0))
        })
    }

    /// Excludes other runs until the result is dropped.
    pub fn lock(&self) -> Option<File> {
        let lock = is_own_folder(&self.folder).then(|| File::open(&self.folder))?.ok()?;
        let start = Instant::now();
        while flock(&lock, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK)
            && start.elapsed() < NODE_LOCK_TIMEOUT
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        Some(lock)
    }

    pub fn lend(&self, name: &str, to: &Path) -> bool {
        is_own_folder(&self.folder) && fs::hard_link(self.folder.join(name), to).is_ok()
    }

    pub fn publish(&self, name: &str, from: &Path) {
        if is_own_folder(&self.folder) {
            let _ = fs::hard_link(from, self.folder.join(name));
        }
    }

    /// Removes what no run uses any more.
    pub fn sweep(&self) {
        let Some(_lock) = self.lock() else { return };
        let kept: HashSet<_> = self.kept.entries().iter().map(|entry| entry.inode).collect();
        for entry in self.entries() {
            let links = entry.metadata().map(|it| it.nlink() - u64::from(kept.contains(&it.ino())));
            if links.is_ok_and(|links| links <= 1) {
                let _ = fs::remove_file(entry.path());
            }
        }
        let _ = fs::remove_dir(&self.folder);
    }

    /// The files that are staged or kept here, with the space that each takes.
    pub fn files(&self) -> HashMap<String, u64> {
        let staged = self.entries().filter_map(|entry| {
            Some((entry.file_name().into_string().ok()?, allocated_bytes(&entry.metadata().ok()?)))
        });
        self.kept.entries().into_iter().map(|kept| (kept.name, kept.bytes)).chain(staged).collect()
    }

    /// What running runs of other packs than `packs` have reserved.
    pub fn reserved_by_others(&self, packs: &[String]) -> u64 {
        let is_reservation =
            |entry: &DirEntry| entry.file_name().to_string_lossy().ends_with(RESERVATION_SUFFIX);
        let read = |entry: DirEntry| serde_json::from_slice(&fs::read(entry.path()).ok()?).ok();
        let mut largest = HashMap::<_, u64>::new();
        for Reservation { packs, bytes } in self.entries().filter(is_reservation).filter_map(read) {
            let known = largest.entry(packs).or_default();
            *known = bytes.max(*known);
        }
        largest.remove(packs);
        largest.values().sum()
    }

    fn entries(&self) -> impl Iterator<Item = DirEntry> {
        let listing = is_own_folder(&self.folder).then(|| fs::read_dir(&self.folder).ok());
        listing.flatten().into_iter().flatten().flatten()
    }
}
