//! What one `open` creates, and its duplicates share.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use stoker_format::Kind;

use super::contents::PackedContents;
use super::copies::CopyAllowance;
use super::listing::Listing;
use super::locks::Locks;
use super::position::Position;
use crate::store::datasets::file::LiveFile;
use crate::store::node::Inode;
use crate::{Errno, Result};

/// Linux's limit for one read.
const MAX_READ_BYTES: usize = 0x7fff_f000;

pub enum Target {
    /// In a snapshot.
    Packed(Inode),
    Live(LiveFile),
}

pub struct OpenFile {
    pub target: Target,
    pub flags: AtomicI32,
    pub position: Position,
    pub contents: PackedContents,
    pub listing: Listing,
    /// Held while a copy of the file is in memory.
    pub reservation: OnceBox<CopyAllowance>,
    pub locks: OnceBox<Locks>,
}

impl OpenFile {
    #[inline]
    pub fn new(target: Target, flags: i32) -> Self {
        const ONLY_FOR_OPENING: i32 =
            libc::O_CLOEXEC | libc::O_CREAT | libc::O_NOCTTY | libc::O_TRUNC;
        Self {
            target,
            flags: AtomicI32::new(flags & !ONLY_FOR_OPENING),
            position: Position::default(),
            contents: PackedContents::default(),
            listing: Listing::default(),
            reservation: OnceBox::new(),
            locks: OnceBox::new(),
        }
    }

    #[inline]
    pub fn node(&self) -> Option<Inode> {
        if let Target::Packed(node) = self.target { Some(node) } else { None }
    }

    #[inline]
    pub fn live(&self) -> Option<&LiveFile> {
        if let Target::Live(live) = &self.target { Some(live) } else { None }
    }

    /// The entry that has its contents.
    #[inline]
    pub fn packed(&self) -> Option<Inode> {
        self.live().map_or(self.node(), LiveFile::node)
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        match &self.target {
            Target::Packed(node) => node.kind(),
            Target::Live(live) if live.status().kind().is_dir() => Kind::Directory,
            Target::Live(_) => Kind::File,
        }
    }

    #[inline]
    pub fn size(&self) -> u64 {
        match &self.target {
            Target::Packed(node) => node.entry().size,
            Target::Live(live) => live.status().size,
        }
    }

    pub fn is_path_only(&self) -> bool {
        self.flags.load(Relaxed) & libc::O_PATH != 0
    }

    /// Such a file takes locks, but no writes.
    pub fn is_for_writing(&self) -> bool {
        self.flags.load(Relaxed) & libc::O_ACCMODE != libc::O_RDONLY
    }

    #[inline]
    pub fn is_write_only(&self) -> bool {
        self.flags.load(Relaxed) & libc::O_ACCMODE == libc::O_WRONLY
    }

    /// Whether a real file could stand in for this one.
    pub fn has_contents(&self) -> bool {
        self.kind() == Kind::File && !self.is_path_only()
    }

    pub fn readable_bytes(&self) -> u64 {
        if self.is_write_only() { 0 } else { self.size() }
    }

    #[inline]
    pub fn check_readable(&self) -> Result<()> {
        match self.kind() {
            _ if self.is_path_only() || self.is_write_only() => Err(Errno::BADF),
            Kind::File => Ok(()),
            _ => Err(Errno::ISDIR),
        }
    }

    /// `None` if the kernel has a copy to read from.
    #[inline]
    pub fn read(&self, out: &mut [u8]) -> Option<Result<usize>> {
        if let Err(error) = self.check_readable() {
            return Some(Err(error));
        }
        let offset = self.position.update(|offset| offset + self.available(offset, out) as u64)?;
        Some(self.fill(offset, out).inspect_err(|_| {
            self.position.update(|_| offset);
        }))
    }

    #[inline]
    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        self.check_readable()?;
        self.fill(offset, out)
    }

    #[inline]
    fn fill(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let length = self.available(offset, out);
        match (self.packed(), self.live()) {
            (Some(node), _) => self.contents.read(node, offset, &mut out[..length])?,
            (_, live) => live.ok_or(Errno::BADF)?.read(offset, &mut out[..length])?,
        }
        Ok(length)
    }

    pub fn available(&self, offset: u64, out: &[u8]) -> usize {
        (self.size().saturating_sub(offset) as usize).min(out.len()).min(MAX_READ_BYTES)
    }

    /// `None` if the kernel has the offset.
    pub fn seek(&self, distance: i64, whence: i32) -> Option<Result<u64>> {
        let size = self.size() as i64;
        let target = |current: u64| {
            let target = match whence {
                _ if self.is_path_only() => return Err(Errno::BADF),
                libc::SEEK_SET => Some(distance),
                libc::SEEK_CUR => distance.checked_add(current as i64),
                libc::SEEK_END => distance.checked_add(size),
                libc::SEEK_DATA | libc::SEEK_HOLE if !(0..size).contains(&distance) => {
                    return Err(Errno::NXIO);
                }
                libc::SEEK_DATA => Some(distance),
                libc::SEEK_HOLE => Some(size),
                _ => None,
            };
            target.and_then(|target| u64::try_from(target).ok()).ok_or(Errno::INVAL)
        };
        let position =
            if self.kind() == Kind::Directory { &self.listing.position } else { &self.position };
        position.update(|current| target(current).unwrap_or(current)).map(target)
    }
}
