//! Large files, which are fetched in chunks as they are read. Each stripe has one owner, which reads
//! it from the real file for the whole job. Other nodes keep what they read while they have room.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, RwLock};

use stoker_protocol::cache::table::checksum;
use stoker_protocol::cache::{owned_name, owner, replica_name};
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::frames::{ItemId, Request, Served, Verb};
use stoker_protocol::statistics::Switch;
use stoker_protocol::trailer::{COMING_FROM_PEER, COMING_FROM_SOURCE};
use stoker_protocol::tuning::{ROOM_TO_REPLICATE_PART, SMALL_FILE_BYTES};

use super::{Cache, open_source, without_readahead};
use crate::disk::open_files::OpenFiles;
use crate::disk::staged_file::{PIECE_BYTES, StagedFile};
use crate::objects::catalog::{pieces, stripe_bytes};
use crate::objects::readahead::Readahead;

pub struct LargeFiles {
    known: Mutex<HashMap<ItemId, Arc<LargeFile>>>,
    sources: OpenFiles<File>,
    readahead: Readahead<ItemId>,
    /// The room that replicas take, or `None` once they have been dropped.
    replica_bytes: RwLock<Option<AtomicU64>>,
}

pub struct LargeFile {
    pub version: ItemId,
    pub path: Vec<u8>,
    pub size: u64,
    pub stripe_bytes: u64,
    /// Of this node's whole pieces, which every other node may ask for.
    checksums: Mutex<HashMap<Range<u64>, u64>>,
    /// The path has failed to give this version, so another fetch would only waste traffic and room.
    is_outdated: AtomicBool,
}

impl LargeFiles {
    pub fn new() -> Self {
        let (known, readahead) = Default::default();
        Self { known, sources: OpenFiles::new(), readahead, replica_bytes: Some(0.into()).into() }
    }
}

impl Cache {
    /// `None` unless `path` has that version.
    pub(super) fn large_file(&self, version: &ItemId, path: &[u8]) -> Option<Arc<LargeFile>> {
        self.known_large_file(version).or_else(|| {
            let status = rustix::fs::stat(path).ok()?.into();
            if self.state.version(&status) != *version || status.size <= SMALL_FILE_BYTES {
                return None;
            }
            let file = Arc::new(self.describe(*version, path, status.size));
            self.large_files.known.lock().expect("a panic aborts").insert(*version, file.clone());
            Some(file)
        })
    }

    pub(super) fn describe(&self, version: ItemId, path: &[u8], size: u64) -> LargeFile {
        let stripe_bytes = stripe_bytes(size, self.owners.len()).next_multiple_of(PIECE_BYTES);
        let (checksums, is_outdated) = Default::default();
        LargeFile { version, path: path.into(), size, stripe_bytes, checksums, is_outdated }
    }

    /// For a reader on this node.
    pub(super) fn read_large(
        &self,
        file: &LargeFile,
        bytes: Range<u64>,
    ) -> Option<(Served, Vec<u8>)> {
        if bytes.end > file.size {
            return None;
        }
        self.large_files.readahead.note_miss(file.version, &bytes);
        let mut out = vec![0; (bytes.end - bytes.start) as usize];
        let mut served = Served::Fetched;
        for part in pieces(bytes.clone(), file.stripe_bytes) {
            let out =
                &mut out[(part.start - bytes.start) as usize..(part.end - bytes.start) as usize];
            self.store.demand.urgently(|| match self.stage_here(file, &part) {
                Some(staged) => staged.file.read_exact_at(out, part.start).ok(),
                None => {
                    served = Served::PassedThrough;
                    self.ask_owner(file, &part).map(|got| out.copy_from_slice(&got))
                }
            })?;
        }
        Some((served, out))
    }

    /// For another node: the file that holds `bytes` of this node's own stripe, and their checksum.
    pub fn share_stripe(
        &self,
        version: &ItemId,
        path: &[u8],
        bytes: &Range<u64>,
    ) -> Option<(Arc<StagedFile>, u64)> {
        let file = self.root_of(path).and_then(|_| self.large_file(version, path))?;
        let staged = self.store.demand.urgently(|| self.own_stripe(&file, bytes))?;
        let known = file.checksums.lock().expect("a panic aborts").get(bytes).copied();
        let sum = known.or_else(|| {
            let mut contents = vec![0; (bytes.end - bytes.start) as usize];
            staged.file.read_exact_at(&mut contents, bytes.start).ok()?;
            Some(checksum(&contents))
        })?;
        Some((staged, sum))
    }

    pub(super) fn stage_own_stripe(&self, file: &LargeFile, bytes: &Range<u64>) -> Option<()> {
        self.store.inventory.writeback.wait_for_room();
        self.own_stripe(file, bytes).map(drop)
    }

    /// Has the owner of `bytes` fetch them, be it this node or another.
    pub(super) fn stage_at_owner(&self, file: &LargeFile, bytes: &Range<u64>) -> Option<()> {
        self.put_to_owner(Request::STAGE_CACHED, file, bytes).map(drop)
    }

    pub(super) fn read_ahead(&self) -> ! {
        loop {
            let (version, wanted) = self.large_files.readahead.next();
            let Some(file) = self.known_large_file(&version) else { continue };
            let bytes = wanted.start..wanted.end.min(file.size);
            if !bytes.is_empty() && self.stage_here(&file, &bytes).is_none() {
                self.stage_at_owner(&file, &bytes);
            }
        }
    }

    /// Puts `bytes` of one stripe in the staged file `name`.
    pub(super) fn stage(
        &self,
        file: &LargeFile,
        name: &str,
        bytes: &Range<u64>,
        take_room: impl Fn(u64) -> Option<()>,
    ) -> Option<Arc<StagedFile>> {
        let (inventory, is_own) = (&self.store.inventory, self.owns(file, bytes));
        let reuse = |it: &StagedFile| {
            self.store.reused_bytes.fetch_add(it.present_bytes(&(0..file.size)), Relaxed);
        };
        let staged = inventory.file(name, file.size, reuse).ok()?;
        let claim = if is_own { COMING_FROM_SOURCE } else { COMING_FROM_PEER };
        let write = |piece: Range<u64>| {
            if file.is_outdated.load(Relaxed) {
                return None;
            }
            take_room(piece.end - piece.start)?;
            let fetched = self.ask_owner(file, &piece).or_else(|| self.read_real(file, &piece))?;
            if is_own && self.owners.len() > 1 && fetched.len() as u64 == PIECE_BYTES {
                let sum = checksum(&fetched);
                file.checksums.lock().expect("a panic aborts").insert(piece.clone(), sum);
            }
            inventory.write(name, &staged.file, piece.start, &fetched).ok()
        };
        staged.fill(bytes, claim, |piece| write(piece).ok_or(())).ok().map(|()| staged)
    }

    /// Frees the room for what no other node holds. Readers that have a replica open keep it.
    pub(super) fn drop_replicas(&self) {
        let replica_bytes = &self.large_files.replica_bytes;
        if replica_bytes.read().expect("a panic aborts").is_none() {
            return;
        }
        let Some(taken) = replica_bytes.write().expect("a panic aborts").take() else { return };
        let known = self.large_files.known.lock().expect("a panic aborts");
        self.store.inventory.discard(known.keys().map(replica_name));
        self.store
            .events
            .switch(Switch::ReplicasDropped, "the cache needs their room for its own share");
        self.store.inventory.return_room(taken.into_inner());
    }

    /// As their owner, or in a replica.
    fn stage_here(&self, file: &LargeFile, bytes: &Range<u64>) -> Option<Arc<StagedFile>> {
        let (inventory, replica_bytes) = (&self.store.inventory, &self.large_files.replica_bytes);
        if self.owns(file, bytes) {
            return self.own_stripe(file, bytes);
        }
        let has_room =
            || inventory.spare_bytes() > self.room_bytes / ROOM_TO_REPLICATE_PART + PIECE_BYTES;
        let take_room = |bytes| {
            let taken = replica_bytes.read().expect("a panic aborts");
            let taken = taken.as_ref().filter(|_| inventory.check_space(bytes).is_ok())?;
            inventory.take_room(bytes).then(|| _ = taken.fetch_add(bytes, Relaxed))
        };
        let replicates = self.owners.contains(&self.node)
            && replica_bytes.read().expect("a panic aborts").is_some()
            && has_room();
        replicates.then(|| self.stage(file, &replica_name(&file.version), bytes, take_room))?
    }

    fn own_stripe(&self, file: &LargeFile, bytes: &Range<u64>) -> Option<Arc<StagedFile>> {
        let is_valid = !bytes.is_empty() && bytes.end <= file.size && self.owns(file, bytes);
        is_valid
            .then(|| self.stage(file, &owned_name(&file.version), bytes, |n| self.take_room(n)))?
    }

    pub(super) fn owns(&self, file: &LargeFile, bytes: &Range<u64>) -> bool {
        self.owner_of(file, bytes) == Some(self.node)
    }

    fn owner_of(&self, file: &LargeFile, bytes: &Range<u64>) -> Option<u32> {
        owner(&self.owners, &file.version, bytes.start / file.stripe_bytes)
    }

    /// The verified bytes, from another node.
    fn ask_owner(&self, file: &LargeFile, bytes: &Range<u64>) -> Option<Vec<u8>> {
        if self.owns(file, bytes) {
            return None;
        }
        let mut got = self.put_to_owner(Request::FETCH_CACHED, file, bytes)?;
        let (contents, sum) = got.split_last_chunk()?;
        if checksum(contents) != u64::from_le_bytes(*sum)
            || contents.len() as u64 != bytes.end - bytes.start
        {
            self.store.peers.warn_of_damage();
            return None;
        }
        got.truncate(contents.len());
        Some(got)
    }

    fn put_to_owner(&self, verb: Verb, file: &LargeFile, bytes: &Range<u64>) -> Option<Vec<u8>> {
        let (offset, length) = (bytes.start, (bytes.end - bytes.start) as u32);
        let question = Question {
            verb,
            item: file.version,
            offset,
            length,
            body: &file.path,
            ..Question::default()
        };
        let mut got = Vec::new();
        self.store.peers.ask(self.owner_of(file, bytes)?, question, Reply::Any(&mut got))?;
        Some(got)
    }

    fn read_real(&self, file: &LargeFile, bytes: &Range<u64>) -> Option<Vec<u8>> {
        let open = || open_source(&file.path).map(without_readahead).ok_or(());
        let read = || {
            let source = self.large_files.sources.get(&owned_name(&file.version), open).ok()?;
            let mut out = vec![0; (bytes.end - bytes.start) as usize];
            self.read_source(&source, bytes.start, &mut out)?;
            let version = self.state.version(&rustix::fs::fstat(&source).ok()?.into());
            (version == file.version).then_some(out)
        };
        let got = read();
        file.is_outdated.fetch_or(got.is_none(), Relaxed);
        got
    }

    fn known_large_file(&self, version: &ItemId) -> Option<Arc<LargeFile>> {
        self.large_files.known.lock().expect("a panic aborts").get(version).cloned()
    }
}
