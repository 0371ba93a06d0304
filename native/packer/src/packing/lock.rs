//! Keeps a second packer out of a pack's folder, on any node and any file system.
//!
//! `flock` may be node-local or missing, as under Lustre's `localflock` and `noflock`. So the lock
//! is the existence of a file, whose holder touches it every second. `flock` only speeds up the
//! answer. A holder that is wrongly taken for dead does no harm: see [`super::output`].

use std::fs::{
    File, {self},
};
use std::io::{
    ErrorKind, Write, {self},
};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{
    RecvTimeoutError, Sender, {self},
};
use std::thread::{
    JoinHandle, {self},
};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::error::{Context, Result, fail, show};
use crate::interrupt;

pub const LOCK_NAME: &str = ".pack-lock";
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a lock on another node is watched for a heartbeat.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(15);
/// A lock this old is not watched at all. It is long, since the nodes' clocks may differ.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

pub struct Lock {
    path: PathBuf,
    file: File,
    /// Dropping the sender ends the thread.
    heartbeat: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Lock {
    pub fn acquire(folder: &Path) -> Result<Self> {
        let refuse = |path: &Path| {
            let Some(host) = live_holder(path)? else { return Ok(false) };
            fail!("{} is being written by another `stoker pack`{host}. Wait for it.", show(folder))
        };
        Ok(Self::unless_held(folder, refuse)?.expect("a holder is an error"))
    }

    /// Tells at once, by this host's clock if need be.
    pub fn try_acquire(folder: &Path) -> Result<Option<Self>> {
        Self::unless_held(folder, |path| Ok(is_held(path, HEARTBEAT_TIMEOUT)))
    }

    fn unless_held(folder: &Path, is_held: impl Fn(&Path) -> Result<bool>) -> Result<Option<Self>> {
        let path = folder.join(LOCK_NAME);
        loop {
            match Self::create(path.clone(), HEARTBEAT) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => return created.map(Some).cannot("write in", folder),
            }
            let judged = fs::metadata(&path).map(|it| it.ino()).ok();
            if is_held(&path)? {
                return Ok(None);
            }
            // Its holder may have left it to a third meanwhile.
            if judged.is_none() || judged != fs::metadata(&path).map(|it| it.ino()).ok() {
                continue;
            }
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.cannot("remove", &path)?,
            }
        }
    }

    /// Fails if there is such a file.
    pub fn create(path: PathBuf, heartbeat: Duration) -> io::Result<Self> {
        let mut lock = Self { file: File::create_new(&path)?, path, heartbeat: None };
        let is_locked = flock(&lock.file, FlockOperation::NonBlockingLockExclusive).is_ok();
        lock.file.write_all(holder_record(is_locked).as_bytes())?;
        let (file, (running, stop)) = (lock.file.try_clone()?, mpsc::channel());
        let beating = thread::spawn(move || {
            while stop.recv_timeout(heartbeat) == Err(RecvTimeoutError::Timeout) {
                let _ = file.set_modified(SystemTime::now());
            }
        });
        lock.heartbeat = Some((running, beating));
        Ok(lock)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((running, beating)) = self.heartbeat.take() {
            drop(running);
            let _ = beating.join();
        }
        let (own, named) = (self.file.metadata(), fs::metadata(&self.path));
        if own.is_ok_and(|own| named.is_ok_and(|named| named.ino() == own.ino())) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The host's name and, if the holder has an `flock`, the id of the kernel that knows of it.
fn holder_record(has_flock: bool) -> String {
    let boot_id = has_flock.then(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("{host}\n{}", boot_id.flatten().unwrap_or_default())
}

/// Tells at once. A holder that `flock` cannot judge lives if its heartbeat is within `timeout`.
pub fn is_held(path: &Path, timeout: Duration) -> bool {
    let is_recent = |beat: SystemTime| !beat.elapsed().is_ok_and(|age| age > timeout);
    has_flock(path).unwrap_or_else(|| last_beat(path).is_some_and(is_recent))
}

/// `None` if this kernel may not know of the holder's `flock`.
fn has_flock(path: &Path) -> Option<bool> {
    let file = File::open(path).ok()?;
    match flock(&file, FlockOperation::NonBlockingLockShared) {
        Err(Errno::AGAIN) => Some(true),
        Ok(()) if io::read_to_string(file).ok()? == holder_record(true) => Some(false),
        _ => None,
    }
}

/// Opening the file anew makes an NFS client ask the server.
fn last_beat(path: &Path) -> Option<SystemTime> {
    File::open(path).and_then(|file| file.metadata()?.modified()).ok()
}

/// If the holder is alive, the words that say where it runs.
fn live_holder(path: &Path) -> Result<Option<String>> {
    let Some(first_beat) = last_beat(path) else { return Ok(None) };
    let record = fs::read_to_string(path).unwrap_or_default();
    let host = record.lines().next().map_or(String::new(), |host| format!(" on {}", show(host)));
    match has_flock(path) {
        Some(is_held) => return Ok(is_held.then_some(host)),
        None if first_beat.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) => return Ok(None),
        None => {}
    }
    let start = Instant::now();
    while start.elapsed() < HEARTBEAT_TIMEOUT {
        interrupt::check()?;
        thread::sleep(HEARTBEAT / 4);
        match last_beat(path) {
            Some(beat) if beat == first_beat => {}
            changed => return Ok(changed.map(|_| host)),
        }
    }
    Ok(None)
}
