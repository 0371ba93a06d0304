//! One version of a file in a cached folder, as an open descriptor reads it.

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{
    Mode, OFlags, {self},
};
use stoker_protocol::cache::status::Status;
use stoker_protocol::cache::table::Record;

use super::history::is_as_cached;
use super::large_file::LargeFileReader;
use super::link::{CacheLink, SmallFile};
use crate::sys::files::read_exact_at;
use crate::{Errno, Result};

pub struct CachedFile {
    pub link: &'static CacheLink,
    pub path: Vec<u8>,
    pub status: Status,
    contents: CachedContents,
}

enum CachedContents {
    InTable {
        at: u64,
    },
    /// The owner's reply, which starts with the record.
    Fetched(Vec<u8>),
    Large(LargeFileReader),
}

impl CachedFile {
    pub fn small(
        link: &'static CacheLink,
        path: &[u8],
        SmallFile { record, fetched }: SmallFile,
    ) -> Self {
        let contents = fetched
            .map_or(CachedContents::InTable { at: record.contents_at }, CachedContents::Fetched);
        Self { link, path: path.into(), status: record.status, contents }
    }

    /// For a file that the program has really opened.
    pub fn large(link: &'static CacheLink, path: &[u8], status: Status) -> Result<Self> {
        let contents =
            CachedContents::Large(LargeFileReader::new(link.state.version(&status), status.size)?);
        Ok(Self { link, path: path.into(), status, contents })
    }

    pub fn as_large(&self) -> Option<&LargeFileReader> {
        if let CachedContents::Large(large) = &self.contents { Some(large) } else { None }
    }

    /// Whether the descriptor must follow the real file, since the job may have changed that.
    pub fn follows_real(&self, fd: BorrowedFd) -> bool {
        let state = self.link.state;
        state.is_changed(self.status.inode)
            || self.as_large().map_or(!state.is_tracked(), |large| large.follows_real(self, fd))
    }

    /// `out` must not reach past the end. A large file needs its `real` descriptor, and returns false
    /// if the caller is to read that instead.
    pub fn read(&self, real: Option<BorrowedFd>, offset: u64, out: &mut [u8]) -> Result<bool> {
        match &self.contents {
            _ if out.is_empty() => {}
            CachedContents::InTable { at } => {
                self.link.with_table(|table| read_exact_at(table, out, at + offset))?
            }
            CachedContents::Fetched(reply) => {
                out.copy_from_slice(&reply[size_of::<Record>() + offset as usize..][..out.len()])
            }
            CachedContents::Large(large) => {
                return large.read(self, real.ok_or(Errno::BADF)?, offset, out);
            }
        }
        Ok(true)
    }

    /// `None` if the path leads to another file now, or somebody outside the job has changed its bytes.
    pub fn open_real(&self) -> Option<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let real = fs::open(&self.path[..], flags, Mode::empty()).ok()?;
        let (now, state) = (Status::from(fs::fstat(&real).ok()?), self.link.state);
        let is_own_change = state.is_changed(now.inode) || !state.is_tracked();
        let has_same_version = || state.version(&now) == state.version(&self.status);
        // Only a small file gets here. A large one has its real descriptor from the start.
        let read_cached = |offset, out: &mut [u8]| self.read(None, offset, out).ok().map(drop);
        let has_same_bytes =
            || now.size == self.status.size && is_as_cached(real.as_fd(), 0..now.size, read_cached);
        let is_same = now.inode == self.status.inode
            && (is_own_change || has_same_version() || has_same_bytes());
        (is_same && fs::fcntl_setfl(&real, OFlags::empty()).is_ok()).then_some(real)
    }
}
