//! A dataset as an agent knows it: its real folder, its pack, and which of its files are samples.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock};

use rustix::fd::BorrowedFd;
use rustix::fs::{AtFlags, CWD, NFS_SUPER_MAGIC, StatxFlags, statat, statx};
use stoker_format::{EntryId, Index, Kind, ROOT};
use stoker_packer::compare::purge::PurgeJudge;
use stoker_packer::pack::fingerprints::Fingerprints;
use stoker_protocol::control::LaunchTerms;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::datasets::{Keys, extension, is_code, join};
use stoker_protocol::tuning::LEAST_SAMPLES;

use crate::objects::indexes;
use crate::objects::store::Store;
use crate::options::AgentOptions;

const MOST_LINKS: usize = 40;

/// The depth of files, and their extension.
type SampleKind = (usize, Vec<u8>);

pub struct Root {
    /// Among the run's datasets.
    pub number: usize,
    /// A folder or a file, without links.
    pub path: Vec<u8>,
    pub keys: Keys,
    pub device: u64,
    is_nfs: bool,
    pub is_cached: bool,
    /// It is cached, and is served with its programs.
    pub is_environment: bool,
    /// Only its large files are served.
    pub is_buffered: bool,
    pub pack: Option<SourcePack>,
    /// Small files that were fetched, and their bytes.
    pub small_files: [AtomicU64; 2],
    pub stats: AtomicU64,
    /// How many files of each kind this node has met.
    kinds: Mutex<HashMap<SampleKind, usize>>,
}

/// A pack that is mounted over its source.
pub struct SourcePack {
    store: &'static Store,
    /// In the catalog.
    number: usize,
    pub folder: PathBuf,
    pub is_environment: bool,
    pub purges: PurgeJudge,
    /// Opened on first use, since the index is staged after the agent has begun to serve.
    opened: OnceLock<Option<(Index<'static>, Option<Fingerprints>)>>,
    differs: AtomicBool,
    /// The files that the folder for writes had at the launch, which win over the pack's.
    written: HashSet<Vec<u8>>,
}

impl Root {
    /// Those of the cached folders and the sources of packs that the `terms` have served.
    pub fn all(store: &'static Store, options: &AgentOptions, terms: &LaunchTerms) -> Vec<Self> {
        let source_pack = |source: &Path, at: usize| {
            let (mount, mut written) = (options.source_of[at], HashSet::new());
            options.writes.get(at).inspect(|writes| add_files(writes, b"", &mut written));
            let (id, folder) = (&options.pack_id[mount], options.packs[mount].clone());
            let number = store.catalog.packs.iter().position(|pack| pack.id() == *id)?;
            let is_environment = store.catalog.packs[number].index.is_environment();
            let (purges, (opened, differs)) =
                (PurgeJudge::new(&folder, source), Default::default());
            Some(SourcePack {
                store,
                number,
                folder,
                is_environment,
                purges,
                opened,
                differs,
                written,
            })
        };
        let root = |(number, path): (usize, &PathBuf)| {
            let source = number.checked_sub(options.cache.len());
            let is_buffered = source.is_some_and(|at| at >= options.source.len());
            let is_environment = terms.environments.contains(&number);
            Self {
                number,
                is_cached: source.is_none(),
                is_environment,
                path: path.as_os_str().as_bytes().into(),
                keys: Keys::new(path.as_os_str().as_bytes(), is_environment),
                device: rustix::fs::stat(path).map_or(0, |stat| Status::from(stat).device),
                is_nfs: rustix::fs::statfs(path).is_ok_and(|it| it.f_type == NFS_SUPER_MAGIC),
                is_buffered,
                pack: source.filter(|_| !is_buffered).and_then(|at| source_pack(path, at)),
                small_files: Default::default(),
                stats: 0.into(),
                kinds: Mutex::default(),
            }
        };
        let served = options.datasets().enumerate().filter(|(at, _)| terms.datasets.contains(at));
        served.map(root).collect()
    }

    pub fn absolute(&self, path: &[u8]) -> Vec<u8> {
        join(&self.path, path)
    }

    /// NFS answers `stat` from a cache that may be a minute old, where `open` would ask the server.
    pub fn stat(
        &self,
        start: BorrowedFd,
        name: &[u8],
        flags: AtFlags,
    ) -> rustix::io::Result<Status> {
        self.stats.fetch_add(1, Relaxed);
        if self.is_nfs {
            let _ = statx(start, name, flags | AtFlags::STATX_FORCE_SYNC, StatxFlags::CTIME);
        }
        statat(start, name, flags).map(Status::from)
    }

    pub fn stat_path(&self, path: &[u8]) -> rustix::io::Result<Status> {
        self.stat(CWD, &self.absolute(path), AtFlags::empty())
    }

    pub fn count_small_file(&self, bytes: u64) {
        self.small_files[0].fetch_add(1, Relaxed);
        self.small_files[1].fetch_add(bytes, Relaxed);
    }

    /// Counts `files` more of the kind of `path`, and tells whether those are samples.
    pub fn count_kind(&self, path: &[u8], files: usize) -> bool {
        let depth = path.iter().filter(|&&byte| byte == b'/').count();
        let mut kinds = self.kinds();
        let count = kinds.entry((depth, extension(path).into())).or_default();
        *count += files;
        *count >= LEAST_SAMPLES && !is_code(path) && !self.is_environment
    }

    pub fn index(&self) -> Option<&Index<'static>> {
        self.opened().map(|(index, _)| index)
    }

    /// The entry that `path` names in the pack. Only a link at its end is not followed.
    pub fn entry_at(&self, path: &[u8], follows: bool) -> Option<EntryId> {
        descend(self.index()?, ROOT, path, follows, &mut { MOST_LINKS })
    }

    pub fn is_packed_folder(&self, path: &[u8]) -> bool {
        let entry = self.entry_at(path, true).zip(self.index());
        entry.is_some_and(|(id, index)| index.entry(id).kind() == Kind::Directory)
    }

    /// The entry that is known to be the same as the file or link at `path`, which has `status`.
    pub fn current_entry(&self, path: &[u8], follows: bool, status: &Status) -> Option<EntryId> {
        let (pack, (index, known)) = (self.pack.as_ref()?, self.opened()?);
        let entry = self.entry_at(path, follows).filter(|&id| {
            known.as_ref().is_some_and(|known| known.proves_current(index, id, status))
        });
        pack.differs.fetch_or(entry.is_none() && status.kind().is_file(), Relaxed);
        entry.filter(|_| !pack.written.contains(path))
    }

    pub fn differs_from_pack(&self) -> bool {
        self.pack.as_ref().is_some_and(|pack| pack.differs.load(Relaxed))
    }

    fn opened(&self) -> Option<&(Index<'static>, Option<Fingerprints>)> {
        let pack = self.pack.as_ref()?;
        let open = || {
            let index = indexes::map(pack.store, pack.number)?;
            self.count_packed_kinds(&index);
            Some((index, Fingerprints::open(&pack.folder, &index)))
        };
        pack.opened.get_or_init(open).as_ref()
    }

    /// The start of each folder is enough to tell.
    fn count_packed_kinds(&self, index: &Index) {
        let (mut kinds, mut pending) = (HashMap::<_, usize>::new(), vec![(ROOT, 0)]);
        while let Some((folder, depth)) = pending.pop() {
            for (number, id) in index.children(index.entry(folder)).enumerate() {
                let entry = index.entry(id);
                if entry.kind() == Kind::Directory {
                    pending.push((id, depth + 1));
                } else if number < 4 * LEAST_SAMPLES {
                    *kinds.entry((depth, extension(index.name(entry)))).or_default() += 1;
                }
            }
        }
        self.kinds()
            .extend(kinds.into_iter().map(|((depth, it), count)| ((depth, it.into()), count)));
    }

    fn kinds(&self) -> MutexGuard<'_, HashMap<SampleKind, usize>> {
        self.kinds.lock().expect("a panic aborts")
    }
}

fn add_files(folder: &Path, path: &[u8], files: &mut HashSet<Vec<u8>>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().map_while(Result::ok) {
        let path = join(path, entry.file_name().as_bytes());
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => add_files(&entry.path(), &path, files),
            _ => _ = files.insert(path),
        }
    }
}

/// A wrong turn does no harm, since only a fingerprint makes an entry current.
fn descend(
    index: &Index,
    mut at: EntryId,
    path: &[u8],
    follows: bool,
    links_left: &mut usize,
) -> Option<EntryId> {
    let names = path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    let mut names = names.peekable();
    while let Some(name) = names.next() {
        let folder = Some(at).filter(|&id| index.entry(id).kind() == Kind::Directory)?;
        at = if name == b".." { index.entry(folder).parent } else { index.child(folder, name)? };
        if index.entry(at).kind() == Kind::Symlink && (follows || names.peek().is_some()) {
            *links_left = links_left.checked_sub(1)?;
            at = descend(index, folder, index.link_target(index.entry(at)), true, links_left)?;
        }
    }
    Some(at)
}
