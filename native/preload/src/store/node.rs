//! A file, folder or link that the library serves.

use stoker_format::{Entry, EntryId, Kind, ROOT};

use crate::Result;
use crate::store::mounts::Mount;
use crate::store::pack::MountedPack;

/// A mount point's missing ancestors are served too, since programs check each part of a path.
/// Their ids are this plus the length of their path.
const FIRST_ANCESTOR: EntryId = 0xffff_0000;

#[derive(Clone, Copy)]
pub struct Inode {
    pub mount: &'static Mount,
    pub pack: &'static MountedPack,
    pub id: EntryId,
}

impl Inode {
    pub fn new(mount: &'static Mount, id: EntryId) -> Result<Self> {
        Ok(Self { mount, pack: mount.pack()?, id })
    }

    pub fn ancestor(mount: &'static Mount, path: &[u8]) -> Result<Self> {
        Self::new(mount, FIRST_ANCESTOR + path.len() as EntryId)
    }

    pub fn ancestor_path(self) -> Option<&'static [u8]> {
        self.mount.real.get(..self.id.checked_sub(FIRST_ANCESTOR)? as usize)
    }

    pub fn with_id(self, id: EntryId) -> Self {
        Self { id, ..self }
    }

    pub fn entry(self) -> &'static Entry {
        self.pack.index.entry(if self.id < FIRST_ANCESTOR { self.id } else { ROOT })
    }

    pub fn kind(self) -> Kind {
        self.entry().kind()
    }

    pub fn inode(self) -> u64 {
        1 + u64::from(if self.id < FIRST_ANCESTOR { self.entry().inode } else { self.id })
    }

    pub fn path(self) -> Vec<u8> {
        self.ancestor_path().map_or_else(|| self.path_under(&self.mount.real), Vec::from)
    }

    /// The folder that holds the files written in this one.
    pub fn writes_folder(self) -> Option<Vec<u8>> {
        let writes = self.mount.writes.as_ref().filter(|_| self.id < FIRST_ANCESTOR)?;
        Some(self.path_under(writes))
    }

    pub fn path_under(self, root: &[u8]) -> Vec<u8> {
        if self.id == ROOT {
            root.into()
        } else {
            [root, &self.pack.index.path(self.id)].join(&b'/')
        }
    }
}
