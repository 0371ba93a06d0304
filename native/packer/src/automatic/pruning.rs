//! Keeps a user's automatic packs within their room. It never removes what another run is reading.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use stoker_protocol::tuning::{PACK_LIFETIME, PACK_SAFE_FROM_OTHERS};

use super::increment::IncrementName;
use super::{PackFolder, PackHome, PackListing, is_reading};
use crate::error::{Context, Result};
use crate::packing::lock::Lock;

/// The right to add to a home and to prune it, which one run has at a time.
pub struct HomeLock {
    run: String,
    /// Least recently used first, each with the time since then.
    packs: Vec<(PackFolder, PackListing, Duration)>,
    _lock: Lock,
}

impl HomeLock {
    /// `None` if another run has it. What killed runs left goes, and so do packs that have expired.
    pub fn try_acquire(home: &PackHome, run: &str) -> Result<Option<Self>> {
        let Some(_lock) = Lock::try_acquire(&home.0)? else { return Ok(None) };
        let mut held = Self { _lock, run: run.into(), packs: Vec::new() };
        for folder in home.packs() {
            let (idle, listing) = (folder.used_at().elapsed().unwrap_or_default(), folder.list());
            listing.drafts.iter().for_each(|draft| _ = fs::remove_dir_all(draft));
            let dead = listing.other_readers(Some(run)).filter(|it| !is_reading(it));
            dead.for_each(|reader| _ = fs::remove_file(reader));
            held.packs.push((folder, listing, idle));
        }
        held.packs.sort_by_key(|it| std::cmp::Reverse(it.2));
        held.prune(0, PACK_LIFETIME);
        Ok(Some(held))
    }

    /// As they were when the lock was taken, less what has been removed.
    pub fn stored_bytes(&self) -> u64 {
        self.packs.iter().map(|it| it.1.stored_bytes()).sum()
    }

    /// For new files. Two datasets that are used in turn do not push each other out.
    pub fn make_room(&mut self, most_bytes: u64) {
        self.prune(most_bytes, PACK_SAFE_FROM_OTHERS);
    }

    /// For a limit that has been lowered, or a file system that has filled up.
    pub fn shrink(&mut self, most_bytes: u64) {
        self.prune(most_bytes, Duration::ZERO);
    }

    /// For an increment that all of this run's nodes can do without.
    pub fn retire(&mut self, folder: &PackFolder, name: &IncrementName) {
        let Some((_, listing, _)) = self.packs.iter_mut().find(|it| it.0 == *folder) else {
            return;
        };
        if !folder.list().has_reader_beside(Some(&self.run)) && remove(folder, name) {
            listing.increments.retain(|it| it != name);
        }
    }

    fn prune(&mut self, most_bytes: u64, least_idle: Duration) {
        let mut stored_bytes = self.stored_bytes();
        for (folder, listing, idle) in &mut self.packs {
            let is_due = *idle >= least_idle && (stored_bytes > most_bytes || most_bytes == 0);
            if is_due && !folder.list().has_reader_beside(Some(&self.run)) {
                listing.increments.retain(|name| {
                    let is_removed = stored_bytes > most_bytes && remove(folder, name);
                    stored_bytes -= if is_removed { name.stored_bytes } else { 0 };
                    !is_removed
                });
                let _ = fs::remove_dir(&folder.0);
            }
        }
    }
}

fn remove(folder: &PackFolder, name: &IncrementName) -> bool {
    let path = folder.path_of(name);
    fs::remove_dir_all(&path).is_ok() || !path.exists()
}

/// For `stoker clean`: removes every pack that no job is using.
pub fn clean(home: &PackHome) -> Result<Value> {
    let (mut removed, mut removed_bytes, mut in_use) = (0, 0, 0);
    for folder in home.packs() {
        let listing = folder.list();
        if listing.has_reader_beside(None) {
            in_use += 1;
        } else {
            fs::remove_dir_all(&folder.0).cannot("remove", &folder.0)?;
            removed += u64::from(!listing.increments.is_empty());
            removed_bytes += listing.stored_bytes();
        }
    }
    if in_use == 0 && home.0.symlink_metadata().is_ok_and(|it| super::is_trusted(&it)) {
        let _ = fs::remove_file(home.0.join(crate::packing::lock::LOCK_NAME));
        let _ = fs::remove_dir(&home.0);
    }
    Ok(json!({ "packs": removed, "pack_bytes": removed_bytes, "packs_in_use": in_use }))
}
