//! Serves `--cache`: files of real folders, each fetched once for the job when it is first read.
//!
//! There is no index. A file is looked at only when the job opens it, so the cost does not grow
//! with the folder, and everything but the contents of files is left to the real file system.

pub mod changes;
mod deposits;
mod large_files;
mod mappings;
mod small_files;
mod walk;

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::spawn;

use bytemuck::{bytes_of, cast_slice};
use rustix::fs::{
    Advice, Mode, OFlags, {self as at},
};
use stoker_packer::error::{Result, as_path};
use stoker_protocol::cache::state::{
    CacheValidity, {self},
};
use stoker_protocol::cache::status::Status;
use stoker_protocol::cache::{OWNERS_NAME, table};
use stoker_protocol::control::Plan;
use stoker_protocol::frames::{ItemId, Request, Served, Token};
use stoker_protocol::statistics::{CacheStatistics, Switch};
use stoker_protocol::tuning::{ROOM_TO_KEEP_REPLICAS_PART, TRANSFER_THREADS};

use self::changes::Changes;
use self::deposits::Deposits;
use self::large_files::LargeFiles;
use self::mappings::CachedMappings;
use self::small_files::SmallFiles;
use self::walk::Walk;
use crate::disk::local_folder;
use crate::objects::store::Store;

pub struct Cache {
    store: &'static Store,
    roots: Vec<Root>,
    node: u32,
    /// The nodes that have room.
    owners: Vec<u32>,
    state: &'static CacheValidity,
    /// The room that the packs and the spool left.
    room_bytes: u64,
    small_files: SmallFiles,
    deposits: Deposits,
    large_files: LargeFiles,
    mappings: CachedMappings,
    changes: Arc<Changes>,
    walk: Walk,
    fetched_bytes: AtomicU64,
}

/// A cached folder or file.
struct Root {
    path: PathBuf,
    device: u64,
    /// Small files that were fetched, and their bytes.
    small_files: [AtomicU64; 2],
}

impl Root {
    fn count_small_file(&self, bytes: u64) {
        self.small_files[0].fetch_add(1, Relaxed);
        self.small_files[1].fetch_add(bytes, Relaxed);
    }
}

/// What tells `root` from another folder at the same path on another node. A shared folder's ctime
/// may move while the agents start, and the inodes of two local disks may be equal by chance.
pub fn identity(root: &Path) -> Option<String> {
    let status = at::stat(root).ok().map(Status::from);
    let is_shared = local_folder::network_type(root).is_some();
    let born = || std::fs::metadata(root).and_then(|it| it.created()).ok().filter(|_| !is_shared);
    status.map(|status| format!("{} {:?}", status.inode, born()))
}

impl Cache {
    pub fn start(
        store: &'static Store,
        paths: &[PathBuf],
        plan: &Plan,
        token: &Token,
        changes: Arc<Changes>,
    ) -> Result<&'static Self> {
        let (folder, node) = (&store.inventory.folder, store.catalog.node as u32);
        let with_room = (0..).zip(&plan.nodes).filter(|(_, node)| node.room_bytes > 0);
        let owners = Vec::from_iter(with_room.map(|(number, _)| number));
        folder.write(OWNERS_NAME, &[bytes_of(&node), cast_slice(&owners)].concat())?;
        // SAFETY: a state is made of `AtomicU64`.
        let words = unsafe { folder.share(state::FILE_NAME, size_of::<CacheValidity>())? };
        let state = CacheValidity::in_words(words).expect("it was made to fit");
        state.begin(plan.launch.launched_ns, table::checksum(token));
        changes.attach(state);
        log::debug!("the cached files are spread over the nodes with room: {}", owners.len());

        let root = |path: &PathBuf| Root {
            path: path.clone(),
            device: at::stat(path).map_or(0, |stat| Status::from(stat).device),
            small_files: Default::default(),
        };
        let deposits = Deposits::new(&store.inventory, owners.contains(&node));
        let cache = &*Box::leak(Box::new(Self {
            store,
            roots: paths.iter().map(root).collect(),
            node,
            state,
            room_bytes: store.inventory.spare_bytes(),
            small_files: SmallFiles::new(&store.inventory, paths, owners.contains(&node)),
            deposits,
            owners,
            large_files: LargeFiles::new(),
            mappings: CachedMappings::default(),
            changes,
            walk: Walk::new(),
            fetched_bytes: 0.into(),
        }));
        spawn(|| cache.fill());
        spawn(|| cache.forward_deposits());
        (0..TRANSFER_THREADS).for_each(|_| _ = spawn(|| cache.read_ahead()));
        Ok(cache)
    }

    /// `None` sends the reader to the real file.
    pub fn reply(&self, request: &Request, body: &[u8]) -> Option<(Served, Vec<u8>)> {
        match request.verb {
            Request::DEPOSIT_CACHED => {
                self.accept_deposits(body);
                Some(nothing())
            }
            // Without a lease, this node may not have heard that a path leads elsewhere now.
            Request::OPEN_CACHED | Request::STAT_CACHED if !self.state.has_lease() => None,
            _ => self.reply_about(request, body),
        }
    }

    /// Returns true when no node serves `inode` any more.
    pub fn announce(&self, inode: u64) -> bool {
        self.changes.announce(&self.store.events, inode)
    }

    /// Whether that version of a large file is now whole on this node.
    pub fn map(&self, version: &ItemId, path: &[u8]) -> bool {
        let file = self.root_of(path).and_then(|_| self.large_file(version, path));
        file.is_some_and(|file| self.prepare_mapping(&file))
    }

    fn reply_about(&self, request: &Request, path: &[u8]) -> Option<(Served, Vec<u8>)> {
        self.root_of(path)?;
        let large_file = || self.large_file(&request.item, path);
        let bytes = request.offset..request.offset.checked_add(request.length.into())?;
        match request.verb {
            Request::OPEN_CACHED => self.open_small(path),
            Request::VISIT_CACHED => self.visit(path).map(small_files::reply_with_record),
            Request::STAT_CACHED => self.known_record(path).map(small_files::reply_with_record),
            Request::READ_CACHED => self.read_large(&*large_file()?, bytes),
            Request::STAGE_CACHED => {
                self.stage_own_stripe(&*large_file()?, &bytes).map(|()| nothing())
            }
            _ => None,
        }
    }

    pub fn staged_bytes(&self) -> u64 {
        self.room_bytes.saturating_sub(self.store.inventory.spare_bytes())
    }

    /// Without what readers count.
    pub fn statistics(&self, first_hand_bytes: u64) -> CacheStatistics {
        let small_files = |root: &Root| root.small_files.each_ref().map(|it| it.load(Relaxed));
        CacheStatistics {
            fetched_bytes: self.fetched_bytes.load(Relaxed) + first_hand_bytes,
            first_hand_bytes,
            mapped_bytes: self.mappings.bytes.load(Relaxed),
            small_files: self.roots.iter().map(small_files).collect(),
            ..CacheStatistics::default()
        }
    }

    /// Requests may name nothing outside the cached folders.
    fn root_of(&self, path: &[u8]) -> Option<&Root> {
        let path = as_path(path);
        let leads_up = path.components().any(|part| part == Component::ParentDir);
        self.roots.iter().find(|root| !leads_up && path.starts_with(&root.path))
    }

    /// The caller checks afterwards that `file` still has the version that it wants.
    fn read_source(&self, file: &File, offset: u64, out: &mut [u8]) -> Option<()> {
        std::os::unix::fs::FileExt::read_exact_at(file, out, offset).ok()?;
        self.fetched_bytes.fetch_add(out.len() as u64, Relaxed);
        self.store.shared_bytes.fetch_add(out.len() as u64, Relaxed);
        Some(())
    }

    /// Claims room for `bytes`, at the cost of the replicas if it is running short.
    fn take_room(&self, bytes: u64) -> Option<()> {
        let inventory = &self.store.inventory;
        if inventory.spare_bytes() < self.room_bytes / ROOM_TO_KEEP_REPLICAS_PART + bytes {
            self.drop_replicas();
        }
        if !inventory.take_room(bytes) {
            self.warn_full();
            return None;
        }
        inventory.check_space(bytes).inspect_err(|_| inventory.return_room(bytes)).ok()
    }

    fn warn_full(&self) {
        let text = "the cache is full, so further files are read from the real folder. \
                    More nodes or a larger local folder would hold them.";
        if self.store.events.warn("cache full", text) {
            self.store.events.switch(Switch::CacheFull, "new files are left to the real folder");
        }
    }
}

fn nothing() -> (Served, Vec<u8>) {
    (Served::Staged, Vec::new())
}

fn open_source(path: &[u8]) -> Option<File> {
    // Without NONBLOCK, a file that has been replaced by a pipe would hang the agent.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    at::open(path, flags, Mode::empty()).map(File::from).ok()
}

/// The kernel's read-ahead would fetch stripes that other nodes own.
fn without_readahead(file: File) -> File {
    let _ = at::fadvise(&file, 0, None, Advice::Random);
    file
}

fn bytes_of_path(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}
