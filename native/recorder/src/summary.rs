//! Adds up one window from counters files. src/stoker/runtime/profile/library.py declares the result too.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use bytemuck::{Pod, Zeroable};
use rustix::fs::{
    Mode, OFlags, {self},
};

use crate::layout::{
    Api, BINS, CountersHeader, EntryOffset, EntryTag, File, LogEntry, Transfers, WORD_BYTES, {self},
};
use crate::names;
use crate::region::Region;

/// Stands for all windows together.
const EVERY_WINDOW: u32 = 0;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Totals {
    files: u64,
    opens: u64,
    seeks: u64,
    stats: u64,
    /// Each pair is for reads, then writes.
    calls: [u64; 2],
    bytes: [u64; 2],
    zero_length_reads: u64,
    sequential_reads: u64,
    consecutive_reads: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Summary {
    by_api: [Totals; 2],
    read_sizes: [u64; BINS],
    file_sizes: [u64; BINS],
    is_partial: u64,
}

struct Sum<'a> {
    window: u32,
    folders: &'a [&'a [u8]],
    summary: Summary,
    /// For each file and API, the end of the furthest read, if there was one.
    extents: HashMap<u64, Option<u64>, BuildHasherDefault<Id>>,
}

/// An id is a hash already.
#[derive(Default)]
struct Id(u64);

impl Hasher for Id {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytemuck::pod_read_unaligned(bytes);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Counts the files under any of `folders`. A place is a path, and where a process starts in it.
pub fn summarize<'a>(
    places: impl Iterator<Item = (&'a [u8], usize)>,
    window: u32,
    folders: &[&[u8]],
) -> Summary {
    let mut sum = Sum { window, folders, summary: Summary::zeroed(), extents: HashMap::default() };
    for (path, offset) in places {
        if sum.add_process(path, offset).is_none() {
            sum.summary.is_partial = 1;
        }
    }
    for &extent in sum.extents.values().flatten() {
        sum.summary.file_sizes[layout::bin(extent)] += 1;
    }
    sum.summary
}

impl Sum<'_> {
    /// `None` if anything is missing.
    fn add_process(&mut self, path: &[u8], offset: usize) -> Option<()> {
        let file = fs::open(path, OFlags::CLOEXEC, Mode::empty()).ok()?;
        let length = Some(fs::fstat(&file).ok()?.st_size as usize).filter(|&length| length > 0)?;
        let region = Region::of_file(&file, length, false).ok()?;
        // A worker may still be adding entries, past what is mapped here.
        let bytes = region.first(length).get(offset..)?;
        let header: CountersHeader =
            *bytemuck::from_bytes(bytes.get(..size_of::<CountersHeader>())?);
        let end = (header.end as usize).min(bytes.len() / WORD_BYTES) as EntryOffset;
        let bytes = &bytes[..end as usize * WORD_BYTES];
        let first = (size_of::<CountersHeader>() / WORD_BYTES) as EntryOffset;
        let mut at = if self.window == EVERY_WINDOW { first } else { header.window_starts[0] };
        self.extents.reserve(end.saturating_sub(at) as usize / 32);
        while at < end {
            let tag = layout::entry::<EntryTag>(bytes, at);
            let next = Some(at + EntryOffset::from(tag.words)).filter(|&next| next > at)?;
            if tag.kind == File::KIND && next <= end {
                self.add_file(bytes, at);
            }
            at = next;
        }
        (header.is_partial == 0).then_some(())
    }

    fn add_file(&mut self, bytes: &[u8], at: EntryOffset) {
        let file = layout::entry::<File>(bytes, at);
        if file.api == Api::Listing as u8
            || ![EVERY_WINDOW, file.window].contains(&self.window)
            || !self.folders.iter().any(|f| names::is_under(layout::name(bytes, at), f))
        {
            return;
        }
        let Summary { by_api, read_sizes, .. } = &mut self.summary;
        let totals = &mut by_api[usize::from(file.api)];
        let extent =
            self.extents.entry(file.id.wrapping_add(file.api.into())).or_insert_with(|| {
                totals.files += 1;
                None
            });
        totals.opens += u64::from(file.opens);
        totals.seeks += u64::from(file.seeks);
        totals.stats += u64::from(file.stats);
        let is_mapped =
            |at: EntryOffset| at as usize * WORD_BYTES + size_of::<Transfers>() <= bytes.len();
        for (direction, at) in file.transfers.into_iter().enumerate() {
            if at == 0 || !is_mapped(at) {
                continue;
            }
            let transfers = layout::entry::<Transfers>(bytes, at);
            totals.calls[direction] += transfers.count;
            totals.bytes[direction] += transfers.bytes;
            if direction == layout::Direction::Read as usize {
                totals.zero_length_reads += transfers.zero_length;
                totals.sequential_reads += transfers.sequential;
                totals.consecutive_reads += transfers.consecutive;
                read_sizes
                    .iter_mut()
                    .zip(transfers.sizes)
                    .for_each(|(sum, n)| *sum += u64::from(n));
                *extent = Some(transfers.highest_end).max(*extent);
            }
        }
    }
}
