//! Reads an open file's bytes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use stoker_format::blocks::{Storage, extents};
use stoker_format::codec::Codec;
use stoker_format::counters::Counter;
use stoker_format::layout::BLOCK_BYTES;

use crate::Result;
use crate::node::Node;

/// For decoded blocks, over all of a process's open files.
const BUDGET_BYTES: usize = 64 << 20;
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Contents {
    counted: AtomicBool,
    /// The last block that was read in part.
    block: Mutex<Option<Block>>,
}

struct Block {
    number: u64,
    bytes: Vec<u8>,
}

impl Contents {
    /// `out` must not reach past the end of the file.
    #[inline]
    pub fn read(&self, node: Node, offset: u64, out: &mut [u8]) -> Result<()> {
        self.count(node);
        let entry = node.entry();
        if out.is_empty() {
            return Ok(());
        }
        if entry.codec == Codec::None as u8
            && let Some(first) = extents(&node.pack.index, entry, offset, out.len() as u64).next()
            && first.bytes.len() == out.len()
            && node.pack.partitions.copy_staged(first, out)
        {
            return Ok(());
        }
        self.read_blocks(node, offset, out)
    }

    /// Counts each open file once, on its first use.
    #[inline]
    pub fn count(&self, node: Node) {
        if !self.counted.load(Relaxed) {
            self.counted.store(true, Relaxed);
            let partitions = &node.pack.partitions;
            let is_local = partitions.staged(node.entry().partition).is_some();
            let counter = if is_local { Counter::LocalReads } else { Counter::SharedReads };
            partitions.counters.add(counter, 1);
        }
    }

    fn read_blocks(&self, node: Node, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let (number, skip) = (offset / BLOCK_BYTES, (offset % BLOCK_BYTES) as usize);
            let block_bytes = node.entry().block_bytes(number);
            let (piece, rest) = out.split_at_mut(out.len().min(block_bytes - skip));
            if piece.len() == block_bytes {
                decode(node, number, piece)?;
            } else {
                self.read_part(node, number, skip, piece)?;
            }
            (offset, out) = (offset + piece.len() as u64, rest);
        }
        Ok(())
    }

    fn read_part(&self, node: Node, number: u64, skip: usize, out: &mut [u8]) -> Result<()> {
        // Never waits: after a fork, the thread that holds the lock may be gone.
        let mut slot = self.block.try_lock().ok();
        let held = slot.as_mut().and_then(|slot| slot.take()).filter(|held| held.number == number);
        let block = held.map_or_else(|| Block::decode(node, number), Ok)?;
        out.copy_from_slice(&block.bytes[skip..][..out.len()]);
        if let Some(slot) = slot.as_mut().filter(|_| HELD_BYTES.load(Relaxed) <= BUDGET_BYTES) {
            **slot = Some(block);
        }
        Ok(())
    }
}

impl Block {
    fn decode(node: Node, number: u64) -> Result<Self> {
        let mut block = Self { number, bytes: vec![0; node.entry().block_bytes(number)] };
        HELD_BYTES.fetch_add(block.bytes.len(), Relaxed);
        decode(node, number, &mut block.bytes).map(|()| block)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.bytes.len(), Relaxed);
    }
}

fn decode(node: Node, number: u64, out: &mut [u8]) -> Result<()> {
    let decoded = node.pack.reader().read_block(node.entry(), number, out);
    decoded.map_err(|_| node.pack.partitions.failure())
}
