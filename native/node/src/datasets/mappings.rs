//! Makes a cached file whole on this node, once for all of its processes, so that it can be mapped.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use indicatif::DecimalBytes;
use stoker_packer::error::{as_path, show};
use stoker_protocol::cache::owned_name;
use stoker_protocol::frames::ItemId;
use stoker_protocol::statistics::Switch;

use super::Cache;
use super::large_files::LargeFile;
use crate::objects::catalog::pieces;
use crate::objects::whole_file::{
    Obstacle, START_BYTES, {self},
};

#[derive(Default)]
pub struct CachedMappings {
    /// Made by the first process that asks, while the others wait.
    decisions: Mutex<HashMap<ItemId, Arc<OnceLock<bool>>>>,
    /// Of files that may be read only in part.
    waited_bytes: AtomicU64,
    pub bytes: AtomicU64,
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
                    log::debug!("{} is mapped from this node's copy", show(as_path(&file.path)));
                    return true;
                }
                Err(Obstacle::TooLarge) => whole_file::NOT_YET,
                Err(Obstacle::NoRoom) => "does not fit on this node",
                Err(Obstacle::Damaged) => "has changed, or cannot be read",
            };
            let (path, size) = (show(as_path(&file.path)), DecimalBytes(file.size));
            self.store.demand.expect_faults();
            self.store.events.switch(Switch::MappedShared, format_args!("{path} ({size}) {why}"));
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
        // The user may have asked to wait for staging.
        let is_read_whole = self.store.demand.is_hurried.load(Relaxed)
            || whole_file::is_weights(as_path(&file.path), read_start);
        let add_wait = |waited_bytes| {
            whole_file::is_worth_waiting_for(missing_bytes, waited_bytes, self.store.peers.count())
                .then_some(waited_bytes + missing_bytes)
        };
        let staged = if is_read_whole
            || self.mappings.waited_bytes.fetch_update(Relaxed, Relaxed, add_wait).is_ok()
        {
            // Nodes that start on their own stripes read the real file in parallel.
            let own = pieces(0..file.size, file.stripe_bytes).find(|it| self.owns(file, it));
            whole_file::stage(
                self.store,
                file.size,
                own.map_or(0, |stripe| stripe.start),
                |piece| {
                    let failure =
                        || if inventory.is_full() { Obstacle::NoRoom } else { Obstacle::Damaged };
                    self.stage(file, &name, &piece, use_room).map(drop).ok_or_else(failure)
                },
            )
        } else {
            Err(Obstacle::TooLarge)
        };
        inventory.return_room(unused_bytes.into_inner());
        staged
    }
}
