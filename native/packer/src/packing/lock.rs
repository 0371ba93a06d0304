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
        let path = folder.join(LOCK_NAME);
        loop {
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => {
                    return created.and_then(|f| Self::hold(path, f)).cannot("write in", folder);
                }
            }
            if let Some(host) = live_holder(&path)? {
                let folder = show(folder);
                fail!("{folder} is being written by another `stoker pack`{host}. Wait for it.");
            }
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.cannot("remove", &path)?,
            }
        }
    }

    fn hold(path: PathBuf, file: File) -> io::Result<Self> {
        let mut lock = Self { path, file, heartbeat: None };
        let has_flock = flock(&lock.file, FlockOperation::NonBlockingLockExclusive).is_ok();
        lock.file.write_all(holder_record(has_flock).as_bytes())?;
        let (file, (running, stop)) = (lock.file.try_clone()?, mpsc::channel());
        let beating = thread::spawn(move || {
            while stop.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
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

/// If the holder is alive, the words that say where it runs.
fn live_holder(path: &Path) -> Result<Option<String>> {
    // Opening the file anew makes an NFS client ask the server.
    let last_beat = || File::open(path).and_then(|file| file.metadata()?.modified()).ok();
    let Some(first_beat) = last_beat() else { return Ok(None) };
    let record = fs::read_to_string(path).unwrap_or_default();
    let host = record.lines().next().map_or(String::new(), |host| format!(" on {}", show(host)));
    match File::open(path).map(|file| flock(file, FlockOperation::NonBlockingLockShared)) {
        Ok(Err(Errno::AGAIN)) => return Ok(Some(host)),
        Ok(Ok(())) if record == holder_record(true) => return Ok(None),
        _ if first_beat.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) => return Ok(None),
        _ => {}
    }
    let start = Instant::now();
    while start.elapsed() < HEARTBEAT_TIMEOUT {
        interrupt::check()?;
        thread::sleep(HEARTBEAT / 4);
        match last_beat() {
            Some(beat) if beat == first_beat => {}
            changed => return Ok(changed.map(|_| host)),
        }
    }
    Ok(None)
}
