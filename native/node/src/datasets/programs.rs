//! Makes a cached environment's programs and libraries real files in the node's tree.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use stoker_packer::error::as_path;
use stoker_protocol::datasets::describe;
use stoker_protocol::datasets::names::Finding;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::frames::ItemId;
use stoker_protocol::tree::program_name;
use stoker_protocol::tuning::SMALL_FILE_BYTES;

use super::Datasets;
use super::roots::Root;
use crate::objects::mappings::Patience;
use crate::objects::programs;
use crate::objects::whole_file::{self, CopyDraft, Obstacle, WholeFile};

/// Whether the node has a copy of each version. Its processes must agree, so the first answer stands.
#[derive(Default)]
pub struct Programs {
    copies: Mutex<HashMap<ItemId, Arc<OnceLock<bool>>>>,
    patience: Patience,
}

impl Datasets {
    /// Returns once that version is at its path in the tree. `None` leaves it to the real file.
    pub fn place_program(&'static self, version: &ItemId, absolute: &[u8]) -> Option<()> {
        let (root, path) = self.locate(absolute).filter(|(root, _)| root.is_environment)?;
        let status =
            self.stage_program(root, path).filter(|it| self.state.version(it) == *version)?;
        (status.size > SMALL_FILE_BYTES).then(|| self.offer(root, path, &status));
        programs::link(self.store, &program_name(version), &root.keys.id(), as_path(path)).ok()
    }

    /// Returns the status of the version that the node now has a copy of.
    pub(super) fn stage_program(&self, root: &'static Root, path: &[u8]) -> Option<Status> {
        let status =
            self.followed(root, path).filter(|_| self.owners.contains(&self.node))?.facts.status;
        let version = self.state.version(&status);
        let decision = self
            .programs
            .copies
            .lock()
            .expect("a panic aborts")
            .entry(version)
            .or_default()
            .clone();
        let copy = || {
            let write = |out: CopyDraft| match status.size {
                ..=SMALL_FILE_BYTES => self.write_small_program(root, path, &status, &out),
                _ => self.write_large_program(&root.absolute(path), &status, &out),
            };
            programs::allows_programs(self.store)
                && whole_file::make(self.store, &program_name(&version), true, write).is_ok()
        };
        decision.get_or_init(copy).then_some(status)
    }

    fn write_small_program(
        &self,
        root: &'static Root,
        path: &[u8],
        status: &Status,
        out: &CopyDraft,
    ) -> Result<(), Obstacle> {
        let (_, reply) = self.open_small(root, path, true).ok_or(Obstacle::NoRoom)?;
        let found = Finding::take(&mut &reply[..]).filter(|(finding, contents)| {
            finding.facts.status.identity() == status.identity()
                && contents.len() as u64 == status.size
        });
        let (_, contents) = found.ok_or(Obstacle::Damaged)?;
        self.store.take_room(status.size).map_err(|_| Obstacle::NoRoom)?;
        out.write(0, contents).and_then(|()| programs::allow_running(out))
    }

    fn write_large_program(
        &self,
        absolute: &[u8],
        status: &Status,
        out: &CopyDraft,
    ) -> Result<(), Obstacle> {
        let item = self.large_file(&self.state.version(status), &describe(status, absolute));
        let (file, inventory) =
            (WholeFile::Large(self.store, item.ok_or(Obstacle::NoRoom)?), &self.store.inventory);
        // Its own stripes take room too.
        (2 * status.size <= inventory.spare_bytes()).then_some(()).ok_or(Obstacle::NoRoom)?;
        self.programs
            .patience
            .is_worth_waiting_for(&file)
            .then_some(())
            .ok_or(Obstacle::TooLarge)?;
        self.store.take_room(status.size).map_err(|_| Obstacle::NoRoom)?;
        programs::write(&file, out).inspect_err(|_| inventory.return_room(status.size))
    }
}
