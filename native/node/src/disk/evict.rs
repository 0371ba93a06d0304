//! Makes files cold on this node at a bounded cost to the metadata server.

use std::collections::BTreeMap;
use std::fs::{
    File, {self},
};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use serde::Serialize;
use stoker_packer::error::{Context, Result};
use stoker_packer::pack::Pack;
use stoker_packer::progress;
use stoker_protocol::statistics::PageCache;

use super::page_cache;

/// If none of these is cached, under 0.3% of the files are, with 95% confidence.
const SAMPLE_FILES: usize = 1024;
/// A smaller sample shows too little to call anything cold.
const LEAST_SAMPLE_FILES: usize = 64;
/// Listing this many names costs about as much as one open.
const NAMES_PER_OPEN: usize = 32;
/// What statfs calls GPFS and ZFS. Each has a cache of its own, which mincore cannot see.
const WITH_OWN_CACHE: [u32; 2] = [0x4750_4653, 0x2fc1_2fc1];

#[derive(clap::Args)]
pub struct EvictOptions {
    paths: Vec<PathBuf>,
    /// How many files and folders may be opened.
    #[arg(long)]
    max_opens: usize,
    /// Take the names below each path from this pack instead of walking.
    #[arg(long)]
    names_from: Option<PathBuf>,
    /// The files are partitions of this pack, or staged copies of them. A copy's trailer is left
    /// out of the check, since it stays mapped while the store runs.
    #[arg(long)]
    partitions_of: Option<PathBuf>,
}

#[derive(Default, Serialize)]
pub struct Eviction {
    pub cache: PageCache,
    /// Why the cache is not cold.
    pub reason: Option<&'static str>,
    files: usize,
    checked_files: usize,
    evicted_bytes: u64,
    resident_bytes: u64,
    /// Files whose cache the kernel does not show to this user.
    hidden_files: usize,
    #[serde(skip)]
    has_own_cache: bool,
    opens: usize,
}

impl Eviction {
    fn of_file(path: &Path, pack: Option<&Path>) -> Result<Self> {
        let file = match File::open(path) {
            // What is gone cannot be read from the cache either.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Ok(Self { opens: 1, ..Self::default() });
            }
            opened => opened.cannot("read", path)?,
        };
        let length = match pack.zip(path.file_name()).map(|(pack, name)| pack.join(name)) {
            Some(original) => fs::metadata(&original).cannot("read", &original)?.len(),
            None => u64::MAX,
        };
        let before = page_cache::resident_bytes(&file, length).cannot("check", path)?;
        let after = match before {
            Some(0) => before,
            _ => page_cache::drop_pages(&file, length).cannot("evict", path)?,
        };
        Ok(Self {
            checked_files: 1,
            opens: 1,
            evicted_bytes: before.unwrap_or(0).saturating_sub(after.unwrap_or(0)),
            resident_bytes: after.unwrap_or(0),
            hidden_files: usize::from(after.is_none()),
            has_own_cache: WITH_OWN_CACHE.contains(&file_system(&file).cannot("check", path)?),
            ..Self::default()
        })
    }

    fn plus(self, other: Self) -> Self {
        Self {
            checked_files: self.checked_files + other.checked_files,
            evicted_bytes: self.evicted_bytes + other.evicted_bytes,
            resident_bytes: self.resident_bytes + other.resident_bytes,
            hidden_files: self.hidden_files + other.hidden_files,
            has_own_cache: self.has_own_cache || other.has_own_cache,
            opens: self.opens + other.opens,
            ..self
        }
    }

    fn judged(self, files: usize, over_budget: bool) -> Self {
        let (cache, reason) = if self.resident_bytes > 0 {
            (PageCache::Warm, Some("the files are on tmpfs, or a running process has mapped them"))
        } else if self.has_own_cache {
            (PageCache::Unverified, Some("GPFS and ZFS have a cache of their own, which is hidden"))
        } else if self.hidden_files > 0 {
            (
                PageCache::Unverified,
                Some("only a user who owns or can write a file can see its cache"),
            )
        } else if over_budget {
            (PageCache::Unverified, Some("there are more files than the budget of opens allows"))
        } else {
            (PageCache::Cold, None)
        };
        Self { cache, reason, files, ..self }
    }
}

/// The type of the file system. Each device is asked once, since statfs may go to every server.
fn file_system(file: &File) -> std::io::Result<u32> {
    static BY_DEVICE: Mutex<BTreeMap<u64, u32>> = Mutex::new(BTreeMap::new());
    let device = file.metadata()?.dev();
    let mut known = BY_DEVICE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&kind) = known.get(&device) {
        return Ok(kind);
    }
    let kind = rustix::fs::fstatfs(file)?.f_type as u32;
    known.insert(device, kind);
    Ok(kind)
}

fn drop_each(
    paths: impl ParallelIterator<Item = PathBuf>,
    pack: Option<&Path>,
) -> Result<Eviction> {
    let bar = progress::counter("evicting");
    let reports = paths.inspect(|_| bar.inc(1)).map(|path| Eviction::of_file(&path, pack));
    reports.try_reduce(Eviction::default, |a, b| Ok(a.plus(b)))
}

/// For the few large files of a pack.
pub fn evict_all(paths: Vec<PathBuf>) -> Result<Eviction> {
    let files = paths.len();
    Ok(drop_each(paths.into_par_iter(), None)?.judged(files, false))
}

pub fn evict(options: &EvictOptions) -> Result<Eviction> {
    if let Some(pack) = options.partitions_of.as_deref() {
        let report = drop_each(options.paths.par_iter().cloned(), Some(pack))?;
        return Ok(report.judged(options.paths.len(), false));
    }
    let mut walk =
        BudgetedWalk { opens_left: options.max_opens, complete: true, files: Vec::new() };
    let pack = options.names_from.as_deref().map(Pack::open_index).transpose()?;
    let packed: Vec<_> = pack.iter().flat_map(|pack| pack.index.files()).collect();
    let mut report = Eviction::default();
    let (mut files, mut over_budget) = (0, false);
    for path in &options.paths {
        let is_folder = fs::metadata(path).cannot("read", path)?.is_dir();
        let listed = pack.as_ref().filter(|_| is_folder);
        if listed.is_none() {
            walk.list(path)?;
        }
        let count = if listed.is_some() { packed.len() } else { walk.files.len() };
        let (found, finished) = evict_sampled(count, walk.opens_left, |at| match listed {
            Some(pack) => path.join(pack.entry_path(packed[at])),
            None => walk.files[at].clone(),
        })?;
        walk.opens_left -= found.opens;
        files += count;
        over_budget |= !(finished && walk.complete);
        report = report.plus(found);
    }
    report.opens = options.max_opens - walk.opens_left;
    Ok(report.judged(files, over_budget))
}

/// Goes on past a sample only if that finds something cached. Also says if `budget` sufficed.
fn evict_sampled(
    count: usize,
    budget: usize,
    path: impl Fn(usize) -> PathBuf + Sync,
) -> Result<(Eviction, bool)> {
    let mut order: Vec<usize> = (0..count).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut order);
    order.truncate(budget);
    let (sample, rest) = order.split_at(order.len().min(SAMPLE_FILES));
    let found = drop_each(sample.par_iter().map(|&at| path(at)), None)?;
    if found.evicted_bytes == 0 && found.hidden_files == 0 {
        return Ok((found, sample.len() >= LEAST_SAMPLE_FILES.min(count)));
    }
    let found = found.plus(drop_each(rest.par_iter().map(|&at| path(at)), None)?);
    Ok((found, order.len() == count))
}

struct BudgetedWalk {
    opens_left: usize,
    complete: bool,
    files: Vec<PathBuf>,
}

impl BudgetedWalk {
    /// Finds the files at or below `top`, through links, with at most half of the opens left.
    fn list(&mut self, top: &Path) -> Result<()> {
        let reserve = self.opens_left / 2;
        let mut seen = std::collections::HashSet::new();
        let mut pending = vec![top.to_owned()];
        self.files.clear();
        while let Some(path) = pending.pop() {
            let Ok(status) = rustix::fs::stat(&path) else { continue };
            match rustix::fs::FileType::from_raw_mode(status.st_mode) {
                rustix::fs::FileType::RegularFile => self.files.push(path),
                rustix::fs::FileType::Directory if seen.insert((status.st_dev, status.st_ino)) => {
                    let listing = fs::read_dir(&path).cannot("list", &path)?;
                    for (at, child) in listing.enumerate() {
                        let child = child.cannot("list", &path)?;
                        let is_file = child.file_type().is_ok_and(|kind| kind.is_file());
                        let cost = usize::from(at % NAMES_PER_OPEN == 0 || !is_file);
                        if self.opens_left < reserve + cost {
                            self.complete = false;
                            return Ok(());
                        }
                        self.opens_left -= cost;
                        if is_file { &mut self.files } else { &mut pending }.push(child.path());
                    }
                }
                _ => {}
            }
        }
        self.files.sort();
        Ok(())
    }
}
