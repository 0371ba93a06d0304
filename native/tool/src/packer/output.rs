//! The folder that a pack is written to. Until the index is renamed into place, readers see the
//! old pack; if that never happens, everything new is removed.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use stoker_format::Partition;
use stoker_format::layout::{INDEX_NAME, MAGIC, PARTITION_SUFFIX};
use tempfile::NamedTempFile;

use crate::error::{Context, Result, fail, show};
use crate::interrupt;

const DRAFT_PREFIX: &str = ".draft-";

pub struct Output {
    pub folder: PathBuf,
    /// Holds the lock.
    handle: File,
    /// What did not exist before, in the order of its creation.
    created: RefCell<Vec<PathBuf>>,
}

impl Output {
    pub fn claim(folder: &Path, sources: &[PathBuf]) -> Result<Self> {
        let real = sources.iter().map(|source| fs::canonicalize(source).cannot("read", source));
        let sources = real.collect::<Result<Vec<_>>>()?;
        let absolute = std::path::absolute(folder).cannot("create", folder)?;
        let nearest = absolute.ancestors().find_map(|ancestor| fs::canonicalize(ancestor).ok());
        if nearest.is_some_and(|nearest| sources.iter().any(|source| nearest.starts_with(source))) {
            fail!("{} is inside the dataset. Put the pack somewhere else.", show(folder));
        }
        let missing = absolute.ancestors().take_while(|ancestor| !ancestor.exists());
        let mut created: Vec<_> = missing.map(PathBuf::from).collect();
        created.reverse();
        fs::create_dir_all(folder).cannot("create", folder)?;
        let handle = File::open(folder).cannot("use", folder)?;
        // Other errors mean a file system without locks, which is no reason to refuse.
        if flock(&handle, FlockOperation::NonBlockingLockExclusive) == Err(rustix::io::Errno::AGAIN)
        {
            fail!("{} is being written by another `stoker pack`. Wait for it.", show(folder));
        }
        let output = Self { folder: folder.into(), handle, created: created.into() };
        let names = output.names()?;
        if !output.may_replace(&names) {
            fail!("{} exists and is not a pack. Choose a new or an empty folder.", show(folder));
        }
        output.remove(names.iter().filter(|name| name.starts_with(DRAFT_PREFIX)))?;
        Ok(output)
    }

    /// A pack, even a damaged one, or what a killed packer left.
    fn may_replace(&self, names: &[String]) -> bool {
        let mut magic = [0; MAGIC.len()];
        let index = File::open(self.folder.join(INDEX_NAME));
        let read = index.and_then(|mut file| std::io::Read::read_exact(&mut file, &mut magic));
        let has_partitions = names.iter().any(|name| is_partition(name));
        let is_ours = |name: &String| {
            is_partition(name)
                || name.starts_with(DRAFT_PREFIX)
                || (name == INDEX_NAME && has_partitions)
        };
        (read.is_ok() && magic == MAGIC) || names.iter().all(is_ours)
    }

    fn names(&self) -> Result<Vec<String>> {
        let listing = fs::read_dir(&self.folder).cannot("list", &self.folder)?;
        let names = listing.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.collect::<std::io::Result<_>>().cannot("list", &self.folder)
    }

    fn remove<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<usize> {
        let paths = names.map(|name| self.folder.join(name));
        paths.map(|path| fs::remove_file(&path).cannot("remove", &path).map(|()| 1)).sum()
    }

    pub fn draft(&self) -> Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(DRAFT_PREFIX).permissions(Permissions::from_mode(0o666));
        builder.tempfile_in(&self.folder).map_err(|e| e.kind()).cannot("write in", &self.folder)
    }

    /// Replaces a partition of the same name, which mends it if it was damaged.
    pub fn publish(&self, draft: NamedTempFile, name: &str) -> Result<()> {
        let path = self.folder.join(name);
        draft.as_file().sync_all().cannot("write", &self.folder)?;
        if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            self.created.borrow_mut().push(path.clone());
        }
        draft.persist(&path).map(drop).cannot("write", &path)
    }

    /// With `keep_only`, then removes all other partitions and returns their number.
    pub fn commit(self, index: &[u8], keep_only: Option<&[Partition]>) -> Result<usize> {
        let draft = self.draft()?;
        draft.as_file().write_all(index).cannot("write", &self.folder)?;
        // Some file systems cannot sync a directory; they order these renames themselves.
        let _ = self.handle.sync_all();
        interrupt::check()?;
        self.publish(draft, INDEX_NAME)?;
        self.created.take();
        let _ = self.handle.sync_all();
        let Some(partitions) = keep_only else { return Ok(0) };
        let named: HashSet<_> = partitions.iter().map(Partition::file_name).collect();
        self.remove(
            self.names()?.iter().filter(|name| is_partition(name) && !named.contains(*name)),
        )
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        for path in self.created.take().iter().rev() {
            let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
        }
    }
}

fn is_partition(name: &str) -> bool {
    let digest = name.strip_suffix(PARTITION_SUFFIX);
    digest.is_some_and(|hex| hex.len() == 32 && hex.bytes().all(|b| b.is_ascii_hexdigit()))
}
