//! Clears reused partitions of the files that the new pack no longer has.
//!
//! A partition is copied with zeros in their place. Writing its other files anew instead would
//! spread to every partition of large files, since those run on from one into the next.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rayon::prelude::*;
use stoker_format::Partition;
use xxhash_rust::xxh3::Xxh3;

use super::output::Output;
use super::partitions::WRITE_BYTES;
use super::reuse::Reused;
use crate::error::{Context, Result};
use crate::interrupt;
use crate::pack::{Pack, check_digest};

/// Replaces the partitions that hold more than the reused files, and returns how much it wrote.
pub fn scrub(old: &Pack, reused: &mut Reused, output: &Output) -> Result<u64> {
    let start_of = |number: u32| old.index.partitions[number as usize].start;
    let spans = reused.files.iter().map(|(_, file)| {
        let start = start_of(file.partition) + u64::from(file.offset);
        start..start + file.stored_bytes
    });
    let unused = gaps(spans.collect(), old.index.partition_bytes());
    let written = reused.partitions.par_iter_mut().map(|(_, partition)| {
        let unused =
            within(&unused, partition.start..partition.start + u64::from(partition.length));
        if unused.is_empty() {
            return Ok(0);
        }
        let path = old.partition_path(partition);
        let file = File::open(&path).cannot("read", &path)?;
        if is_zero(&file, &unused).cannot("read", &path)? {
            return Ok(0);
        }
        partition.digest = copy(old, partition, &file, &unused, output)?;
        Ok(u64::from(partition.length))
    });
    written.sum()
}

/// What `used` leaves of the first `length` bytes, in order.
fn gaps(mut used: Vec<Range<u64>>, length: u64) -> Vec<Range<u64>> {
    used.sort_unstable_by_key(|span| span.start);
    let (mut gaps, mut end) = (Vec::new(), 0);
    for span in used.into_iter().chain(std::iter::once(length..length)) {
        gaps.extend((end < span.start).then_some(end..span.start));
        end = end.max(span.end);
    }
    gaps
}

/// The parts of the ordered `spans` that lie in `window`, counted from its start.
fn within(spans: &[Range<u64>], window: Range<u64>) -> Vec<Range<u64>> {
    let later = &spans[spans.partition_point(|span| span.end <= window.start)..];
    let inside = later.iter().take_while(|span| span.start < window.end);
    let shift = |at: u64| at.clamp(window.start, window.end) - window.start;
    inside.map(|span| shift(span.start)..shift(span.end)).collect()
}

/// Padding is zero, and so is what an earlier repack has cleared.
fn is_zero(file: &File, spans: &[Range<u64>]) -> std::io::Result<bool> {
    let mut buffer = Vec::new();
    for piece in spans.iter().cloned().flat_map(pieces) {
        buffer.resize((piece.end - piece.start) as usize, 0);
        file.read_exact_at(&mut buffer, piece.start)?;
        if buffer.iter().any(|&byte| byte != 0) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns the digest of the copy.
fn copy(
    old: &Pack,
    partition: &Partition,
    file: &File,
    unused: &[Range<u64>],
    output: &Output,
) -> Result<[u8; 16]> {
    let (path, draft) = (old.partition_path(partition), output.draft()?);
    let (mut before, mut after, mut buffer) = (Xxh3::new(), Xxh3::new(), Vec::new());
    for piece in pieces(0..u64::from(partition.length)) {
        interrupt::check()?;
        buffer.resize((piece.end - piece.start) as usize, 0);
        file.read_exact_at(&mut buffer, piece.start).cannot("read", &path)?;
        before.update(&buffer);
        for span in within(unused, piece) {
            buffer[span.start as usize..span.end as usize].fill(0);
        }
        after.update(&buffer);
        draft.as_file().write_all(&buffer).cannot("write", &output.folder)?;
    }
    check_digest(&path, partition, before.digest128().to_be_bytes())?;
    let digest = after.digest128().to_be_bytes();
    output.finish_partition(draft, digest).map(|()| digest)
}

fn pieces(span: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = span.end;
    span.step_by(WRITE_BYTES).map(move |start| start..end.min(start + WRITE_BYTES as u64))
}
