//! Copies of served files in sealed memory files, for readers that the library cannot serve.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{
    MemfdFlags, Mode, OFlags, SealFlags, Timespec, Timestamps, {self},
};
use stoker_format::layout::BLOCK_BYTES;
use stoker_protocol::datasets::status::split_time;
use stoker_protocol::tuning::COPIES_FOR_CHILDREN_BYTES;

use super::file::{OpenFile, Target};
use crate::store::node::Inode;
use crate::store::status;
use crate::sys::files::zeroed;
use crate::sys::notice;
use crate::sys::text::own_link;
use crate::{Errno, Result};

static RESERVED_BYTES: AtomicU64 = AtomicU64::new(0);

/// A share of that budget, held while a copy exists.
pub struct CopyAllowance(u64);

impl CopyAllowance {
    pub fn take(bytes: u64) -> Option<Self> {
        let grow = |total| Some(total + bytes).filter(|&total| total <= COPIES_FOR_CHILDREN_BYTES);
        RESERVED_BYTES.fetch_update(Relaxed, Relaxed, grow).ok().map(|_| Self(bytes))
    }
}

impl Drop for CopyAllowance {
    fn drop(&mut self) {
        RESERVED_BYTES.fetch_sub(self.0, Relaxed);
    }
}

/// A read-only descriptor, at offset 0, that holds `range` of the file.
pub fn copy(file: &OpenFile, range: Range<u64>) -> Result<OwnedFd> {
    check_memory(file, range.end - range.start)?;
    let memory = fs::memfd_create(c"stoker", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    let mut buffer = zeroed(BLOCK_BYTES.min(range.end - range.start) as usize)?;
    let mut offset = range.start;
    while offset < range.end {
        let length = (BLOCK_BYTES - offset % BLOCK_BYTES).min(range.end - offset) as usize;
        file.read_at(offset, &mut buffer[..length])?;
        offset += rustix::io::pwrite(&memory, &buffer[..length], offset - range.start)? as u64;
    }
    let ((tv_sec, tv_nsec), mode) = match &file.target {
        Target::Packed(node) => (status::modified(*node), node.entry().mode.into()),
        Target::Live(live) => (split_time(live.status().modified_ns), live.status().mode),
    };
    let time = Timespec { tv_sec, tv_nsec };
    fs::futimens(&memory, &Timestamps { last_access: time, last_modification: time })?;
    fs::fchmod(&memory, Mode::from(mode & 0o777) | Mode::RUSR)?;
    fs::fcntl_add_seals(&memory, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    fs::open(&own_link(memory.as_raw_fd())[..], OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
}

/// A dataset's file needs no copy while its path still leads to it.
pub fn copy_whole(file: &OpenFile) -> Result<OwnedFd> {
    let real = file.live().map(|live| live.open_real(OFlags::RDONLY)).transpose()?.flatten();
    real.map_or_else(|| copy(file, 0..file.readable_bytes()), Ok)
}

fn check_memory(file: &OpenFile, bytes: u64) -> Result<()> {
    if bytes <= COPIES_FOR_CHILDREN_BYTES {
        return Ok(());
    }
    let system = rustix::system::sysinfo();
    if bytes <= system.totalram * u64::from(system.mem_unit) / 4 {
        return Ok(());
    }
    let path =
        String::from_utf8_lossy(&file.packed().map(Inode::path).unwrap_or_default()).into_owned();
    notice(&format!("{path} is too large to hold in memory for this call. Run with `--extract`."));
    Err(Errno::NOMEM)
}
