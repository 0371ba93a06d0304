//! Makes a cached file whole on this node, once for all of its processes, so that it can be mapped.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use indicatif::DecimalBytes;
use stoker_staging::cache::owned_name;
use stoker_staging::protocol::ItemId;

use super::Cache;
use super::large_files::LargeFile;
use crate::agent::catalog::pieces;
use crate::agent::whole_file::{self, Obstacle, START_BYTES};
use crate::error::{as_path, show};

/// A file up to this size is always waited for.
const QUICK_BYTES: u64 = 16 << 20;

pub struct Mappings {
    /// Made by the first process that asks, while the others wait.
    decisions: Mutex<HashMap<ItemId, Arc<OnceLock<bool>>>>,
    start: Instant,
    /// For files that may be read only in part.
    waited_us: AtomicU64,
    /// The user has asked to wait for staging.
    pub is_patient: AtomicBool,
    pub bytes: AtomicU64,
}

impl Mappings {
    pub fn new() -> Self {
        let (decisions, waited_us, is_patient, bytes) = Default::default();
        Self { decisions, start: Instant::now(), waited_us, is_patient, bytes }
    }
}

impl Cache {
    /// Whether the file is now whole under `owned_name`. If not, the real one is mapped.
    pub(super) fn prepare_mapping(&self, file: &LargeFile) -> bool {
        let decisions = &self.mappings.decisions;
        let decision =
            decisions.lock().expect("a panic aborts").entry(file.version).or_default().clone();
        *decision.get_or_init(|| {
            let why = match self.stage_whole(file) {
                Ok(()) => {
                    self.mappings.bytes.fetch_add(file.size, Relaxed);
                    return true;
                }
                Err(Obstacle::TooSlow) => whole_file::NOT_YET,
                Err(Obstacle::NoRoom) => "does not fit on this node",
                Err(Obstacle::Damaged) => "has changed, or cannot be read",
            };
            let (path, size) = (show(as_path(&file.path)), DecimalBytes(file.size));
            self.store.demand.has_faults.store(true, Relaxed);
            let text = format!("mapping the real file: {path} ({size}) {why}.");
            self.store.events.warn("mapped real", &text);
            false
        })
    }

    fn stage_whole(&self, file: &LargeFile) -> Result<(), Obstacle> {
        let (inventory, name) = (&self.store.inventory, owned_name(&file.version));
        let present =
            inventory.existing(&name, file.size).map(|it| it.present_bytes(&(0..file.size)));
        let missing_bytes = file.size - present.unwrap_or(0);
        if !self.owners.contains(&self.node) || missing_bytes > self.room_bytes {
            return Err(Obstacle::NoRoom);
        }
        self.take_room(missing_bytes).ok_or(Obstacle::NoRoom)?;
        let unused_bytes = AtomicU64::new(missing_bytes);
        let use_room = |bytes| {
            _ = unused_bytes.fetch_update(Relaxed, Relaxed, |it| Some(it.saturating_sub(bytes)));
            inventory.check_space(bytes).ok()
        };
        let read_start = || {
            let mut start = [0; START_BYTES];
            let staged = self.stage(file, &name, &(0..START_BYTES as u64), use_room)?;
            std::os::unix::fs::FileExt::read_exact_at(&staged.file, &mut start, 0)
                .ok()
                .map(|()| start)
        };
        let is_awaited = file.size <= QUICK_BYTES
            || self.mappings.is_patient.load(Relaxed)
            || whole_file::is_weights(as_path(&file.path), read_start);
        let (start, limit) = (Instant::now(), (!is_awaited).then(|| self.time_left_to_wait()));
        // Nodes that start on their own stripes read the real file in parallel.
        let own =
            pieces(0..file.size, file.stripe_bytes).find(|it| is_awaited && self.owns(file, it));
        let first = own.map_or(0, |stripe| stripe.start);
        let staged = whole_file::stage(self.store, file.size, first, limit, |piece| {
            let failure = || if inventory.is_full() { Obstacle::NoRoom } else { Obstacle::Damaged };
            self.stage(file, &name, &piece, use_room).map(drop).ok_or_else(failure)
        });
        inventory.return_room(unused_bytes.into_inner());
        if !is_awaited {
            self.mappings.waited_us.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
        }
        staged
    }

    /// A dataset of a thousand mapped shards must not wait a thousand times as long as one.
    fn time_left_to_wait(&self) -> Duration {
        let allowed = whole_file::longest_wait(self.store) + self.mappings.start.elapsed() / 25;
        allowed.saturating_sub(Duration::from_micros(self.mappings.waited_us.load(Relaxed)))
    }
}
