//! Brings an extracted pack up to date with its source, as that is at the launch.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};
use stoker_format::Kind;
use stoker_packer::error::{Context, Result, as_path};
use stoker_packer::pack::settings::Settings;
use stoker_packer::source::environment::BYTECODE_FOLDER;
use stoker_protocol::datasets::exclusions::Exclusions;
use stoker_protocol::datasets::names::Facts;
use stoker_protocol::datasets::{join, listing};

use super::Datasets;
use super::roots::Root;

struct Update<'a> {
    datasets: &'a Datasets,
    root: &'static Root,
    copy: &'a Path,
    exclusions: Exclusions,
}

impl Datasets {
    /// `copy` holds all that the pack of the dataset `number` does.
    pub fn update_extracted(&'static self, number: usize, copy: &Path) -> Result<()> {
        let Some(root) = self.roots.iter().find(|root| root.number == number) else {
            return Ok(());
        };
        let exclusions = root.index().map(Settings::exclusions).transpose()?.unwrap_or_default();
        Update { datasets: self, root, copy, exclusions }.folder(b"")
    }
}

impl Update<'_> {
    fn folder(&self, path: &[u8]) -> Result<()> {
        let (real, copy) = (self.root.absolute(path), self.copy.join(as_path(path)));
        let shared =
            self.datasets.folder(self.root, path).and_then(|it| self.datasets.listing(it, None));
        let list = || {
            listing::read(
                rustix::fs::open(&real[..], OFlags::DIRECTORY, Mode::empty())?,
                usize::MAX,
            )
        };
        let listed =
            shared.map_or_else(|| list().map(Into::into), Ok).cannot("list", as_path(&real))?;
        let names = HashSet::<_>::from_iter(listing::children(&listed).map(|it| it.name));
        let keeps_bytecode = self.root.pack.as_ref().is_some_and(|pack| pack.is_environment);
        let is_bytecode = |name: &[u8]| keeps_bytecode && name == BYTECODE_FOLDER.as_bytes();
        for old in fs::read_dir(&copy).cannot("list", &copy)?.flatten() {
            let name = old.file_name();
            if !names.contains(name.as_bytes()) && !is_bytecode(name.as_bytes()) {
                remove(&old.path()).cannot("remove", old.path())?;
            }
        }
        names
            .into_iter()
            .filter(|name| !is_bytecode(name))
            .try_for_each(|name| self.name(&join(path, name)))
    }

    fn name(&self, path: &[u8]) -> Result<()> {
        let (root, real) = (self.root, self.root.absolute(path));
        let (real, copy) = (as_path(&real), self.copy.join(as_path(path)));
        let packed =
            root.entry_at(path, false).zip(root.index()).map(|(id, it)| it.entry(id).kind());
        let own = self.datasets.look_up(root, path).map(|record| record.facts);
        // The packer puts the target of a link that leads out of the dataset in its place.
        let follows = own.is_none_or(|it| !it.has_status() || it.is_link() && it.entry().is_none())
            && real.canonicalize().is_ok_and(|it| !it.starts_with(as_path(&root.path)));
        let facts = match follows {
            true => self.datasets.names.table.record(&root.keys.target(path)).map(|it| it.facts),
            false => own,
        };
        if facts.is_some_and(|it| it.entry().is_some()) {
            return Ok(());
        }
        let look = || {
            follows.then(|| real.metadata().ok()).flatten().or_else(|| real.symlink_metadata().ok())
        };
        let mode = facts.filter(Facts::has_status).map(|it| it.status.mode);
        let mode = mode.or_else(|| look().map(|it| std::os::unix::fs::MetadataExt::mode(&it)));
        let kind = mode.map_or(FileType::Unknown, FileType::from_raw_mode);
        if kind.is_dir() && packed == Some(Kind::Directory) {
            return self.folder(path);
        }
        remove(&copy).cannot("remove", &copy)?;
        match kind {
            _ if self.exclusions.matches(as_path(path), kind.is_dir()) => Ok(()),
            // Such a link may lead to a folder above itself.
            FileType::Directory if follows => real
                .canonicalize()
                .and_then(|it| std::os::unix::fs::symlink(it, &copy))
                .cannot("copy", real),
            FileType::Directory => {
                fs::create_dir(&copy).cannot("create", &copy).and_then(|()| self.folder(path))
            }
            FileType::Symlink => fs::read_link(real)
                .and_then(|it| std::os::unix::fs::symlink(it, &copy))
                .cannot("copy", real),
            FileType::RegularFile => {
                let bytes = fs::copy(real, &copy).cannot("copy", real)?;
                self.datasets.store.count_fetched(bytes);
                let modified = real.metadata().and_then(|it| it.modified());
                modified.and_then(|time| File::open(&copy)?.set_modified(time)).cannot("copy", real)
            }
            _ => Ok(()),
        }
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
