//! Finds the increments that are damaged, mostly out of date, or too small to be worth their requests.
//! What is current in them is written again, from the node's table, and then they are retired.

use std::sync::atomic::Ordering::Relaxed;

use stoker_format::EntryId;
use stoker_packer::interrupt;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::tuning::{MOST_TINY_INCREMENTS, SPOT_CHECKED_FILES, TINY_INCREMENT_BYTES};

use super::AutomaticPack;
use super::catalog::Increment;
use crate::datasets::Datasets;
use crate::datasets::roots::Root;

impl Datasets {
    /// For increments that have been filled, and whose folders have been swept.
    pub(super) fn compact(&'static self, pack: &AutomaticPack, increments: &[&Increment]) {
        let root = self.root_of(pack);
        let is_own = |it: &&Increment| it.name.overlap(self.own_positions()) > 0;
        let is_tiny = |it: &&Increment| it.name.stored_bytes < TINY_INCREMENT_BYTES;
        let own = increments.iter().copied().filter(is_own);
        let merges = own.clone().filter(is_tiny).count() > MOST_TINY_INCREMENTS;
        for increment in own {
            let files = increment.files.iter().take_while(|_| interrupt::check().is_ok());
            let current = Vec::from_iter(files.filter_map(|&id| self.current(root, increment, id)));
            let current_bytes: u64 = current.iter().map(|(_, status)| status.size).sum();
            let is_empty = increment.own_bytes == 0 && increment.programs.is_empty();
            let is_wasteful = is_empty || 2 * current_bytes < increment.own_bytes;
            // Without a lease, every file looks as if it had changed.
            if self.horizon().is_tracked
                && interrupt::check().is_ok()
                && (is_wasteful
                    || merges && is_tiny(&increment)
                    || increment.is_spent.load(Relaxed))
            {
                increment.is_spent.store(true, Relaxed);
                current.iter().for_each(|(path, status)| self.offer(root, path, status));
                for (path, _) in &increment.programs {
                    self.followed(root, path)
                        .inspect(|it| self.offer_program(root, path, &it.facts.status));
                }
                self.retire_later(pack, increment.name);
            }
        }
    }

    /// For increments that the job may never read, since their files are gone.
    pub(super) fn spot_check(&'static self, pack: &AutomaticPack, increments: &[&Increment]) {
        for &increment in increments {
            let step = increment.files.len().div_ceil(SPOT_CHECKED_FILES).max(1);
            let mut spots = increment.files.iter().step_by(step);
            if spots.all(|&id| self.current(self.root_of(pack), increment, id).is_none()) {
                self.compact(pack, &[increment]);
            }
        }
    }

    fn current(
        &self,
        root: &'static Root,
        increment: &Increment,
        id: EntryId,
    ) -> Option<(Vec<u8>, Status)> {
        let path = increment.pack.index.path(id);
        let status = self.followed(root, &path)?.facts.status;
        increment.is_current(id, &status).then_some((path, status))
    }
}
