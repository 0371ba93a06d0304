//! mmap: straight from staged partitions where the file lies raw in whole pages, or else from a
//! copy of the part that was asked for.

use std::ffi::c_void;

use rustix::fd::OwnedFd;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use stoker_format::Kind;
use stoker_format::blocks::extents;
use stoker_format::codec::Codec;
use stoker_format::counters::Counter;
use stoker_format::layout::PAGE_BYTES;

use super::copies;
use super::file::OpenFile;
use crate::{Errno, Result};

pub struct Request {
    pub address: *mut c_void,
    pub length: usize,
    pub protection: ProtFlags,
    pub flags: MapFlags,
    pub offset: u64,
}

/// A run of pages in a staged partition.
struct Run {
    partition: OwnedFd,
    offset: u64,
    length: usize,
}

/// # Safety
/// As for mmap: a fixed address replaces what was there.
pub unsafe fn map(file: &OpenFile, request: &Request) -> Result<*mut c_void> {
    let &Request { address, length, protection, flags, offset } = request;
    let page = rustix::param::page_size() as u64;
    match file.node.kind() {
        _ if file.is_path_only() => return Err(Errno::BADF),
        _ if length == 0 || offset % page != 0 => return Err(Errno::INVAL),
        Kind::File if flags.contains(MapFlags::SHARED) && protection.contains(ProtFlags::WRITE) => {
            return Err(Errno::ACCESS);
        }
        Kind::File => {}
        _ => return Err(Errno::NODEV),
    }
    let pages = (length as u64).checked_next_multiple_of(page).ok_or(Errno::NOMEM)?;
    let end = offset.saturating_add(pages).min(file.node.entry().size).max(offset);
    let runs = staged_runs(file, offset, end).filter(|_| page == PAGE_BYTES).unwrap_or_default();
    if !runs.is_empty() {
        file.contents.count(file.node, || Counter::LocalReads);
    }
    // With runs, this copy is empty. It reserves the range, and faults past the file's end.
    let copy = copies::copy(file, offset..if runs.is_empty() { end } else { offset })?;
    // SAFETY: the caller answers for the address, and each run lies within the new mapping.
    unsafe {
        let start = mmap(address, length, protection, flags, copy, 0)?;
        let (mut at, fixed) =
            (start, flags.difference(MapFlags::FIXED_NOREPLACE) | MapFlags::FIXED);
        for run in runs {
            if let Err(error) = mmap(at, run.length, protection, fixed, run.partition, run.offset) {
                return munmap(start, length).and(Err(error));
            }
            at = at.byte_add(run.length);
        }
        Ok(start)
    }
}

/// Only a file of several blocks is padded with zeros to the end of its last page.
fn staged_runs(file: &OpenFile, offset: u64, end: u64) -> Option<Vec<Run>> {
    let (pack, entry) = (file.node.pack, file.node.entry());
    if entry.codec != Codec::None as u8 || entry.block_count() < 2 || offset == end {
        return None;
    }
    let length = end.next_multiple_of(PAGE_BYTES) - offset;
    let runs = extents(&pack.index, entry, offset, length).map(|extent| {
        let (offset, length) = (extent.bytes.start as u64, extent.bytes.len());
        pack.partitions.staged(extent.partition)?;
        let partition = pack.partitions.open_staged(extent.partition).ok()?;
        (offset | length as u64).is_multiple_of(PAGE_BYTES).then_some(Run {
            partition,
            offset,
            length,
        })
    });
    runs.collect()
}
