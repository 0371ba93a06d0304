//! The folder that a pack is written to. Until the index is renamed into place, readers see the
//! old pack.
//!
//! Every change to the pack is a rename into or out of the packer's own draft folder, and a packer
//! starts by removing all other draft folders. So one that has stalled and lost its lock can
//! neither commit nor prune, and one that fails removes nothing but its drafts.

use std::collections::HashSet;
use std::fs::{
    File, {self},
};
use std::io::{
    ErrorKind, Read, Write, {self},
};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use stoker_format::layout::{INDEX_NAME, MAGIC, PARTITION_SUFFIX, hex};
use tempfile::{NamedTempFile, TempDir};

use super::lock::{LOCK_NAME, Lock};
use crate::access::{
    Audience, Permissions, {self},
};
use crate::error::{Context, Error, Result, fail, show};
use crate::interrupt;
use crate::pack::{file_digest, fingerprints};

const DRAFT_PREFIX: &str = ".draft-";

/// The fields are dropped in this order, which leaves a new folder empty before it is removed.
pub struct Output {
    pub folder: PathBuf,
    /// Who may read the source, and the permissions of the pack's files that follow from it.
    access: OnceLock<(Audience, Permissions)>,
    drafts: TempDir,
    _lock: Lock,
    new_folders: NewFolders,
}

/// The folders that were made for the pack, deepest first. They are removed if they stay empty.
struct NewFolders(Vec<PathBuf>);

impl Drop for NewFolders {
    fn drop(&mut self) {
        self.0.iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}

impl Output {
    /// Creates and locks `folder`, unless it holds something other than a pack.
    pub fn claim(folder: &Path, source_folder: Option<&Path>) -> Result<Self> {
        let absolute = std::path::absolute(folder).cannot("create", folder)?;
        if let Some(source) = source_folder {
            let source = fs::canonicalize(source).cannot("read", source)?;
            let nearest = absolute.ancestors().find_map(|ancestor| fs::canonicalize(ancestor).ok());
            if nearest.is_some_and(|nearest| nearest.starts_with(source)) {
                fail!("{} is inside the dataset. Put the pack somewhere else.", show(folder));
            }
        }
        let missing = absolute.ancestors().take_while(|ancestor| !ancestor.exists());
        let new_folders = NewFolders(missing.map(PathBuf::from).collect());
        fs::create_dir_all(folder).cannot("create", folder)?;
        if !may_replace(folder, &list(folder)?) {
            fail!("{} exists and is not a pack. Choose a new or an empty folder.", show(folder));
        }
        let lock = Lock::acquire(folder)?;
        let drafts = draft_builder(0o777).tempdir_in(folder);
        let drafts = drafts.map_err(|error| error.kind()).cannot("write in", folder)?;
        let output = Self {
            folder: folder.into(),
            access: OnceLock::new(),
            drafts,
            _lock: lock,
            new_folders,
        };
        output.remove_other_drafts()?;
        Ok(output)
    }

    fn remove_other_drafts(&self) -> Result<()> {
        let own = self.drafts.path().file_name().unwrap_or_default();
        for name in list(&self.folder)?.iter().filter(|name| own != &name[..]) {
            let path = self.folder.join(name);
            if name.starts_with(DRAFT_PREFIX) {
                let remove = if path.is_dir() { fs::remove_dir_all } else { fs::remove_file };
                unless_missing(remove(&path)).cannot("remove", &path)?;
            }
        }
        Ok(())
    }

    /// For temporary files, which go when the packer ends.
    pub fn draft_folder(&self) -> &Path {
        self.drafts.path()
    }

    /// Decides who may read the pack, which must come before any draft. The umask and a default
    /// ACL have their usual effect on the pack of a source that anyone may read.
    pub fn admit(&self, readers: Audience) -> Result<()> {
        let trial = self.create(0o666)?;
        let permissions = Permissions::of(trial.path()).and_then(|usual| {
            if readers.is_anyone() {
                return Ok(usual);
            }
            access::restrict(trial.path(), &readers, usual.mode & 0o644)?;
            Permissions::of(trial.path())
        });
        let permissions = permissions.cannot("set permissions in", &self.folder)?;
        // Under a umask such as 027, a new folder would keep out the source's group.
        if readers.admitted_groups().any(|group| group == permissions.group) {
            self.new_folders.0.iter().for_each(|it| _ = chown(it, None, Some(permissions.group)));
        }
        self.access.get_or_init(|| (readers, permissions));
        Ok(())
    }

    fn access(&self) -> &(Audience, Permissions) {
        self.access.get().expect("`admit` comes first")
    }

    /// Whether the new pack has readers that the old one did not.
    pub fn gains_readers(&self) -> bool {
        let old = Permissions::of(&self.folder.join(INDEX_NAME));
        !old.is_ok_and(|old| self.access().1.readers().is_within(&old.readers()))
    }

    pub fn draft(&self) -> Result<NamedTempFile> {
        let (readers, permissions) = self.access();
        if readers.is_anyone() {
            return self.create(0o666);
        }
        let draft = self.create(0o600)?;
        permissions.apply(draft.path()).cannot("set permissions in", &self.folder)?;
        Ok(draft)
    }

    fn create(&self, mode: u32) -> Result<NamedTempFile> {
        let draft = draft_builder(mode).tempfile_in(self.drafts.path());
        draft.map_err(|error| error.kind()).cannot("write in", &self.folder)
    }

    /// Gives the partitions that stay in use the new permissions. The other files may hold what
    /// was more private than the source now is, so they only ever lose readers.
    fn update_permissions(&self, named: &HashSet<String>) -> Result<()> {
        let (readers, permissions) = self.access();
        for name in list(&self.folder)? {
            let path = self.folder.join(&name);
            let is_done = named.contains(&name) && permissions.apply(&path).is_ok();
            let holds_data = is_partition(&name) || name == INDEX_NAME;
            if holds_data && !is_done && unless_missing(access::narrow(&path, readers)).is_err() {
                fail!(
                    "{} is open to users who may not read the source, and you cannot change that. \
                     Have its owner repack, or pack elsewhere.",
                    show(path)
                );
            }
        }
        Ok(())
    }

    /// Keeps a finished partition for the commit. If the pack has it already, the old file stays,
    /// since on NFS a job loses an open file that is replaced. A damaged one is mended at once.
    pub fn finish_partition(&self, draft: NamedTempFile, digest: [u8; 16]) -> Result<()> {
        let name = hex(&digest) + PARTITION_SUFFIX;
        let existing = self.folder.join(&name);
        match file_digest(&existing, |_| {}) {
            Ok(found) if found == digest => Ok(()),
            _ if existing.exists() => self.persist(draft, &existing),
            _ => self.persist(draft, &self.drafts.path().join(name)),
        }
    }

    /// It is closed first, since BeeGFS moves no open file to another folder.
    fn persist(&self, draft: NamedTempFile, path: &Path) -> Result<()> {
        draft.as_file().sync_all().cannot("write", &self.folder)?;
        draft.into_temp_path().persist(path).map_err(|it| it.error).cannot("write", &self.folder)
    }

    fn write_draft(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let draft = self.draft()?;
        draft.as_file().write_all(bytes).cannot("write", &self.folder)?;
        self.persist(draft, &self.drafts.path().join(name))
    }

    fn publish(&self, name: &str) -> Result<()> {
        fs::rename(self.drafts.path().join(name), self.folder.join(name))
            .cannot("write", &self.folder)
    }

    /// Moves the new partitions into the pack, and then the index, which makes them current.
    pub fn commit(
        &self,
        index: &[u8],
        named: &HashSet<String>,
        fingerprints: Option<&[u8]>,
    ) -> Result<()> {
        self.write_draft(INDEX_NAME, index)?;
        interrupt::check()?;
        self.update_permissions(named)?;
        for name in list(self.drafts.path())?.iter().filter(|name| is_partition(name)) {
            self.publish(name)?;
        }
        self.sync();
        self.publish(INDEX_NAME)?;
        // The pack is whole without this file, and one that belongs to an older index is ignored.
        // It is written last: a repack reads every partition whose ctime is later than its mtime,
        // and a rename sets the ctime.
        let name = fingerprints::FILE_NAME;
        match fingerprints {
            Some(bytes) => _ = self.write_draft(name, bytes).and_then(|()| self.publish(name)),
            None => _ = self.discard(name),
        }
        self.sync();
        Ok(())
    }

    /// Removes all partitions but those `named`, and returns how many went.
    pub fn prune(&self, named: &HashSet<String>) -> Result<usize> {
        let mut unnamed = list(&self.folder)?;
        unnamed.retain(|name| is_partition(name) && !named.contains(name));
        for name in &unnamed {
            self.discard(name).cannot("remove", self.folder.join(name))?;
        }
        Ok(unnamed.len())
    }

    /// BeeGFS refuses to move a file that a job has open. That is removed where it is, by a packer
    /// that still has its draft folder.
    fn discard(&self, name: &str) -> io::Result<()> {
        let path = self.folder.join(name);
        fs::rename(&path, self.drafts.path().join(name)).or_else(|error| {
            let is_busy = error.kind() == ErrorKind::ResourceBusy && self.drafts.path().exists();
            if is_busy { fs::remove_file(&path) } else { Err(error) }
        })
    }

    /// Some file systems cannot sync a folder. They order renames themselves.
    fn sync(&self) {
        let _ = File::open(&self.folder).and_then(|folder| folder.sync_all());
    }

    /// Gives the real cause of an error that came from losing the draft folder.
    pub fn explain(&self, error: Error) -> Error {
        if self.drafts.path().exists() || !self.folder.exists() {
            return error;
        }
        Error(format!(
            "another `stoker pack` took over {} while this one was stalled. Check the pack with \
             `stoker verify`.",
            show(&self.folder)
        ))
    }
}

fn draft_builder(mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(DRAFT_PREFIX).permissions(fs::Permissions::from_mode(mode));
    builder
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn list(folder: &Path) -> Result<Vec<String>> {
    let listing = fs::read_dir(folder).cannot("list", folder)?;
    let names = listing.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.collect::<io::Result<_>>().cannot("list", folder)
}

/// Whether `folder` is empty, or holds a pack, even a damaged one, or what a killed packer left.
fn may_replace(folder: &Path, names: &[String]) -> bool {
    let mut magic = [0; MAGIC.len()];
    let read = File::open(folder.join(INDEX_NAME)).and_then(|mut file| file.read_exact(&mut magic));
    let has_partitions = names.iter().any(|name| is_partition(name));
    let is_ours = |name: &String| match &name[..] {
        INDEX_NAME | fingerprints::FILE_NAME => has_partitions,
        name => name == LOCK_NAME || name.starts_with(DRAFT_PREFIX) || is_partition(name),
    };
    (read.is_ok() && magic == MAGIC) || names.iter().all(is_ours)
}

fn is_partition(name: &str) -> bool {
    let digest = name.strip_suffix(PARTITION_SUFFIX);
    digest.is_some_and(|hex| hex.len() == 32 && hex.bytes().all(|b| b.is_ascii_hexdigit()))
}
