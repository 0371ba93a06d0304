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
use stoker_format::layout::BLOCK_BYTES;
use stoker_protocol::counters::Counter;
use stoker_protocol::mapping::{MapSource, is_mappable};
use stoker_protocol::tuning::SMALL_FILE_BYTES;

use super::file::OpenFile;
use super::{copies, follower, handover, live, shadows, whole};
use crate::store::datasets::file::LiveFile;
use crate::store::node::Inode;
use crate::sys::borrow;
use crate::sys::files::zeroed;
use crate::{Errno, Result};

/// The agent's latest answers, which never change: a mount, an entry and a `MapSource` in each.
static ANSWERS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];

#[derive(Clone, Copy)]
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
    let &MmapArguments { length, protection, flags, offset, .. } = request;
    match file.kind() {
        _ if file.is_path_only() => return Err(Errno::BADF),
        _ if length == 0 || offset % rustix::param::page_size() as u64 != 0 => {
            return Err(Errno::INVAL);
        }
        Kind::File if flags.contains(MapFlags::SHARED) && protection.contains(ProtFlags::WRITE) => {
            return Err(Errno::ACCESS);
        }
        Kind::File => {}
        _ => return Err(Errno::NODEV),
    }
    // SAFETY: the caller answers for the address.
    unsafe {
        match file.live() {
            Some(live) => map_live(fd, file, live, request),
            None if file.position.is_in_kernel() => Ok(None),
            None => map_copy(file, request),
        }
    }
}

/// The mapping must follow the real file, unless it is of a sample that the job cannot change.
unsafe fn map_live(
    fd: RawFd,
    file: &OpenFile,
    live: &LiveFile,
    request: &MmapArguments,
) -> Result<Option<*mut c_void>> {
    if live.undrained().is_some() {
        return live::give_up(fd, live).map(|_| None);
    }
    let Some(link) = live.dataset.link().filter(|_| !live.is_given_up()) else { return Ok(None) };
    let is_followed = !(live.is_packed_sample() && file.size() <= SMALL_FILE_BYTES);
    let is_followed = is_followed && handover::put_real_behind(fd)?;
    if !live::is_served(fd, live)? {
        return Ok(None);
    }
    // SAFETY: the caller answers for the address.
    let mapped =
        (!is_followed || follower::start(link).is_ok()).then(|| unsafe { map_copy(file, request) });
    let mut failure = Errno::IO;
    match mapped {
        Some(Ok(Some(start))) if !is_followed => return Ok(Some(start)),
        Some(Ok(Some(start))) => {
            if shadows::add(start, live, borrow(fd), request).is_ok() {
                if !live.holds() {
                    shadows::follow_own_changes(link, false);
                }
                return Ok(Some(start));
            }
            // SAFETY: it was made just now.
            unsafe { munmap(start, request.length)? };
        }
        Some(Err(error)) => failure = error,
        _ => {}
    }
    handover::put_real_behind(fd)?.then_some(()).ok_or(failure)?;
    link.count_bypass(Counter::MappedRealBytes, mapped_bytes(file, request));
    Ok(None)
}

fn mapped_bytes(file: &OpenFile, request: &MmapArguments) -> u64 {
    file.size().saturating_sub(request.offset).min(request.length as u64)
}

/// `None` if the real file is to be mapped.
unsafe fn map_copy(file: &OpenFile, request: &MmapArguments) -> Result<Option<*mut c_void>> {
    let &MmapArguments { address, length, protection, flags, offset } = request;
    let page = rustix::param::page_size() as u64;
    let pages = (length as u64).checked_next_multiple_of(page).ok_or(Errno::NOMEM)?;
    let end = offset.saturating_add(pages).min(file.size()).max(offset);
    let backed = offset..end.next_multiple_of(page).max(offset);
    let source = if offset < end { source_of(file)? } else { MapSource::Private };
    // SAFETY: the caller answers for the address.
    unsafe {
        if !matches!(source, MapSource::Private | MapSource::Real) {
            let start = reserve(file, request, backed.end - offset < pages)?;
            match (overlay(file, source, backed, start, request), file.packed()) {
                (Ok(()), Some(node)) if source == MapSource::Shared => {
                    file.contents.count(node, || Counter::SharedReads.into());
                    node.pack
                        .partitions
                        .counters
                        .add(Counter::SharedPackBytes, mapped_bytes(file, request));
                    return Ok(Some(start));
                }
                (Ok(()), _) => {
                    whole::count(file, mapped_bytes(file, request));
                    return Ok(Some(start));
                }
                // The agent has removed its files, as it does when the job is cancelled.
                (Err(Errno::NOENT), _) => munmap(start, length)?,
                (Err(error), _) => return munmap(start, length).and(Err(error)),
            }
        }
        if source != MapSource::Private && file.live().is_some() {
            return Ok(None);
        }
        mmap(address, length, protection, flags, copies::copy(file, offset..end)?, 0).map(Some)
    }
}

fn source_of(file: &OpenFile) -> Result<MapSource> {
    let Some(node) = file.packed() else {
        let small = whole::large(file).is_none().then_some(MapSource::Private);
        return Ok(small.or_else(|| whole::prepare(file, false)).unwrap_or(MapSource::Real));
    };
    let (pack, entry) = (node.pack, node.entry());
    if entry.block_count() < 2 {
        return Ok(MapSource::Private);
    }
    let is_mappable = is_mappable(&pack.index, entry);
    let is_verified = |extent: Extent| pack.partitions.is_verified(extent.partition);
    if is_mappable && extents(&pack.index, entry, 0, entry.size).all(is_verified) {
        return Ok(MapSource::Staged);
    }
    let key = (2 * node.mount.number as u64 + u64::from(file.live().is_some())) << 32
        | u64::from(entry.inode);
    let slot = &ANSWERS[entry.inode as usize % ANSWERS.len()];
    let known = Some(slot.load(Relaxed)).filter(|answer| answer >> 8 == key);
    let source = match known
        .and_then(|it| MapSource::from_byte(it as u8))
        .or_else(|| whole::prepare(file, false))
    {
        Some(source) => source,
        None if file.live().is_some() => return Ok(MapSource::Real),
        None if !is_mappable => return Ok(MapSource::Private),
        None => verify_shared(node).map(|()| MapSource::Shared)?,
    };
    slot.store(key << 8 | source as u64, Relaxed);
    Ok(source)
}

/// For a node without an agent.
fn verify_shared(node: Inode) -> Result<()> {
    let (entry, mut block) = (node.entry(), zeroed(BLOCK_BYTES as usize)?);
    (0..entry.block_count()).try_for_each(|number| {
        node.pack.read_shared_block(entry, number, &mut block[..entry.block_bytes(number)])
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
    file: &OpenFile,
    source: MapSource,
    bytes: Range<u64>,
    start: *mut c_void,
    request: &MmapArguments,
) -> Result<()> {
    let (length, flags) =
        (bytes.end - bytes.start, request.flags.difference(MapFlags::FIXED_NOREPLACE));
    // SAFETY: each run lies within the reserved range.
    let map_run = |at: usize, length: usize, file: BorrowedFd, offset| unsafe {
        mmap(start.byte_add(at), length, request.protection, flags | MapFlags::FIXED, file, offset)
            .map(|_| at + length)
    };
    let Some(node) = file.packed().filter(|_| source != MapSource::Whole) else {
        return map_run(0, length as usize, whole::open(file)?.as_fd(), bytes.start).map(drop);
    };
    let mut runs = extents(&node.pack.index, node.entry(), bytes.start, length);
    let mapped = runs.try_fold(0, |at, Extent { partition, bytes }| {
        let map_it = |file: BorrowedFd| map_run(at, bytes.len(), file, bytes.start as u64);
        match source {
            MapSource::Shared => node.pack.partitions.with_shared(partition, map_it),
            _ => node.pack.partitions.with_local(partition, map_it),
        }
    });
    mapped.map(drop)
}
