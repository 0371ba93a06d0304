//! Divides the room that the packs left between what this node owns of the datasets, and replicas.

use std::collections::HashSet;
use std::sync::Mutex;

use stoker_protocol::routes::{NOBODY, Route};
use stoker_protocol::statistics::Switch;
use stoker_protocol::tuning::{ROOM_TO_KEEP_REPLICAS_PART, ROOM_TO_REPLICATE_PART};

use super::placement::{self, Role};
use super::store::Store;
use crate::disk::inventory::DiskFull;
use crate::disk::staged_file::PIECE_BYTES;

pub struct CacheRoom {
    pub bytes: u64,
    /// The nodes that have room.
    pub owners: Vec<usize>,
    /// The files of replicas and the room that they take, or `None` once they have been dropped.
    replicas: Mutex<Option<(HashSet<String>, u64)>>,
}

impl CacheRoom {
    pub fn new(bytes: u64, owners: Vec<usize>) -> Self {
        Self { bytes, owners, replicas: Some(Default::default()).into() }
    }
}

impl Store {
    /// What this node is to a stripe or a small file, and where it gets that. Every node with room
    /// may hold it, and they form groups of `fan_out` as the holders of a partition do.
    pub fn place_cached(&self, turn: usize, fan_out: usize) -> (Option<Role>, Route) {
        let (owners, node) = (&self.cache_room.owners, self.catalog.node);
        if owners.binary_search(&node).is_err() {
            let owner = |rank: usize| Some(owners[(turn + rank).checked_rem(owners.len())?] as u32);
            return (None, [0, 1].map(|rank| owner(rank).unwrap_or(NOBODY)));
        }
        match placement::suppliers(owners, node, turn, fan_out) {
            suppliers @ [NOBODY, _] => (Some(Role::Owner), suppliers),
            suppliers => (self.replicates().then_some(Role::Replica), suppliers),
        }
    }

    pub fn replicates(&self) -> bool {
        let least_bytes = self.cache_room.bytes / ROOM_TO_REPLICATE_PART + PIECE_BYTES;
        self.inventory.spare_bytes() > least_bytes
            && self.cache_room.replicas.lock().expect("a panic aborts").is_some()
    }

    /// Claims room for `bytes`, at the cost of the replicas if it is running short.
    pub fn take_room(&self, bytes: u64) -> Result<(), DiskFull> {
        let inventory = &self.inventory;
        if inventory.spare_bytes() < self.cache_room.bytes / ROOM_TO_KEEP_REPLICAS_PART + bytes {
            self.drop_replicas();
        }
        if !inventory.take_room(bytes) {
            self.warn_full();
            return Err(DiskFull);
        }
        inventory.check_space(bytes).inspect_err(|_| inventory.return_room(bytes))
    }

    pub(super) fn take_replica_room(&self, name: &str, bytes: u64) -> Result<(), DiskFull> {
        self.inventory.check_space(bytes)?;
        let mut replicas = self.cache_room.replicas.lock().expect("a panic aborts");
        let (names, taken_bytes) =
            replicas.as_mut().filter(|_| self.inventory.take_room(bytes)).ok_or(DiskFull)?;
        names.insert(name.into());
        *taken_bytes += bytes;
        Ok(())
    }

    pub fn warn_full(&self) {
        let text = "the cache is full, so further files are read from the real folder. \
                    More nodes or a larger local folder would hold them.";
        if self.events.warn("cache full", text) {
            self.events.switch(Switch::CacheFull, "new files are left to the real folder");
        }
    }

    /// Readers that have a replica open keep it.
    fn drop_replicas(&self) {
        let replicas = self.cache_room.replicas.lock().expect("a panic aborts").take();
        let Some((names, taken_bytes)) = replicas else { return };
        self.inventory.discard(names.into_iter());
        self.events.switch(Switch::ReplicasDropped, "the cache needs their room for its own share");
        self.inventory.return_room(taken_bytes);
    }
}
