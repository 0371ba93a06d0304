//! This process's counters file. No descriptor stays open, so a program can close none of ours.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use bytemuck::Pod;
use rustix::fs::{
    FlockOperation, Mode, OFlags, {self},
};
use rustix::io::{Errno, Result};
use rustix::process::{Resource, getrlimit};

use crate::layout::{
    CountersHeader, EntryOffset, EntryTag, LogEntry, WORD_BYTES, {self},
};
use crate::names::Name;
use crate::region::Region;
use crate::{command, place, process};

const MAX_BYTES: usize = EntryOffset::MAX as usize * WORD_BYTES;
const LEAST_GROWTH_BYTES: usize = 64 << 10;
const MOST_GROWTH_BYTES: usize = 1 << 20;
static ZEROS: [u8; LEAST_GROWTH_BYTES] = [0; LEAST_GROWTH_BYTES];

pub struct Counters {
    path: Name,
    region: Region,
    file_bytes: usize,
}

impl Counters {
    /// The name starts with the leader's, so that it can find the files of its forked workers.
    pub fn create(folder: &[u8], leader_pid: u32) -> Result<Self> {
        let has_collector = place::local_folder().is_some_and(|local| local[..] == *folder);
        let mut header = process::describe();
        command::describe(&mut header, has_collector);
        let host = header.host.split(|&byte| byte == 0).next().unwrap_or_default();
        let mut path = Name::new();
        let named = [folder, b"/", host].iter().try_for_each(|part| path.write_all(part));
        named
            .and_then(|()| write!(path, ".{leader_pid}.{}.{}", header.pid, process::now_ns()))
            .and_then(|()| path.write_all(b".counters\0"))
            .map_err(|_| Errno::NAMETOOLONG)?;
        let file = open(&path, OFlags::CREATE | OFlags::EXCL)?;
        if has_collector {
            // The mapping keeps the lock, so the collector sees when the process has ended.
            fs::flock(&file, FlockOperation::LockShared)?;
        }
        let region = Region::of_file(&file, max_mapping_bytes(), true)?;
        let mut counters = Self { path, region, file_bytes: 0 };
        counters.grow()?;
        *counters.header() = header;
        Ok(counters)
    }

    #[inline]
    pub fn header(&mut self) -> &mut CountersHeader {
        self.at(0)
    }

    #[inline]
    pub fn at<T: Pod>(&mut self, offset: EntryOffset) -> &mut T {
        let bytes = self.region.first_mut(self.file_bytes);
        bytemuck::from_bytes_mut(&mut bytes[offset as usize * WORD_BYTES..][..size_of::<T>()])
    }

    pub fn name(&self, file: EntryOffset) -> &[u8] {
        layout::name(self.region.first(self.file_bytes), file)
    }

    /// `None` if there is no room, which the header then says.
    #[inline]
    pub fn append<T: LogEntry>(
        &mut self,
        file: EntryOffset,
        entry: T,
        text: &[u8],
    ) -> Option<EntryOffset> {
        let offset = self.header().end;
        let words = (size_of::<T>() + text.len()).div_ceil(WORD_BYTES);
        if (offset as usize + words) * WORD_BYTES > self.file_bytes
            && (self.header().is_partial != 0 || self.grow().is_err())
        {
            self.header().is_partial = 1;
            return None;
        }
        *self.at(offset) = entry;
        *self.at(offset) = EntryTag { kind: T::KIND, words: words as u16, file };
        let after = offset as usize * WORD_BYTES + size_of::<T>();
        self.region.first_mut(self.file_bytes)[after..][..text.len()].copy_from_slice(text);
        fence(Release);
        self.header().end = offset + words as EntryOffset;
        fence(Release);
        Some(offset)
    }

    /// Writes real zeros: on a full disk, a store into a hole would end the program.
    #[cold]
    fn grow(&mut self) -> Result<()> {
        let added = self.file_bytes.clamp(LEAST_GROWTH_BYTES, MOST_GROWTH_BYTES);
        let wanted = self.file_bytes + added;
        let allowed = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        if wanted > self.region.length || wanted as u64 > allowed {
            return Err(Errno::FBIG);
        }
        let file = open(&self.path, OFlags::empty())?;
        for offset in (self.file_bytes..wanted).step_by(ZEROS.len()) {
            if rustix::io::pwrite(&file, &ZEROS, offset as u64)? < ZEROS.len() {
                return Err(Errno::NOSPC);
            }
        }
        self.region.prepare_for_writing(self.file_bytes, added);
        self.file_bytes = wanted;
        Ok(())
    }

    /// NFS sends a mapping's changes to its server when the file is closed.
    pub fn publish(&self) {
        drop(open(&self.path, OFlags::empty()));
    }
}

fn open(path: &Name, flags: OFlags) -> Result<OwnedFd> {
    let path = std::ffi::CStr::from_bytes_with_nul(path).map_err(|_| Errno::INVAL)?;
    fs::open(path, flags | OFlags::RDWR | OFlags::CLOEXEC, Mode::from_raw_mode(0o600))
}

/// Under a limit on address space, most of it is left to the program.
fn max_mapping_bytes() -> usize {
    getrlimit(Resource::As).current.map_or(MAX_BYTES, |limit| MAX_BYTES.min(limit as usize / 16))
}
