//! A run's private folder on one node, and the reclaiming of those that killed runs left.

use std::fs::{
    DirBuilder, File, {self},
};
use std::io::{
    Write, {self},
};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use memmap2::MmapOptions;
use rustix::fs::{FlockOperation, flock};
use stoker_packer::error::{Context, Result};
use stoker_packer::progress;
use stoker_protocol::counters;

use super::extraction;
use super::node_share::NodeShare;

/// Removed when dropped.
pub struct RunFolder {
    pub path: PathBuf,
    /// The path without the host name, which keeps nodes apart on a shared /tmp.
    pub prefix: PathBuf,
    pub node_share: NodeShare,
    /// Deepest first.
    created_parents: Vec<PathBuf>,
    /// The kernel drops the lock however the agent ends.
    lock: Option<File>,
}

impl RunFolder {
    pub fn create(local: &Path, run_id: &str, host: &str) -> io::Result<Self> {
        let missing = local.ancestors().take_while(|ancestor| !ancestor.exists());
        let mut folder = Self {
            path: local.join(format!("stoker-{run_id}-{host}")),
            prefix: local.join(format!("stoker-{run_id}-")),
            node_share: NodeShare::new(local, host),
            created_parents: missing.map(PathBuf::from).collect(),
            lock: None,
        };
        // A run that ends may take away a parent that it made, just as this one needs it.
        let create = || DirBuilder::new().mode(0o700).create(&folder.path);
        let with_parents = || fs::create_dir_all(local).and_then(|()| create());
        with_parents().or_else(|_| with_parents())?;
        let lock = folder.lock.insert(File::open(&folder.path)?);
        let _ = flock(lock, FlockOperation::LockExclusive);
        Ok(folder)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<File> {
        let path = self.path.join(name);
        let created =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
        created.and_then(|mut file| file.write_all(bytes).map(|()| file)).cannot("write", path)
    }

    /// Makes a file of zeros, and maps it for the agent and its readers to change.
    ///
    /// # Safety
    /// As for `map_for_good`.
    pub unsafe fn share<T>(&self, name: &str, bytes: usize) -> Result<&'static [T]> {
        // SAFETY: as the caller promises.
        unsafe { map_for_good(&self.write(name, &[])?, bytes) }.cannot("write in", &self.path)
    }

    /// Files that are open stay readable.
    pub fn remove(&self) {
        if let Err(error) = remove_run(&self.path).cannot("remove", &self.path) {
            progress::notice(&error.0);
        }
        self.node_share.sweep();
        for parent in &self.created_parents {
            let _ = fs::remove_dir(parent);
        }
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        if self.lock.is_some() || !self.created_parents.is_empty() {
            self.remove();
        }
    }
}

/// Maps the first `bytes` of a file for the rest of the agent's life. A shorter file gains zeros.
///
/// # Safety
/// `T` is an atomic integer, through which alone every process changes those bytes.
pub unsafe fn map_for_good<T>(file: &File, bytes: usize) -> io::Result<&'static [T]> {
    if file.metadata()?.len() < bytes as u64 {
        // Allocated now, since a store to a hole on a full disk would end the process.
        // SAFETY: the call takes only integers, and the descriptor is open.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, bytes as i64) } {
            0 => {}
            error => return Err(io::Error::from_raw_os_error(error)),
        }
    }
    let mapping = Box::leak(Box::new(MmapOptions::new().len(bytes).map_raw(file)?));
    // SAFETY: the mapping is aligned to a page, and is never removed.
    Ok(unsafe { std::slice::from_raw_parts(mapping.as_ptr().cast(), bytes / size_of::<T>()) })
}

/// Removes this user's folders on this host whose agent is gone, and returns their number.
pub fn reclaim(local: &Path, host: &str) -> usize {
    let entries = fs::read_dir(local).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| {
        let name = entry.file_name().into_string().unwrap_or_default();
        run_id(&name).is_some_and(|id| name == format!("stoker-{id}-{host}"))
    });
    ours.filter(|entry| is_abandoned(&entry.path()) && remove_run(&entry.path()).is_ok()).count()
}

pub fn is_own_folder(path: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    path.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
}

fn run_id(name: &str) -> Option<&str> {
    let (id, _) = name.strip_prefix("stoker-")?.split_once('-')?;
    (id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

fn is_abandoned(path: &Path) -> bool {
    // An agent writes its counters only once it has the lock.
    let has_started = path.join(counters::FILE_NAME).exists();
    let age =
        path.metadata().and_then(|found| found.modified()).ok().and_then(|t| t.elapsed().ok());
    let is_free = |file| flock(file, FlockOperation::NonBlockingLockExclusive).is_ok();
    is_own_folder(path)
        && (has_started || age > Some(Duration::from_secs(60)))
        && File::open(path).is_ok_and(is_free)
}

fn remove_run(path: &Path) -> io::Result<()> {
    let id = path.file_name().and_then(|name| run_id(name.to_str()?)).unwrap_or_default();
    let extracted = extraction::folder(path.parent().unwrap_or(path), id);
    let removed = if is_own_folder(&extracted) { extraction::remove(&extracted) } else { Ok(()) };
    // The agent's other threads may add a file until the folder itself is gone.
    let remove = || if path.exists() { fs::remove_dir_all(path) } else { Ok(()) };
    removed.and((0..10).fold(remove(), |done, _| done.or_else(|_| remove())))
}
