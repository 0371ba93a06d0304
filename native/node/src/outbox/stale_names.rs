//! Keeps this node's cache of names from showing the job what another node has since changed for it.
//!
//! NFS, MooseFS and others go on trusting a name, or its absence, for a while. A process that has
//! been shown the result of a waiting operation must not see the state before it again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use stoker_packer::error::as_path;
use stoker_protocol::outputs::Serial;

#[derive(Default)]
pub struct StaleNames(Mutex<BTreeMap<Serial, BTreeSet<Vec<u8>>>>);

impl StaleNames {
    /// This node has been told what the operation `serial` leaves at `path`.
    pub fn note(&self, serial: Serial, path: &[u8]) {
        self.lock().entry(serial).or_default().insert(path.into());
    }

    /// This node is carrying the operation out itself.
    pub fn forget(&self, serial: Serial) {
        self.lock().remove(&serial);
    }

    pub fn refresh(&self, committed: Serial) {
        let mut noted = self.lock();
        let later = noted.split_off(&(committed + 1));
        let due =
            BTreeSet::from_iter(std::mem::replace(&mut *noted, later).into_values().flatten());
        drop(noted);
        due.iter().for_each(|path| look_up_again(as_path(path)));
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Serial, BTreeSet<Vec<u8>>>> {
        self.0.lock().expect("a panic aborts")
    }
}

/// FUSE asks its server about a name that is to be created, and a link from another file system
/// then fails. NFS checks a folder's names when the folder is opened.
pub fn look_up_again(path: &Path) {
    let _ = path.parent().map(File::open);
    let _ = fs::hard_link("/proc/self", path);
    let flags = AtFlags::STATX_FORCE_SYNC | AtFlags::SYMLINK_NOFOLLOW;
    let _ = statx(CWD, path, flags, StatxFlags::BASIC_STATS);
}
