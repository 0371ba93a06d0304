//! Each folder's version and listing, which its owner gets from the file system for the whole job.
//!
//! Any change of a folder's names gives it another version. So while one `stat` finds the same
//! version, its listing holds, and so do the records of its samples, unless one is rewritten in place.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard};

use bytemuck::{Pod, Zeroable, bytes_of};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{FileType, Mode, OFlags};
use stoker_format::Kind;
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::control::Report;
use stoker_protocol::datasets::names::FolderRecord;
use stoker_protocol::datasets::state::CheckTime;
use stoker_protocol::datasets::status::{Status, wall_clock_ns};
use stoker_protocol::datasets::{NameKey, checksum, listing, owner, split};
use stoker_protocol::frames::{MAX_REQUEST_BYTES, Request};

use super::Datasets;
use super::roots::Root;

#[derive(Default)]
pub struct Folders(Mutex<HashMap<NameKey, &'static DatasetFolder>>);

pub struct DatasetFolder {
    pub root: &'static Root,
    /// Below the root.
    pub path: Vec<u8>,
    pub cell: u64,
    pub record: &'static FolderRecord,
    state: Mutex<FolderState>,
}

/// All of it is about one version.
#[derive(Default)]
pub struct FolderState {
    pub version: u64,
    /// The `CheckTime` at which it was first seen.
    pub since: u64,
    /// This node has known no other version, and found this one to be from before the launch.
    pub is_as_launched: bool,
    /// It is known to hold only files and folders, so opening a name in it disturbs no pipe.
    pub is_plain: bool,
    pub listing: Option<Arc<Vec<u8>>>,
    /// The cells of the records that this node has found, in order.
    pub journal: Vec<u32>,
    /// How long the journal was once it had every name.
    pub complete_at: Option<u64>,
    /// How much of the owner's journal this node has, and whether a request for more is under way.
    pub pulled: (u64, bool),
    /// Files that were asked for one by one since the last sweep, and whether in the listing's order.
    pub misses: (usize, bool),
    pub is_queued: bool,
    /// The samples that this node checks now and then. Each is 1 if links are followed or else 2, a
    /// name, and 0.
    pub watched: Vec<u8>,
}

/// What starts each of an owner's replies about a folder.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FolderFinding {
    pub version: u64,
    age: CheckTime,
    inode: u64,
    is_plain: u64,
    /// `u64::MAX` until it has been swept.
    pub complete_at: u64,
    /// Where this reply's part of the journal ends, or where the whole listing does.
    pub end: u64,
}

impl DatasetFolder {
    pub fn state(&self) -> MutexGuard<'_, FolderState> {
        self.state.lock().expect("a panic aborts")
    }

    pub fn absolute(&self) -> Vec<u8> {
        self.root.absolute(&self.path)
    }

    pub fn finding(&self, state: &FolderState, now: CheckTime, end: u64) -> FolderFinding {
        FolderFinding {
            version: state.version,
            age: CheckTime(self.record.checked.load(Acquire)).flipped(now),
            inode: self.record.inode.load(Acquire),
            is_plain: state.is_plain.into(),
            complete_at: state.complete_at.unwrap_or(u64::MAX),
            end,
        }
    }
}

impl FolderFinding {
    pub fn take(reply: &mut &[u8]) -> Option<Self> {
        reply.split_off(..size_of::<Self>()).map(bytemuck::pod_read_unaligned)
    }
}

impl Datasets {
    /// `None` if the table is full.
    pub(super) fn folder(
        &self,
        root: &'static Root,
        path: &[u8],
    ) -> Option<&'static DatasetFolder> {
        let (key, mut known) =
            (root.keys.folder(path), self.folders.0.lock().expect("a panic aborts"));
        if let Entry::Vacant(slot) = known.entry(key) {
            let ((cell, record), state) = (self.names.add_folder(&key)?, Mutex::default());
            let folder = DatasetFolder { root, path: path.into(), cell, record, state };
            slot.insert(Box::leak(Box::new(folder)));
        }
        known.get(&key).copied()
    }

    pub(super) fn all_folders(&self) -> Vec<&'static DatasetFolder> {
        self.folders.0.lock().expect("a panic aborts").values().copied().collect()
    }

    /// `None` if this node is to look for itself: as the owner, or in place of one that is lost.
    pub(super) fn other_owner(&self, key: &NameKey) -> Option<u32> {
        owner(&self.nodes, key)
            .filter(|&node| node != self.node && self.store.peers.is_usable(node))
    }

    /// Returns when this node knows the folder's version.
    pub(super) fn check_folder(&self, folder: &DatasetFolder) {
        let is_fresh = || folder.record.is_fresh(self.horizon());
        let check = || {
            if !is_fresh() && self.ask_about(folder, Request::CHECK_FOLDER, 0, 0).is_none() {
                let now = self.horizon().now;
                self.note_status(folder, folder.root.stat_path(&folder.path).ok(), now);
            }
        };
        if !is_fresh() {
            self.turns.take(folder.record.key, check);
        }
    }

    pub(super) fn check_for_peer(
        &self,
        root: &'static Root,
        path: &[u8],
        most_swept: u32,
    ) -> Option<Vec<u8>> {
        let folder = self.folder(root, path)?;
        if most_swept > 0 {
            self.sweep_now(folder, most_swept as usize);
        }
        self.check_folder(folder);
        Some(bytes_of(&folder.finding(&folder.state(), self.horizon().now, 0)).into())
    }

    /// Returns when the folder's owner has swept it, unless it has more than `most` entries.
    pub(super) fn have_swept(&self, folder: &DatasetFolder, most: usize) {
        let length = most.try_into().unwrap_or(u32::MAX);
        if self.ask_about(folder, Request::CHECK_FOLDER, 0, length).is_none() {
            self.sweep_now(folder, most);
        }
    }

    /// `checked` is from before the `stat`. Returns the folder's version.
    pub(super) fn note_status(
        &self,
        folder: &DatasetFolder,
        status: Option<Status>,
        checked: CheckTime,
    ) -> u64 {
        // A second change may leave a ctime as it is until that has settled.
        let is_unsettled = status.is_some_and(|it| !it.is_settled_at(wall_clock_ns()));
        let identity =
            (status.map(|it| it.identity()).unwrap_or_default(), u64::from(is_unsettled));
        let version = checksum(&[bytes_of(&identity.0), bytes_of(&identity.1)].concat()) | 1;
        let served = status.filter(|it| it.kind().is_dir() && self.state.predates_launch(it));
        self.note_version(folder, version, served.map_or(0, |it| it.inode), checked).version
    }

    /// Takes what an owner has said, in a reply that was asked for at `asked`.
    pub(super) fn note_finding<'a>(
        &self,
        folder: &'a DatasetFolder,
        found: &FolderFinding,
        asked: CheckTime,
    ) -> MutexGuard<'a, FolderState> {
        let mut state =
            self.note_version(folder, found.version, found.inode, found.age.flipped(asked));
        state.is_plain |= state.version == found.version && found.is_plain != 0;
        state
    }

    fn note_version<'a>(
        &self,
        folder: &'a DatasetFolder,
        version: u64,
        inode: u64,
        checked: CheckTime,
    ) -> MutexGuard<'a, FolderState> {
        let (mut state, record) = (folder.state(), folder.record);
        if record.checked.load(Acquire) > checked.0 {
            return state;
        }
        if state.version != version {
            // In this order, a reader never takes the new time for the old version's.
            record.checked.store(0, Release);
            record.is_complete.store(0, Release);
            record.version.store(version, Release);
            record.inode.store(inode, Release);
            let (is_as_launched, is_queued) = (state.version == 0 && inode != 0, state.is_queued);
            let new = FolderState {
                version,
                since: checked.0,
                is_as_launched,
                is_queued,
                ..FolderState::default()
            };
            self.forget_watched(&std::mem::replace(&mut *state, new).watched);
        }
        record.checked.store(checked.0, Release);
        state
    }

    /// The owner's finding, and what follows it.
    fn ask_about(
        &self,
        folder: &DatasetFolder,
        verb: u16,
        offset: u64,
        length: u32,
    ) -> Option<(FolderFinding, Vec<u8>)> {
        let (owner, asked) = (self.other_owner(&folder.record.key)?, self.horizon().now);
        let (body, mut reply) = (&folder.absolute(), Vec::new());
        let question = Question { verb, offset, length, body, ..Question::default() };
        self.store.peers.ask(owner, question, Reply::Any(&mut reply))?;
        let found = FolderFinding::take(&mut &reply[..])?;
        drop(self.note_finding(folder, &found, asked));
        Some((found, reply.split_off(size_of::<FolderFinding>())))
    }

    /// `None` if the kernel must list the folder, or if that would take more than `most` entries.
    pub(super) fn listing(
        &self,
        folder: &DatasetFolder,
        most: Option<u32>,
    ) -> Option<Arc<Vec<u8>>> {
        let known = || {
            let is_served = folder.record.is_fresh(self.horizon()) && self.serves(folder);
            folder.state().listing.clone().filter(|_| is_served)
        };
        let fetch = || {
            if folder.state().listing.is_some() {
                self.check_folder(folder);
            }
            let is_left_alone = folder.record.is_fresh(self.horizon()) && !self.serves(folder);
            match self.other_owner(&folder.record.key) {
                _ if is_left_alone || known().is_some() => {}
                Some(_) => _ = self.pull_listing(folder, most.unwrap_or(0)),
                None => _ = self.list_here(folder, most.map_or(usize::MAX, |it| it as usize)),
            }
            known()
        };
        known().or_else(|| self.turns.take(folder.record.key.map(|word| !word), fetch))
    }

    fn serves(&self, folder: &DatasetFolder) -> bool {
        Some(folder.record.inode.load(Acquire))
            .is_some_and(|it| it != 0 && !self.state.is_changed(it))
    }

    pub(super) fn list_for(
        &self,
        root: &'static Root,
        path: &[u8],
        request: &Request,
    ) -> Option<Vec<u8>> {
        let folder = self.folder(root, path)?;
        let listing = self.listing(folder, Some(request.length).filter(|&most| most > 0))?;
        let (state, rest) = (folder.state(), listing.get(request.offset as usize..)?);
        state.listing.as_ref().filter(|known| Arc::ptr_eq(known, &listing))?;
        let found = folder.finding(&state, self.horizon().now, listing.len() as u64);
        // A reader needs no more.
        let head = [found.version, found.end];
        let head = if request.hops == 0 { bytes_of(&head) } else { bytes_of(&found) };
        Some([head, &rest[..rest.len().min(MAX_REQUEST_BYTES as usize)]].concat())
    }

    fn pull_listing(&self, folder: &DatasetFolder, most: u32) -> Option<()> {
        let (first, mut listing) = self.ask_about(folder, Request::LIST, 0, most)?;
        while (listing.len() as u64) < first.end {
            let (next, more) = self.ask_about(folder, Request::LIST, listing.len() as u64, 0)?;
            listing.extend(Some(more).filter(|_| next.version == first.version)?);
        }
        let mut state = folder.state();
        (state.version == first.version).then(|| state.listing = Some(listing.into()))
    }

    /// Lists the real folder. Returns it too, with the version that it had just before.
    pub(super) fn list_here(
        &self,
        folder: &DatasetFolder,
        most: usize,
    ) -> Option<(OwnedFd, u64, Arc<Vec<u8>>)> {
        let (now, flags) =
            (self.horizon().now, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC);
        let real = rustix::fs::open(folder.absolute(), flags, Mode::empty()).ok()?;
        let version = self.note_status(folder, Some(rustix::fs::fstat(&real).ok()?.into()), now);
        self.listings.fetch_add(1, Relaxed);
        let listing = Arc::new(listing::read(real.as_fd(), most).ok()?);
        let mut state = folder.state();
        if state.version == version && state.listing.is_none() {
            let plain = [FileType::RegularFile, FileType::Directory];
            state.is_plain = listing::entries(&listing).all(|it| plain.contains(&it.file_type()));
            // Before any reader can act on it.
            if state.is_as_launched {
                self.look_for_purge(folder, &listing);
            }
            state.listing = Some(listing.clone());
        }
        Some((real, version, listing))
    }

    fn look_for_purge(&self, folder: &DatasetFolder, listing: &[u8]) -> Option<()> {
        let (index, id) = (folder.root.index()?, folder.root.entry_at(&folder.path, true)?);
        let packed = Some(index.entry(id)).filter(|it| it.kind() == Kind::Directory)?;
        let mut is_there = vec![false; index.children(packed).len()];
        for child in listing::children(listing).filter_map(|it| index.child(id, it.name)) {
            is_there[(child - packed.offset) as usize] = true;
        }
        let gone = index.children(packed).zip(is_there).filter(|(_, is_there)| !is_there);
        gone.map(|(id, _)| id).find_map(|id| self.report_if_purged(folder.root, id))
    }

    /// For an entry that was gone from the source before the launch.
    pub(super) fn report_if_purged(&self, root: &Root, gone: u32) -> Option<()> {
        let error = root.pack.as_ref()?.purges.objection(root.index()?, gone)?;
        // A folder that is moved during the run changes, but those below it do not.
        let path = root.index()?.path(gone);
        let mut above = &path[..];
        while !above.is_empty() {
            above = split(above).0;
            root.stat_path(above).ok().filter(|it| self.state.predates_launch(it))?;
        }
        self.store.events.report(&Report::Stop { error });
        Some(())
    }
}
