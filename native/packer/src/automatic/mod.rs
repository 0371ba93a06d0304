//! The packs that `stoker run --packs` keeps by itself, as they lie in its folder.
//!
//! An automatic pack is a folder of increments. Each is an ordinary pack, which one node has written
//! and one rename has published, and which never changes. docs/format.md has the layout.

pub mod increment;
pub mod pruning;

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};
use stoker_format::layout::hex;
use stoker_protocol::tuning::PACK_READER_HEARTBEAT;
use xxhash_rust::xxh3::xxh3_128;

use self::increment::IncrementName;
use crate::error::{Context, Result, fail, show};
use crate::pack::index_file::IndexFile;
use crate::packing::lock::{self, Lock};

/// Ends in the version of the layout. The user's id follows.
const HOME_PREFIX: &str = "stoker-packs-v1";
const READER_PREFIX: &str = "reader-";
const DRAFT_PREFIX: &str = "draft-";

/// One user's part of the folder, which others may share.
#[derive(Clone)]
pub struct PackHome(pub PathBuf);

/// One dataset's folder in a home.
#[derive(Clone, PartialEq)]
pub struct PackFolder(pub PathBuf);

/// What a pack's folder held when it was listed.
#[derive(Default)]
pub struct PackListing {
    /// Oldest first.
    pub increments: Vec<IncrementName>,
    readers: Vec<PathBuf>,
    drafts: Vec<PathBuf>,
}

/// Checksums catch damage and not forgery, so a file counts only if nobody else could have written it.
pub fn is_trusted(status: &Metadata) -> bool {
    status.uid() == rustix::process::geteuid().as_raw() && status.mode() & 0o022 == 0
}

pub fn trusted(file: File) -> io::Result<File> {
    is_trusted(&file.metadata()?).then_some(file).ok_or(ErrorKind::PermissionDenied.into())
}

impl PackHome {
    pub fn within(folder: &Path) -> Self {
        Self(folder.join(format!("{HOME_PREFIX}-{}", rustix::process::geteuid().as_raw())))
    }

    /// For the dataset at `source`, which has no links.
    pub fn pack_of(&self, source: &[u8]) -> PackFolder {
        PackFolder(self.0.join(hex(&xxh3_128(source).to_be_bytes())))
    }

    pub fn create(&self) -> Result<()> {
        let above = self.0.parent().unwrap_or(&self.0);
        fs::create_dir_all(above).cannot("create", above)?;
        create_private(&self.0)
    }

    pub fn packs(&self) -> Vec<PackFolder> {
        let is_pack = |name: &str| name.len() == 32 && u128::from_str_radix(name, 16).is_ok();
        let names = names(&self.0).filter(|name| is_pack(name));
        names.map(|name| PackFolder(self.0.join(name))).collect()
    }

    /// For `stoker info`. Its list is null if this user has never kept packs there.
    pub fn describe(&self) -> Value {
        let packs = self.packs().into_iter().filter_map(|pack| pack.describe());
        json!({ "packs": self.0.is_dir().then(|| Vec::from_iter(packs)) })
    }
}

impl PackFolder {
    pub fn create(&self) -> Result<()> {
        create_private(&self.0)
    }

    pub fn list(&self) -> PackListing {
        let mut listing = PackListing::default();
        for name in names(&self.0) {
            match IncrementName::parse(&name) {
                Some(increment) => listing.increments.push(increment),
                None if name.starts_with(READER_PREFIX) => listing.readers.push(self.0.join(name)),
                None if name.starts_with(DRAFT_PREFIX) => listing.drafts.push(self.0.join(name)),
                None => {}
            }
        }
        listing.increments.sort();
        listing
    }

    pub fn path_of(&self, increment: &IncrementName) -> PathBuf {
        self.0.join(increment.to_string())
    }

    /// Until the result is dropped, no other run prunes this pack. It also counts as a use.
    pub fn announce_reader(&self, run: &str) -> Result<Lock> {
        let path = self.0.join(format!("{READER_PREFIX}{run}"));
        Lock::create(path, PACK_READER_HEARTBEAT).cannot("write in", &self.0)
    }

    fn used_at(&self) -> SystemTime {
        fs::metadata(&self.0).and_then(|it| it.modified()).unwrap_or_else(|_| SystemTime::now())
    }

    fn describe(&self) -> Option<Value> {
        let listing = self.list();
        let open = |name| IndexFile::open(&self.path_of(name)).ok();
        let source = listing.increments.iter().find_map(|name| open(name)?.describe().ok())?;
        let headers =
            Vec::from_iter(listing.increments.iter().filter_map(open).map(|it| it.header));
        Some(json!({
            "source": source["source"],
            "name": self.0.strip_prefix(self.0.parent()?.parent()?).ok()?,
            "files": headers.iter().map(|it| it.files).sum::<u64>(),
            "bytes": headers.iter().map(|it| it.bytes).sum::<u64>(),
            "stored_bytes": listing.stored_bytes(),
            "increments": listing.increments.len(),
            "used_at": self.used_at().duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs(),
            "is_in_use": listing.has_reader_beside(None),
        }))
    }
}

impl PackListing {
    pub fn stored_bytes(&self) -> u64 {
        self.increments.iter().map(|it| it.stored_bytes).sum()
    }

    fn other_readers(&self, run: Option<&str>) -> impl Iterator<Item = &PathBuf> {
        let own = run.map(|run| format!("{READER_PREFIX}{run}"));
        self.readers.iter().filter(move |path| own.as_ref().is_none_or(|own| !path.ends_with(own)))
    }

    fn has_reader_beside(&self, run: Option<&str>) -> bool {
        self.other_readers(run).any(|path| is_reading(path))
    }
}

fn is_reading(reader: &Path) -> bool {
    lock::is_held(reader, 6 * PACK_READER_HEARTBEAT)
}

fn names(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let is_own = folder.symlink_metadata().is_ok_and(|it| it.is_dir() && is_trusted(&it));
    let listing = is_own.then(|| fs::read_dir(folder).ok()).flatten();
    listing
        .into_iter()
        .flatten()
        .map_while(|it| it.ok())
        .filter_map(|it| it.file_name().into_string().ok())
}

fn create_private(folder: &Path) -> Result<()> {
    let made = DirBuilder::new().mode(0o700).create(folder);
    match folder.symlink_metadata() {
        Ok(found) if found.is_dir() && is_trusted(&found) => Ok(()),
        Ok(_) => fail!("{} is not yours alone. Remove it, or choose another folder.", show(folder)),
        Err(error) => made.and(Err(error)).cannot("create", folder),
    }
}
