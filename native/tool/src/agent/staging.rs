//! A run's private folder on one node.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use indicatif::DecimalBytes;
use rayon::prelude::*;
use serde_json::{Value, json};
use stoker_format::counters::{self, Counter};
use stoker_format::layout::INDEX_NAME;

use super::Options;
use super::extraction::Extraction;
use crate::error::{Context, Result, fail, show};
use crate::evict::{self, Report};
use crate::pack::Pack;
use crate::progress;

#[derive(Default)]
pub struct Staging {
    /// The folder's path without the host name, which keeps nodes apart on a shared /tmp.
    pub prefix: PathBuf,
    pub extraction: Option<Extraction>,
    folder: Option<PathBuf>,
    /// Parents of the folder that did not exist, deepest first.
    created_parents: Vec<PathBuf>,
    counters: Vec<File>,
    staged_bytes: u64,
    shared_bytes: u64,
    stage_s: f64,
    eviction: Option<Report>,
}

impl Staging {
    pub fn new(options: &Options, local: &Path, host: &str) -> Result<Self> {
        let packs = open_packs(options)?;
        let mut staging = Self::default();
        let folder = staging.create_folder(local, &options.run_id, host)?;
        let shared = packs.iter().flat_map(|pack| {
            pack.distinct_partitions().into_iter().map(|partition| pack.partition_path(partition))
        });
        if options.cold {
            // This also makes the staging time a cold one.
            staging.eviction = Some(evict::evict_all(shared.collect())?);
        }

        let start = Instant::now();
        let needed = |pack: &Pack| match options.partitions {
            true => pack.stored_bytes(),
            false => pack.index.header.index_bytes,
        };
        staging.shared_bytes = packs.iter().map(needed).sum();
        check_room(local, staging.shared_bytes)?;
        let mut copies = Vec::new();
        for (number, pack) in packs.iter().enumerate() {
            let folder = folder.join(number.to_string());
            copies.extend(staging.stage(pack, &folder, options.partitions)?);
        }
        if options.extract {
            check_room(local, packs.iter().map(Extraction::bytes_needed).sum())?;
            let extraction = Extraction::create(local.join(format!("stoker-{}", options.run_id)))?;
            copies = staging.extraction.insert(extraction).fill(&packs, options.cold)?;
            staging.shared_bytes = packs.iter().map(Pack::stored_bytes).sum();
            staging.staged_bytes = packs.iter().map(|pack| pack.index.header.bytes).sum();
        }
        staging.stage_s = start.elapsed().as_secs_f64();
        if options.partitions {
            staging.staged_bytes = staging.shared_bytes;
        }
        if (options.partitions || options.extract) && options.cold {
            staging.eviction = Some(evict::evict_all(copies)?);
        }
        Ok(staging)
    }

    fn create_folder(&mut self, local: &Path, run_id: &str, host: &str) -> Result<PathBuf> {
        let missing = local.ancestors().take_while(|ancestor| !ancestor.exists());
        self.created_parents = missing.map(PathBuf::from).collect();
        fs::create_dir_all(local).cannot("create", local)?;
        self.prefix = local.join(format!("stoker-{run_id}-"));
        let folder = local.join(format!("stoker-{run_id}-{host}"));
        DirBuilder::new().mode(0o700).create(&folder).cannot("write in", local)?;
        Ok(self.folder.insert(folder).clone())
    }

    /// Returns the paths of the copies.
    fn stage(&mut self, pack: &Pack, folder: &Path, partitions: bool) -> Result<Vec<PathBuf>> {
        fs::create_dir(folder).cannot("create", folder)?;
        let counters = folder.join(counters::FILE_NAME);
        self.counters.push(write_private(&counters, &[0; counters::FILE_BYTES])?);
        let index = folder.join(INDEX_NAME);
        write_private(&index, pack.index.bytes)?;
        let wanted = if partitions { pack.distinct_partitions() } else { Vec::new() };
        let bar = progress::bytes_bar("staging", wanted.iter().map(|p| u64::from(p.length)).sum());
        let copies = wanted.into_par_iter().map(|partition| {
            let path = folder.join(partition.file_name());
            let mut copy = write_private(&path, &[])?;
            pack.stream_partition(partition, |piece| {
                bar.inc(piece.len() as u64);
                copy.write_all(piece).cannot("write", &path)
            })?;
            Ok(path)
        });
        copies.chain([Ok(index)]).collect()
    }

    /// Removes the folder, and says what the node staged and read.
    pub fn finish(self) -> Value {
        let total = |counter| -> u64 {
            let of_file = |file: &File| {
                let mut cells = [0; counters::FILE_BYTES];
                file.read_exact_at(&mut cells, 0).map_or(0, |()| counters::total(&cells, counter))
            };
            self.counters.iter().map(of_file).sum()
        };
        json!({
            "staged_bytes": self.staged_bytes,
            "stage_s": self.stage_s,
            "shared_bytes": self.shared_bytes + total(Counter::SharedBytes),
            "local_reads": total(Counter::LocalReads),
            "remote_reads": 0,
            "shared_reads": total(Counter::SharedReads),
            "cache": self.eviction.as_ref().map(|eviction| eviction.cache),
            "cache_reason": self.eviction.as_ref().map(|eviction| eviction.reason),
        })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // On NFS, a folder cannot go while a file in it is open.
        self.counters.clear();
        self.extraction = None;
        if let Some(folder) = self.folder.as_ref().filter(|folder| folder.exists())
            && let Err(error) = fs::remove_dir_all(folder).cannot("remove", folder)
        {
            progress::notice(&error.0);
        }
        for parent in &self.created_parents {
            let _ = fs::remove_dir(parent);
        }
    }
}

fn open_packs(options: &Options) -> Result<Vec<Pack>> {
    let open = |(path, id): (&PathBuf, &String)| {
        let pack = Pack::open(path)?;
        if pack.index.id() != *id {
            fail!("{} was repacked while this run was starting. Run it again.", show(path));
        }
        Ok(pack)
    };
    options.packs.iter().zip(&options.pack_id).map(open).collect()
}

fn check_room(local: &Path, needed: u64) -> Result<()> {
    let space = rustix::fs::statvfs(local).cannot("use", local)?;
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    // A file system without a size, such as an unlimited tmpfs, reports no blocks at all.
    if space.f_blocks > 0 && needed > free {
        let (needed, free) = (DecimalBytes(needed), DecimalBytes(free));
        let remedy = "Free some space, or choose another local folder.";
        fail!("staging needs {needed}, but {} has {free} free. {remedy}", show(local));
    }
    Ok(())
}

fn write_private(path: &Path, bytes: &[u8]) -> Result<File> {
    let created = File::options().read(true).write(true).create_new(true).mode(0o600).open(path);
    created.and_then(|mut file| file.write_all(bytes).map(|()| file)).cannot("write", path)
}
