//! Which blocks of a library are used. An import of PyTorch touches about a sixth of its libraries.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use procfs::process::{MemoryMap, MemoryPageFlags, PageInfo, PageMap};
use stoker_format::layout::hex;
use stoker_protocol::frames::ItemId;

/// Linux maps this much around each fault, and no page is larger.
const LEAST_BLOCK_BYTES: u64 = 64 << 10;
/// With four to a digit, the text fits in a link's target. It also bounds a process's mappings.
const MOST_BLOCKS: u64 = 8192;

#[derive(Clone, Debug, PartialEq)]
pub struct WorkingSet {
    file_bytes: u64,
    blocks: FixedBitSet,
}

impl WorkingSet {
    /// Only the headers.
    pub fn new(file_bytes: u64) -> Self {
        let count = file_bytes.div_ceil(block_bytes(file_bytes)) as usize;
        Self { file_bytes, blocks: FixedBitSet::with_capacity_and_blocks(count, [1]) }
    }

    /// `None` unless `text` describes that version.
    pub fn parse(text: &[u8], version: &ItemId, file_bytes: u64) -> Option<Self> {
        let (digits, mut set) =
            (text.strip_prefix(hex(version).as_bytes())?, Self::new(file_bytes));
        for block in 0..set.blocks.len() {
            let digit = char::from(*digits.get(block / 4)?).to_digit(16)?;
            set.blocks.set(block, block == 0 || digit >> (block % 4) & 1 == 1);
        }
        Some(set)
    }

    pub fn to_text(&self, version: &ItemId) -> String {
        let digit = |first: usize| {
            let bits = (0..4).map(|bit| u32::from(self.blocks.contains(first + bit)) << bit);
            char::from_digit(bits.sum(), 16).expect("four bits are one digit")
        };
        hex(version) + &String::from_iter((0..self.blocks.len()).step_by(4).map(digit))
    }

    pub fn add(&mut self, bytes: Range<u64>) {
        let (step, end) = (block_bytes(self.file_bytes), bytes.end.min(self.file_bytes));
        if bytes.start < end {
            self.blocks.insert_range((bytes.start / step) as usize..end.div_ceil(step) as usize);
        }
    }

    /// Adds the pages of the file that a process has in its `mapping`. Those that it has written to
    /// are its own, and no overlay could stand for them.
    pub fn add_touched(&mut self, mapping: &MemoryMap, pages: &mut PageMap) -> Option<()> {
        let (page_bytes, (start, end)) = (procfs::page_size(), mapping.address);
        let found =
            pages.get_range_info((start / page_bytes) as usize..(end / page_bytes) as usize);
        let used = MemoryPageFlags::PRESENT | MemoryPageFlags::FILE;
        for (offset, page) in (mapping.offset..).step_by(page_bytes as usize).zip(found.ok()?) {
            if matches!(page, PageInfo::MemoryPage(flags) if flags.contains(used)) {
                self.add(offset..offset + page_bytes);
            }
        }
        Some(())
    }

    pub fn ranges(&self) -> Vec<Range<u64>> {
        let (step, mut ranges) = (block_bytes(self.file_bytes), Vec::<Range<u64>>::new());
        for start in self.blocks.ones().map(|block| block as u64 * step) {
            let end = self.file_bytes.min(start + step);
            match ranges.last_mut().filter(|last| last.end == start) {
                Some(last) => last.end = end,
                None => ranges.push(start..end),
            }
        }
        ranges
    }
}

fn block_bytes(file_bytes: u64) -> u64 {
    file_bytes.div_ceil(MOST_BLOCKS).next_power_of_two().max(LEAST_BLOCK_BYTES)
}

#[cfg(test)]
mod tests {
    use stoker_format::layout::MAX_PATH_BYTES;

    use super::*;

    #[test]
    fn a_set_covers_what_was_added_and_reads_back_only_for_its_version() {
        for mut rng in (0..200).map(fastrand::Rng::with_seed) {
            let size = 1 + (rng.u64(..1 << 36) >> rng.u32(..30));
            let starts = Vec::from_iter((0..rng.u32(..40)).map(|_| rng.u64(..size)));
            let mut set = WorkingSet::new(size);
            starts.iter().for_each(|&start| set.add(start..start + 5000));
            let (ranges, text) = (set.ranges(), set.to_text(&[7; 16]));
            assert!(starts.iter().chain([&0]).all(|at| ranges.iter().any(|it| it.contains(at))));
            assert!(ranges.iter().all(|it| it.end <= size) && text.len() <= MAX_PATH_BYTES);
            assert!(set.blocks.count_ones(..) <= 1 + 2 * starts.len());
            assert_eq!(WorkingSet::parse(text.as_bytes(), &[7; 16], size), Some(set));
            assert_eq!(WorkingSet::parse(text.as_bytes(), &[8; 16], size), None);
            assert_eq!(WorkingSet::parse(&text.as_bytes()[..32], &[7; 16], size), None);
        }
    }
}
