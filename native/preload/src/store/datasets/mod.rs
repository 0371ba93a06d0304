//! The real folders that a run serves: those of `--cache` (src/stoker/store/caches.py), and the
//! sources of checked mounts.
//!
//! The library answers from what the agents have found there, for as long as that holds. Every other
//! call goes to the real folder.

pub mod file;
mod large_file;
pub mod link;
pub mod names;
pub mod small_file;

use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::datasets::{Keys, below, join};
use stoker_protocol::tree::TREE_SUFFIX;

use self::link::DatasetLink;
use crate::store::agent;
use crate::store::mounts::{self, Mount};
use crate::store::outputs::{self, OutputRoot};
use crate::sys::text::is_within;

pub struct Dataset {
    /// A folder or a file, without symbolic links.
    pub real: Vec<u8>,
    pub keys: Keys,
    /// The pack that is mounted over it, which makes it read-only.
    pub mount: Option<&'static Mount>,
    /// It is cached, and is served with its programs.
    pub is_environment: bool,
    /// Whether no other folder of the run lies within it.
    pub is_innermost: bool,
    /// One of these, then this node's name, is the agent's folder.
    prefixes: Vec<Vec<u8>>,
    /// The datasets of one run share it.
    link: &'static OnceBox<DatasetLink>,
    device: AtomicU64,
}

static DATASETS: OnceBox<Vec<Dataset>> = OnceBox::new();
/// For the large files of each buffered folder. No path leads to these.
static OF_OUTPUTS: OnceBox<Vec<Dataset>> = OnceBox::new();

/// Empty until the library has started.
#[inline]
pub fn all() -> &'static [Dataset] {
    DATASETS.get().map_or(&[], Vec::as_slice)
}

/// After the mounts and the buffers have been read.
pub fn read_environment() {
    let cached = (0..).map_while(|number| {
        let variable = |key: &str| {
            std::env::var_os(format!("STOKER_CACHE_{number}_{key}")).map(OsStringExt::into_vec)
        };
        let prefixes = (0..).map_while(|k| variable(&format!("FOLDER_{k}"))).collect();
        Some((variable("REAL")?, prefixes, None, variable("ENVIRONMENT").is_some()))
    });
    let checked = mounts::all().iter().filter(|mount| mount.source.is_some());
    let checked = checked.map(|it| (it.real.clone(), it.origin.prefixes.clone(), Some(it), false));
    let (roots, mut datasets) = (Vec::from_iter(checked.chain(cached)), Vec::<Dataset>::new());
    let buffered = Vec::from_iter(
        outputs::all().iter().map(|it| (it.real.clone(), it.prefixes.clone(), None, false)),
    );
    for (real, prefixes, mount, is_environment) in roots.iter().chain(&buffered) {
        let same_run = datasets.iter().find(|other| other.prefixes == *prefixes);
        let snapshots = mounts::all().iter().filter(|it| it.source.is_none()).map(|it| &it.real);
        let others = roots.iter().map(|it| &it.0).filter(|&it| it != real).chain(snapshots);
        let mut others = others.chain(outputs::all().iter().map(|it| &it.real));
        datasets.push(Dataset {
            real: real.clone(),
            keys: Keys::new(real, *is_environment),
            is_environment: *is_environment,
            mount: *mount,
            is_innermost: !others.any(|other| is_within(other, real)),
            prefixes: prefixes.clone(),
            link: same_run.map_or_else(|| &*Box::leak(Box::default()), |other| other.link),
            device: 0.into(),
        });
    }
    let _ = OF_OUTPUTS.set(Box::new(datasets.split_off(roots.len())));
    let _ = DATASETS.set(Box::new(datasets));
}

pub fn of_output(root: &OutputRoot) -> &'static Dataset {
    &OF_OUTPUTS.get().expect("the library has started")[root.number]
}

/// The innermost dataset that is or holds `path`, which has no links.
pub fn holding(path: &[u8]) -> Option<&'static Dataset> {
    all().iter().filter(|it| is_within(path, &it.real)).max_by_key(|it| it.real.len())
}

/// Whether any program or library may have to come from a node's tree.
pub fn has_programs() -> bool {
    !mounts::all().is_empty() || all().iter().any(|it| it.is_environment)
}

/// The cached environment whose tree of programs is at `folder`, which is an alias of it.
pub fn with_tree_at(folder: &[u8]) -> Option<&'static Dataset> {
    let mut environments =
        all().iter().filter(|it| it.is_environment && folder.ends_with(TREE_SUFFIX.as_bytes()));
    environments.find(|it| agent::has_tree_at(&it.prefixes, &it.keys.id(), folder))
}

/// One for each run that has datasets.
pub fn links() -> impl Iterator<Item = &'static DatasetLink> {
    let is_first = |at: usize| all()[..at].iter().all(|it| !std::ptr::eq(it.link, all()[at].link));
    (0..all().len()).filter(move |&at| is_first(at)).filter_map(|at| all()[at].link())
}

impl Dataset {
    /// `None` on a node without an agent. That is not remembered, since its cause may pass.
    #[inline]
    pub fn link(&self) -> Option<&'static DatasetLink> {
        self.link.get().or_else(|| self.open_link())
    }

    #[cold]
    fn open_link(&self) -> Option<&'static DatasetLink> {
        let open = |folder: Vec<u8>| DatasetLink::open(folder).ok().map(Box::new);
        self.link.get_or_try_init(|| agent::folders(&self.prefixes).find_map(open).ok_or(())).ok()
    }

    /// The part of `absolute` below the root, without a slash at either end.
    pub fn relative<'a>(&self, absolute: &'a [u8]) -> &'a [u8] {
        let path = below(&self.real, absolute).unwrap_or_default();
        path.strip_suffix(b"/").unwrap_or(path)
    }

    pub fn absolute(&self, path: &[u8]) -> Vec<u8> {
        join(&self.real, path)
    }

    /// On this node.
    fn device(&self) -> u64 {
        if self.device.load(Relaxed) == 0 {
            let found = rustix::fs::stat(&self.real[..]).map(Status::from);
            self.device.store(found.map_or(0, |it| it.device), Relaxed);
        }
        self.device.load(Relaxed)
    }
}
