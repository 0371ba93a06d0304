//! Gets stored bytes for whoever asks: from this node's copy, from a peer, or from the shared pack.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Advice, fadvise};
use stoker_packer::error::{Context, Error, Result};
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::frames::Verb;
use stoker_protocol::routes::{NOBODY, Route};
use stoker_protocol::trailer::{COMING_FROM_PEER, COMING_FROM_SOURCE};

use super::catalog::{Catalog, Item, Segment};
use super::pacing::Demand;
use crate::disk::inventory::{DiskFull, Inventory};
use crate::disk::open_files::OpenFiles;
use crate::disk::staged_file::StagedFile;
use crate::events::EventSink;
use crate::net::peers::Peers;

pub enum Failure {
    DiskFull,
    /// The shared pack cannot be read, or is damaged.
    Source(Error),
}

pub struct Store {
    pub catalog: Catalog,
    pub inventory: Inventory,
    pub peers: Peers,
    pub events: Arc<EventSink>,
    pub demand: Demand,
    pub keeps: bool,
    /// Of the packs, what this node is to hold.
    pub held_bytes: u64,
    pub shared_bytes: AtomicU64,
    pub reused_bytes: AtomicU64,
    pub sources: OpenFiles<File>,
}

impl From<DiskFull> for Failure {
    fn from(_: DiskFull) -> Self {
        Self::DiskFull
    }
}

impl Store {
    pub fn file(&self, item: &Item) -> std::result::Result<Arc<StagedFile>, DiskFull> {
        self.inventory.file(&item.name, item.length, |staged| {
            let present = self.catalog.held(item).map(|held| staged.present_bytes(&held.bytes));
            self.reused_bytes.fetch_add(present.sum(), Relaxed);
            // Kept at once, so that a job that is killed leaves what it had staged.
            let folder = &self.inventory.folder;
            let keep = || folder.node_share.kept.keep(&item.name, &folder.path.join(&item.name));
            if self.keeps && item.partition.is_some() && !keep() {
                let text = "partitions cannot be kept: the local folder takes no hard links.";
                self.events.warn("keep", text);
            }
        })
    }

    /// Makes `bytes` of a held segment present in its file. `verb` is passed on to suppliers.
    pub fn stage(
        &self,
        segment: &Segment,
        bytes: &Range<u64>,
        verb: Verb,
    ) -> std::result::Result<(), Failure> {
        self.stage_from(segment.suppliers, &self.catalog.items[segment.item], bytes, verb)
    }

    pub fn stage_from(
        &self,
        suppliers: Route,
        item: &Item,
        bytes: &Range<u64>,
        verb: Verb,
    ) -> std::result::Result<(), Failure> {
        let staged = self.file(item)?;
        let has_supplier = suppliers.iter().any(|&node| self.peers.is_usable(node));
        let claim = if has_supplier { COMING_FROM_PEER } else { COMING_FROM_SOURCE };
        staged.fill(bytes, claim, |piece| {
            // Readers need the index more than the disk needs its headroom.
            if item.partition.is_some() {
                self.inventory.check_space(piece.end - piece.start)?;
            }
            let fetched = self.fetch(suppliers, item, &piece, verb).map_err(Failure::Source)?;
            Ok(self.inventory.write(&item.name, &staged.file, piece.start, &fetched)?)
        })
    }

    /// Keeps nothing.
    pub fn fetch(
        &self,
        from: Route,
        item: &Item,
        bytes: &Range<u64>,
        verb: Verb,
    ) -> Result<Vec<u8>> {
        let mut out = vec![0; (bytes.end - bytes.start) as usize];
        let question = Question::for_bytes(verb, item.id, bytes.start, &out);
        let mut ask = |node| self.peers.ask(node, question, Reply::Exactly(&mut out));
        if !from.into_iter().any(|node| ask(node).is_some()) {
            self.read_source(item, bytes.start, &mut out).cannot("read", &item.source)?;
            self.shared_bytes.fetch_add(out.len() as u64, Relaxed);
        }
        Ok(out)
    }

    fn read_source(&self, item: &Item, offset: u64, out: &mut [u8]) -> std::io::Result<()> {
        // A repack may have replaced the index since the run opened it.
        let mut indexes = self.catalog.indexes().iter().zip(&self.catalog.packs);
        if let Some((_, pack)) = indexes.find(|(index, _)| index.id == item.id) {
            return pack.index.handle.read_exact_at(out, offset);
        }
        let open = || {
            let file = File::open(&item.source)?;
            // The kernel's read-ahead would fetch bytes that other nodes own, or that are here.
            let _ = fadvise(&file, 0, None, Advice::Random);
            Ok::<_, std::io::Error>(file)
        };
        self.sources.get(&item.name, open)?.read_exact_at(out, offset)
    }

    /// Checks a whole copy with `check`. A bad one is fetched once more, from the shared pack.
    pub fn verify(
        &self,
        item: &Item,
        check: impl Fn(&StagedFile) -> Result<()>,
    ) -> std::result::Result<(), Failure> {
        let staged = self.file(item)?;
        if !staged.trailer().is_verified() && check(&staged).is_err() {
            staged.forget_contents();
            self.stage_from([NOBODY; 2], item, &(0..item.length), 0)?;
            check(&staged).map_err(Failure::Source)?;
            match self.inventory.was_kept(&item.name) {
                true => {
                    self.events.warn("kept", "a kept partition was damaged, and is staged again.");
                }
                false => self.peers.warn_of_damage(),
            }
        }
        staged.trailer().set_verified(true);
        Ok(())
    }
}
