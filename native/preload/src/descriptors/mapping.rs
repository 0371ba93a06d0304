//! mmap: straight from the files in which a served file lies raw, so that all processes share its
//! pages. Only a small file, or a compressed one that fits nowhere, is copied for the call.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fd::{AsFd, BorrowedFd, RawFd};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use stoker_format::Kind;
use stoker_format::blocks::{Extent, extents};
use stoker_protocol::counters::Counter;
use stoker_protocol::mapping::{MapSource, decoded_name, is_mappable};

use super::file::{OpenFile, Target};
use super::{cached, copies};
use crate::store::node::Inode;
use crate::sys::files::open_in;
use crate::sys::{borrow, notice_once};
use crate::{Errno, Result};

/// The agent's latest answers, which never change: a mount, an entry and a `MapSource` in each.
static ANSWERS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];

pub struct MmapArguments {
    pub address: *mut c_void,
    pub length: usize,
    pub protection: ProtFlags,
    pub flags: MapFlags,
    pub offset: u64,
}

/// `None` leaves it to the kernel, which has the file behind `fd`.
///
/// # Safety
/// As for mmap: a fixed address replaces what was there.
pub unsafe fn map(
    fd: RawFd,
    file: &OpenFile,
    request: &MmapArguments,
) -> Result<Option<*mut c_void>> {
    let &MmapArguments { address, length, protection, flags, offset } = request;
    let page = rustix::param::page_size() as u64;
    match file.kind() {
        _ if file.is_path_only() => return Err(Errno::BADF),
        _ if length == 0 || offset % page != 0 => return Err(Errno::INVAL),
        Kind::File if flags.contains(MapFlags::SHARED) && protection.contains(ProtFlags::WRITE) => {
            return Err(Errno::ACCESS);
        }
        Kind::File => {}
        _ => return Err(Errno::NODEV),
    }
    let pages = (length as u64).checked_next_multiple_of(page).ok_or(Errno::NOMEM)?;
    let end = offset.saturating_add(pages).min(file.size()).max(offset);
    let backed = offset..end.next_multiple_of(page).max(offset);
    let is_past_end = backed.end - offset < pages;
    // SAFETY: the caller answers for the address.
    unsafe {
        match &file.target {
            Target::Packed(_) if file.position.is_in_kernel() => return Ok(None),
            &Target::Packed(node) => {
                let source = if offset < end { source_of(node) } else { MapSource::Private };
                if source != MapSource::Private {
                    let start = reserve(file, request, is_past_end)?;
                    match overlay(node, source, backed, start, request) {
                        Ok(()) => {
                            let is_shared = source == MapSource::Shared;
                            let counter =
                                if is_shared { Counter::SharedReads } else { Counter::LocalReads };
                            file.contents.count(node, || counter.into());
                            return Ok(Some(start));
                        }
                        // The agent has removed its files, as it does when the job is cancelled.
                        Err(Errno::NOENT) => munmap(start, length)?,
                        Err(error) => return munmap(start, length).and(Err(error)),
                    }
                }
            }
            Target::Cached(cached) if cached::if_current(fd, cached)?.is_none() => return Ok(None),
            Target::Cached(cached) => {
                if let Some(large) = cached.as_large().filter(|_| offset < end) {
                    let Some(copy) = large.whole_copy(cached, borrow(fd))? else { return Ok(None) };
                    let start = reserve(file, request, is_past_end)?;
                    let mapped =
                        map_over(start, backed.end - offset, copy.as_fd(), offset, request);
                    return mapped.inspect_err(|_| _ = munmap(start, length)).map(|()| Some(start));
                }
            }
        }
        mmap(address, length, protection, flags, copies::copy(file, offset..end)?, 0).map(Some)
    }
}

fn source_of(node: Inode) -> MapSource {
    let (pack, entry) = (node.pack, node.entry());
    if entry.block_count() < 2 {
        return MapSource::Private;
    }
    let is_mappable = is_mappable(&pack.index, entry);
    let is_verified = |extent: Extent| pack.partitions.is_verified(extent.partition);
    if is_mappable && extents(&pack.index, entry, 0, entry.size).all(is_verified) {
        return MapSource::Staged;
    }
    let key = (node.mount.number as u64) << 32 | u64::from(entry.inode);
    let slot = &ANSWERS[entry.inode as usize % ANSWERS.len()];
    let known = Some(slot.load(Relaxed)).filter(|answer| answer >> 8 == key);
    let ask = || {
        let source = pack.partitions.agent.as_ref()?.prepare_mapping(node.id)?;
        slot.store(key << 8 | source as u64, Relaxed);
        Some(source)
    };
    known.and_then(|answer| MapSource::from_byte(answer as u8)).or_else(ask).unwrap_or_else(|| {
        if !is_mappable {
            return MapSource::Private;
        }
        notice_once!("mapping the shared pack, unverified: no agent answers on this node.");
        MapSource::Shared
    })
}

/// Takes the whole range. An empty file makes the pages past the end fault as a real file's do.
unsafe fn reserve(
    file: &OpenFile,
    request: &MmapArguments,
    is_past_end: bool,
) -> Result<*mut c_void> {
    let &MmapArguments { address, length, protection, flags, .. } = request;
    // SAFETY: the caller answers for the address.
    unsafe {
        if is_past_end {
            return mmap(address, length, protection, flags, copies::copy(file, 0..0)?, 0);
        }
        let placement = flags & (MapFlags::FIXED | MapFlags::FIXED_NOREPLACE);
        mmap_anonymous(address, length, ProtFlags::empty(), placement | MapFlags::PRIVATE)
    }
}

/// Maps `bytes` of the file over the range that is reserved at `start`.
unsafe fn overlay(
    node: Inode,
    source: MapSource,
    bytes: Range<u64>,
    start: *mut c_void,
    request: &MmapArguments,
) -> Result<()> {
    let (pack, length) = (node.pack, bytes.end - bytes.start);
    // SAFETY: each run lies within the reserved range.
    let map_run = |at: usize, length: usize, file: BorrowedFd, offset| unsafe {
        map_over(start.byte_add(at), length as u64, file, offset, request).map(|()| at + length)
    };
    if source == MapSource::Decoded {
        let folder = &pack.partitions.agent.as_ref().ok_or(Errno::NOENT)?.folder;
        let decoded = open_in(folder, &decoded_name(node.entry()))?;
        return map_run(0, length as usize, decoded.as_fd(), bytes.start).map(drop);
    }
    let mut runs = extents(&pack.index, node.entry(), bytes.start, length);
    let mapped = runs.try_fold(0, |at, Extent { partition, bytes }| {
        let map_it = |file: BorrowedFd| map_run(at, bytes.len(), file, bytes.start as u64);
        match source {
            MapSource::Shared => pack.partitions.with_shared(partition, map_it),
            _ => pack.partitions.with_local(partition, map_it),
        }
    });
    mapped.map(drop)
}

/// Replaces `length` reserved bytes at `start`.
unsafe fn map_over(
    start: *mut c_void,
    length: u64,
    file: BorrowedFd,
    offset: u64,
    request: &MmapArguments,
) -> Result<()> {
    let flags = request.flags.difference(MapFlags::FIXED_NOREPLACE) | MapFlags::FIXED;
    // SAFETY: the caller has reserved the range.
    unsafe { mmap(start, length as usize, request.protection, flags, file, offset) }.map(drop)
}
