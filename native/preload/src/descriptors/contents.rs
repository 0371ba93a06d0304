//! Reads an open file's bytes.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::process::{Resource, getrlimit};
use stoker_format::blocks::extents;
use stoker_format::codec::Codec;
use stoker_format::layout::BLOCK_BYTES;
use stoker_protocol::counters::Counter;
use stoker_protocol::tuning::{
    DECODED_BLOCKS_BYTES, LARGEST_READAHEAD_BYTES, LEAST_DECODED_BLOCKS_BYTES, MOST_BLOCKS_PER_FILE,
};

use crate::Result;
use crate::store::node::Inode;
use crate::store::sources::Provenance;
use crate::sys::files::zeroed;

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct PackedContents {
    counted: AtomicBool,
    /// Those that were read in part, with the latest last.
    blocks: Mutex<Vec<DecodedBlock>>,
}

struct DecodedBlock {
    number: u64,
    bytes: Vec<u8>,
    counter: Counter,
    /// The last read of it reached its end, so a reader in a row is done with it.
    is_finished: bool,
}

impl PackedContents {
    /// `out` must not reach past the end of the file.
    #[inline]
    pub fn read(&self, node: Inode, offset: u64, out: &mut [u8]) -> Result<()> {
        let entry = node.entry();
        if out.is_empty() {
            let planned =
                || node.pack.partitions.planned_source(entry.partition, entry.offset.into());
            self.count(node, || planned().into());
            return Ok(());
        }
        if entry.codec == Codec::None as u8
            && let Some(first) = extents(&node.pack.index, entry, offset, out.len() as u64).next()
            && first.bytes.len() == out.len()
            && node.pack.partitions.copy_verified(first, out)
        {
            self.count(node, || Counter::LocalReads.into());
            node.pack.partitions.counters.add(Counter::PackBytes, out.len() as u64);
            return Ok(());
        }
        self.read_blocks(node, offset, out)
    }

    /// Counts each open file once, on its first use.
    #[inline]
    pub fn count(&self, node: Inode, provenance: impl FnOnce() -> Provenance) {
        if !self.counted.load(Relaxed) {
            self.counted.store(true, Relaxed);
            let (counters, Provenance { counter, has_waited }) =
                (node.pack.partitions.counters, provenance());
            counters.add(counter, 1);
            if has_waited {
                counters.add(Counter::WaitedReads, 1);
            }
        }
    }

    #[inline(never)]
    fn read_blocks(&self, node: Inode, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        if out.len() as u64 > BLOCK_BYTES {
            readahead(node, offset, out.len() as u64);
        }
        while !out.is_empty() {
            let (number, skip) = (offset / BLOCK_BYTES, (offset % BLOCK_BYTES) as usize);
            let block_bytes = node.entry().block_bytes(number);
            let (piece, rest) = out.split_at_mut(out.len().min(block_bytes - skip));
            let counter = if piece.len() == block_bytes {
                self.decode(node, number, piece)?
            } else {
                self.read_part(node, number, skip, piece)?
            };
            node.pack.partitions.counters.add(counter, piece.len() as u64);
            (offset, out) = (offset + piece.len() as u64, rest);
        }
        Ok(())
    }

    fn read_part(&self, node: Inode, number: u64, skip: usize, out: &mut [u8]) -> Result<Counter> {
        // Never waits: after a fork, the thread that holds the lock may be gone.
        let (mut shared, mut own) = (self.blocks.try_lock().ok(), Vec::new());
        let blocks = shared.as_deref_mut().unwrap_or(&mut own);
        let held = blocks.iter().rposition(|it| it.number == number).map(|at| blocks.remove(at));
        if held.is_none() {
            let has_room = is_within_budget();
            blocks.retain(|it| has_room && !it.is_finished);
            blocks.drain(..(blocks.len() + 1).saturating_sub(MOST_BLOCKS_PER_FILE));
        }
        let mut block = held.map_or_else(|| self.decode_block(node, number), Ok)?;
        out.copy_from_slice(&block.bytes[skip..][..out.len()]);
        block.is_finished = skip + out.len() == block.bytes.len();
        let counter = block.counter;
        if is_within_budget() && blocks.try_reserve(1).is_ok() {
            blocks.push(block);
        }
        Ok(counter)
    }

    fn decode_block(&self, node: Inode, number: u64) -> Result<DecodedBlock> {
        let mut bytes = zeroed(node.entry().block_bytes(number))?;
        let counter = self.decode(node, number, &mut bytes)?;
        HELD_BYTES.fetch_add(bytes.len(), Relaxed);
        Ok(DecodedBlock { number, bytes, counter, is_finished: false })
    }

    /// Returns the counter for those of its bytes that are read.
    fn decode(&self, node: Inode, number: u64, out: &mut [u8]) -> Result<Counter> {
        let source = node.pack.read_block(node.entry(), number, out)?;
        self.count(node, || source);
        let is_served = source.counter != Counter::SharedReads;
        Ok(if is_served { Counter::PackBytes } else { Counter::SharedPackBytes })
    }
}

/// Under `ulimit -v`, blocks take at most an eighth of the address space.
fn is_within_budget() -> bool {
    let held = HELD_BYTES.load(Relaxed);
    let limit = || getrlimit(Resource::As).current.map_or(usize::MAX, |bytes| bytes as usize);
    held <= LEAST_DECODED_BLOCKS_BYTES || held <= DECODED_BLOCKS_BYTES.min(limit() / 8)
}

/// Blocks are read one by one, and each would wait for the shared file system in its turn.
fn readahead(node: Inode, offset: u64, length: u64) {
    let entry = node.entry();
    // Taking all blocks to shrink alike saves waiting for their table.
    let stored = |at: u64| (at as u128 * entry.stored_bytes as u128 / entry.size as u128) as u64;
    let (start, end) = (stored(offset), stored(offset + length));
    extents(&node.pack.index, entry, start, (end - start).min(LARGEST_READAHEAD_BYTES))
        .for_each(|extent| node.pack.partitions.readahead(extent));
}

impl Drop for DecodedBlock {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.bytes.len(), Relaxed);
    }
}
