//! Serves `--cache`: files of real folders, each fetched once for the job when it is first read.
//!
//! There is no index. A file is looked at only when the job opens it, so the cost does not grow
//! with the folder, and everything but the contents of files is left to the real file system.

mod changes;
mod deposits;
mod large_files;
mod mappings;
mod small_files;
mod walk;

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::spawn;
use std::time::Duration;

use bytemuck::{bytes_of, cast_slice};
use rustix::fs::{self as at, Advice, Mode, OFlags};
use serde_json::{Value, json};
use stoker_staging::cache::state::{self, LEASE_MS, State};
use stoker_staging::cache::status::Status;
use stoker_staging::cache::{OWNERS_NAME, table};
use stoker_staging::protocol::{Request, Served};

use self::changes::{Changes, Order};
use self::deposits::Deposits;
use self::large_files::LargeFiles;
use self::mappings::Mappings;
use self::small_files::SmallFiles;
use self::walk::Walk;
use super::messages::Plan;
use super::store::Store;
use super::{local_folder, readahead};
use crate::error::{Result, as_path};
use crate::interrupt;

pub struct Cache {
    store: &'static Store,
    roots: Vec<Root>,
    node: u32,
    /// The nodes that have room.
    owners: Vec<u32>,
    state: &'static State,
    /// The room that the packs and the spool left.
    room_bytes: u64,
    small_files: SmallFiles,
    deposits: Deposits,
    large_files: LargeFiles,
    mappings: Mappings,
    changes: Changes,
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
pub fn identity(root: &PathBuf) -> Value {
    let status = at::stat(root).ok().map(Status::from);
    let is_shared = local_folder::network_type(root).is_some();
    let born = || std::fs::metadata(root).and_then(|it| it.created()).ok().filter(|_| !is_shared);
    json!(status.map(|status| format!("{} {:?}", status.inode, born())))
}

impl Cache {
    /// `reserve` is told how much of the node's room the cache has taken.
    pub fn start(
        store: &'static Store,
        paths: &[PathBuf],
        plan: &Plan,
        reserve: impl Fn(u64) + Send + 'static,
    ) -> Result<&'static Self> {
        let (folder, node) = (&store.inventory.folder, store.catalog.node as u32);
        let with_room = (0..).zip(&plan.nodes).filter(|(_, node)| node.room_bytes > 0);
        let owners = Vec::from_iter(with_room.map(|(number, _)| number));
        folder.write(OWNERS_NAME, &[bytes_of(&node), cast_slice(&owners)].concat())?;
        // SAFETY: a state is made of `AtomicU64`.
        let words = unsafe { folder.share(state::FILE_NAME, &vec![0; size_of::<State>()])? };
        let state = State::in_words(words).expect("it was made to fit");
        state.begin(plan.launched_ns, table::checksum(&plan.token));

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
            mappings: Mappings::new(),
            changes: Changes::default(),
            walk: Walk::new(),
            fetched_bytes: 0.into(),
        }));
        spawn(move || {
            // Processes that start after SIGTERM find no agent, and could not announce a change.
            while interrupt::check().is_ok() {
                cache.state.renew_lease();
                reserve(cache.staged_bytes());
                std::thread::sleep(Duration::from_millis(LEASE_MS / 8));
            }
        });
        spawn(|| cache.fill());
        spawn(|| cache.forward_deposits());
        (0..readahead::THREADS).for_each(|_| _ = spawn(|| cache.read_ahead()));
        Ok(cache)
    }

    /// `None` sends the reader to the real file.
    pub fn reply(&self, request: &Request, body: &[u8]) -> Option<(Served, Vec<u8>)> {
        match request.verb {
            Request::ANNOUNCE => self.changes.announce(&self.store.events, request.offset),
            Request::DEPOSIT_CACHED => self.accept_deposits(body),
            _ => return self.reply_about(request, body),
        }
        Some(nothing())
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
            Request::MAP_CACHED => self.prepare_mapping(&*large_file()?).then(nothing),
            _ => None,
        }
    }

    pub fn obey(&self, order: Order) {
        self.changes.obey(order, self.state, &self.store.events);
    }

    pub fn staged_bytes(&self) -> u64 {
        self.room_bytes.saturating_sub(self.store.inventory.spare_bytes())
    }

    pub fn statistics(&self, first_hand_bytes: u64) -> Value {
        let small_files = |root: &Root| root.small_files.each_ref().map(|it| it.load(Relaxed));
        json!({
            "fetched_bytes": self.fetched_bytes.load(Relaxed) + first_hand_bytes,
            "first_hand_bytes": first_hand_bytes,
            "mapped_bytes": self.mappings.bytes.load(Relaxed),
            "small_files": Vec::from_iter(self.roots.iter().map(small_files)),
        })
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
        if inventory.spare_bytes() < self.room_bytes / 4 + bytes {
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
        self.store.events.warn("cache full", text);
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

fn bytes_of_path(path: &std::path::Path) -> &[u8] {
    path.as_os_str().as_bytes()
}
