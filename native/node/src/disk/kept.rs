//! Files that `--keep` leaves for later runs. A run takes hard links to them, so removing
//! one here never disturbs a run that is using it.
//!
//! A partition has a checksum. A copy of a cached file has none, and a crash of the node could leave it
//! half written, so it is kept under a name that holds only until the next boot.

use std::collections::HashMap;
use std::fs::{
    DirBuilder, File, {self},
};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use stoker_format::layout::PARTITION_SUFFIX;
use stoker_protocol::tuning::KEPT_LIFETIME;

use super::free_space::allocated_bytes;
use super::run_folder::is_own_folder;

static BOOT: LazyLock<String> = LazyLock::new(|| {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.map_or_else(|_| fastrand::u64(..).to_string(), |id| id.trim().into())
});

pub struct Kept {
    folder: PathBuf,
}

pub struct KeptFile {
    pub name: String,
    pub inode: u64,
    pub bytes: u64,
    age: Duration,
    /// `None` for a partition.
    boot: Option<String>,
    is_in_use: bool,
    path: PathBuf,
}

impl Kept {
    pub fn new(local: &Path, host: &str) -> Self {
        let user = rustix::process::geteuid().as_raw();
        Self { folder: local.join(format!("stoker-kept-{user}-{host}")) }
    }

    pub fn bytes(&self) -> u64 {
        self.entries().iter().map(|entry| entry.bytes).sum()
    }

    /// The caller must verify a partition.
    pub fn lend(&self, name: &str, to: &Path) -> bool {
        is_own_folder(&self.folder) && fs::hard_link(self.path_of(name), to).is_ok()
    }

    /// Replaces any other file of that name, which may hold less.
    pub fn keep(&self, name: &str, from: &Path) -> bool {
        let _ = DirBuilder::new().mode(0o700).create(&self.folder);
        if !is_own_folder(&self.folder) {
            return false;
        }
        let path = self.path_of(name);
        let _ = fs::remove_file(&path);
        (fs::hard_link(from, &path).is_ok() || path.exists())
            && File::open(path).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    pub fn expire(&self) {
        self.discard_if(|it| {
            it.age > KEPT_LIFETIME || it.boot.as_ref().is_some_and(|it| *it != *BOOT)
        });
    }

    pub fn discard(&self, name: &str) {
        is_own_folder(&self.folder).then(|| fs::remove_file(self.path_of(name)));
    }

    /// Of the cached files that no run is using, keeps the newest that fit. Returns what they take.
    pub fn shrink_unused(&self, most_bytes: u64) -> u64 {
        let mut kept_bytes = 0;
        self.discard_if(|it| {
            let bytes = if it.boot.is_some() && !it.is_in_use { it.bytes } else { 0 };
            let fits = kept_bytes + bytes <= most_bytes;
            kept_bytes += if fits { bytes } else { 0 };
            !fits
        });
        kept_bytes
    }

    pub fn clear(&self) {
        self.discard_if(|_| true);
    }

    /// Keeps the newest partitions, as far as what they hold beyond `wanted_bytes` fits in
    /// `spare_bytes`.
    pub fn shrink(&self, wanted_bytes: &HashMap<&str, u64>, mut spare_bytes: u64) {
        self.discard_if(|entry| {
            // A trailer, and the rounding to the file system's blocks.
            const OVERHEAD_BYTES: u64 = 256 << 10;
            let wanted = wanted_bytes.get(&*entry.name).map_or(0, |bytes| bytes + OVERHEAD_BYTES);
            let left = spare_bytes.checked_sub(entry.bytes.saturating_sub(wanted));
            spare_bytes = left.unwrap_or(spare_bytes);
            left.is_none()
        });
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.folder.join(if name.ends_with(PARTITION_SUFFIX) {
            name.into()
        } else {
            format!("{name}@{}", *BOOT)
        })
    }

    fn discard_if(&self, mut is_unwanted: impl FnMut(&KeptFile) -> bool) {
        for entry in self.entries().iter().filter(|entry| is_unwanted(entry)) {
            let _ = fs::remove_file(&entry.path);
        }
        if is_own_folder(&self.folder) {
            let _ = fs::remove_dir(&self.folder);
        }
    }

    /// Newest first.
    pub fn entries(&self) -> Vec<KeptFile> {
        let listing =
            is_own_folder(&self.folder).then(|| fs::read_dir(&self.folder).ok()).flatten();
        let describe = |found: fs::DirEntry| {
            let status = found.metadata().ok()?;
            let whole = found.file_name().into_string().ok()?;
            let (name, boot) =
                whole.split_once('@').map_or((&*whole, None), |it| (it.0, Some(it.1.into())));
            Some(KeptFile {
                name: name.into(),
                boot,
                is_in_use: status.nlink() > 1,
                path: found.path(),
                inode: status.ino(),
                bytes: allocated_bytes(&status),
                age: status.modified().ok()?.elapsed().unwrap_or_default(),
            })
        };
        let mut entries: Vec<_> =
            listing.into_iter().flatten().flatten().filter_map(describe).collect();
        entries.sort_by_key(|entry| entry.age);
        entries
    }
}
