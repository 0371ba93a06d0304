//! Sparse files in a tar, in GNU's old format and in its three pax formats.

use std::collections::VecDeque;
use std::io::{
    Read, Take, {self},
};
use std::ops::Range;

use tar::{GnuExtSparseHeader, GnuHeader, GnuSparseHeader};

use super::pax::{Records, decimal};
use super::tar::BLOCK_BYTES;

/// The parts of a file that the archive stores. The rest is zeros.
pub struct SparseMap {
    pub size: u64,
    extents: VecDeque<Range<u64>>,
}

impl SparseMap {
    /// Reads the blocks that continue a long map from `input`.
    pub fn from_gnu(header: &GnuHeader, input: &mut impl Read) -> io::Result<Self> {
        let mut numbers = Vec::new();
        let mut add = |extents: &[GnuSparseHeader]| {
            for extent in extents.iter().filter(|extent| !extent.is_empty()) {
                numbers.extend([extent.offset()?, extent.length()?]);
            }
            io::Result::Ok(())
        };
        add(&header.sparse)?;
        let mut continues = header.is_extended();
        while continues {
            let mut block = GnuExtSparseHeader::new();
            input.read_exact(block.as_mut_bytes())?;
            add(block.sparse())?;
            continues = block.is_extended();
        }
        Self::new(header.real_size()?, &numbers)
    }

    /// `None` unless the member is sparse. Format 1.0 has the map at the start of `data`.
    pub fn from_pax(records: &Records, data: &mut Take<impl Read>) -> io::Result<Option<Self>> {
        let Some(size) = records.get("GNU.sparse.realsize").or(records.get("GNU.sparse.size"))
        else {
            return Ok(None);
        };
        let numbers: io::Result<Vec<_>> = if records.get("GNU.sparse.major") == Some(b"1") {
            read_numbers(data)
        } else {
            let keys = ["GNU.sparse.map", "GNU.sparse.offset", "GNU.sparse.numbytes"];
            records.all(&keys).flat_map(|list| list.split(|&b| b == b',')).map(decimal).collect()
        };
        Self::new(decimal(size)?, &numbers?).map(Some)
    }

    /// `numbers` are an offset and a length for each extent.
    fn new(size: u64, numbers: &[u64]) -> io::Result<Self> {
        let extents = numbers.chunks_exact(2).map(|pair| pair[0]..pair[0].saturating_add(pair[1]));
        let extents: VecDeque<_> = extents.filter(|extent| !extent.is_empty()).collect();
        if !extents.iter().flat_map(|extent| [extent.start, extent.end]).chain([size]).is_sorted() {
            return Err(io::Error::other("the map of a sparse file is damaged"));
        }
        Ok(Self { size, extents })
    }

    /// Reads the whole file, given its stored parts.
    pub fn expand(self, stored: &mut dyn Read) -> impl Read {
        Expanded { map: self, stored, position: 0 }
    }
}

/// Reads a count and then that many pairs, one number a line, padded to a whole block.
fn read_numbers(data: &mut Take<impl Read>) -> io::Result<Vec<u64>> {
    let (mut numbers, mut digits) = (Vec::<u64>::new(), Vec::new());
    loop {
        let mut block = [0; BLOCK_BYTES];
        data.read_exact(&mut block)?;
        for byte in block {
            digits.push(byte);
            if byte == b'\n' || digits.len() > 32 {
                numbers.push(decimal(&std::mem::take(&mut digits))?);
                if numbers.len() as u64 > numbers[0].saturating_mul(2) {
                    return Ok(numbers.split_off(1));
                }
            }
        }
    }
}

struct Expanded<'a> {
    map: SparseMap,
    stored: &'a mut dyn Read,
    position: u64,
}

impl Read for Expanded<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let SparseMap { size, extents } = &mut self.map;
        if extents.front().is_some_and(|extent| extent.end == self.position) {
            extents.pop_front();
        }
        let next = extents.front().cloned().unwrap_or(*size..*size);
        let length = if self.position < next.start {
            io::repeat(0).take(next.start - self.position).read(out)?
        } else {
            self.stored.take(next.end - self.position).read(out)?
        };
        self.position += length as u64;
        Ok(length)
    }
}
