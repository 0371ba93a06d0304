//! The members of a tar, and the signs that some are missing.
//!
//! A tar has no checksum over its data, and zeros mark its end, so tar itself takes a download
//! that was cut short or left with a hole for a whole archive. The `tar` crate decodes the
//! headers. The walk over them is here, since it must see the zeros between them.

use std::fs::File;
use std::io::{
    ErrorKind, Read, {self},
};

use tar::Header;

use super::pax::{Records, decimal};
use super::sparse::SparseMap;
use super::{Archive, ArchiveMember, Content, NS_PER_S, TakeMember};
use crate::error::Result;

pub const BLOCK_BYTES: usize = 512;
const BLOCK: u64 = BLOCK_BYTES as u64;
const END_MARKER_BYTES: u64 = 2 * BLOCK;
/// tar pads an archive to whole records, which have this size unless it was given `-b`.
const RECORD_BYTES: u64 = 20 * BLOCK;
const MAX_EXTENSION_BYTES: u64 = 64 << 20;

/// Whether `start` begins with a block whose checksum is right.
pub fn is_header(start: &[u8]) -> bool {
    let Some(block) = start.get(..BLOCK_BYTES) else { return false };
    let Ok(expected) = Header::from_byte_slice(block).cksum() else { return false };
    let summed = || block[..148].iter().chain(b"        ").chain(&block[156..]);
    // Some old tars summed signed bytes.
    summed().map(|&byte| u32::from(byte)).sum::<u32>() == expected
        || summed().map(|&byte| i32::from(byte as i8)).sum::<i32>() == expected as i32
}

/// Passes each member to `take`. `file` is what `source` reads, if that is a regular file.
pub fn read(
    source: &mut dyn Read,
    file: Option<&File>,
    archive: &Archive,
    take: TakeMember,
) -> Result<()> {
    let input = Counted { source, position: 0, trailing_zeros: 0 };
    let mut tar = TarReader { input, archive, joined_at: 0, data_end: 0 };
    let mut records = Records::default();
    while let Some(header) = tar.next_header(!records.is_empty())? {
        match header.entry_type().as_byte() {
            b'x' | b'X' | b'g' | b'L' | b'K' | b'V' => {
                tar.read_extension(&header, &mut records).map_err(|e| archive.unreadable(e))?
            }
            b'M' => {
                let remedy = "Extract all volumes with `tar -M`, and pack the folder.";
                return Err(archive.unsupported("one volume of a multi-volume tar", remedy));
            }
            _ => tar.read_member(&header, &std::mem::take(&mut records), take)?,
        }
    }
    archive.check_for_hole(file, Some(tar.data_end));
    Ok(())
}

/// A reader that knows how far it is, and how many zeros it has just passed.
struct Counted<'a> {
    source: &'a mut dyn Read,
    position: u64,
    trailing_zeros: u64,
}

impl Read for Counted<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(out)?;
        self.position += length as u64;
        self.trailing_zeros = match out[..length].iter().rposition(|&byte| byte != 0) {
            Some(last) => (length - 1 - last) as u64,
            None => self.trailing_zeros + length as u64,
        };
        Ok(length)
    }
}

struct TarReader<'a> {
    input: Counted<'a>,
    archive: &'a Archive<'a>,
    /// Where the current archive starts, if several were joined with `cat`.
    joined_at: u64,
    /// Where the last member ended.
    data_end: u64,
}

impl TarReader<'_> {
    /// Reads a block, which is short only at the end of the input.
    fn block(&mut self) -> Result<Vec<u8>> {
        let mut block = Vec::with_capacity(BLOCK_BYTES);
        let read = self.input.by_ref().take(BLOCK).read_to_end(&mut block);
        read.map(|_| block).map_err(|error| self.archive.unreadable(error))
    }

    /// Passes over zeros to the next header, and judges them. `None` is the end.
    fn next_header(&mut self, is_due: bool) -> Result<Option<Header>> {
        self.data_end = self.input.position;
        let data_ends_in_zeros = self.input.trailing_zeros >= BLOCK || self.data_end == 0;
        let mut block = self.block()?;
        while !block.is_empty() && block.iter().all(|&byte| byte == 0) {
            block = self.block()?;
        }
        let (start, end) = (self.data_end, self.input.position - block.len() as u64);
        let zeros = end - start;
        let is_end_marker = zeros == END_MARKER_BYTES
            || (END_MARKER_BYTES..END_MARKER_BYTES + RECORD_BYTES).contains(&zeros)
                && (end - self.joined_at).is_multiple_of(RECORD_BYTES);
        if is_header(&block) && zeros == 0 {
            return Ok(Some(Header::from_byte_slice(&block).clone()));
        }
        let hole = format!("it has a hole of zeros from byte {start} to {end}");
        if is_header(&block) && !is_due {
            if !is_end_marker {
                self.archive.probably_incomplete(&hole)?;
            } else if self.joined_at == 0 {
                let sign = format!("it goes on after an end marker at byte {start}");
                self.archive.possibly_incomplete(&(sign + ", as joined archives also do"));
            }
            self.joined_at = end;
            self.archive.begin_another();
            return Ok(Some(Header::from_byte_slice(&block).clone()));
        }
        if block.is_empty() && !is_due {
            self.check_end(zeros, data_ends_in_zeros)?;
        } else if is_end_marker && !is_due && !self.has_another_header()? {
            self.archive.possibly_incomplete(&format!("other data follows its end at byte {end}"));
        } else if zeros > 0 {
            return Err(self.archive.damaged(hole));
        } else if block.len() < BLOCK_BYTES {
            return Err(self.archive.unreadable(ErrorKind::UnexpectedEof.into()));
        } else {
            return Err(self.archive.damaged(format!("the header at byte {start} is damaged")));
        }
        Ok(None)
    }

    /// Judges the zeros that the input ends with.
    fn check_end(&self, zeros: u64, data_ends_in_zeros: bool) -> Result<()> {
        if zeros < BLOCK {
            return self.archive.probably_incomplete("it stops without an end marker");
        }
        if zeros < END_MARKER_BYTES + RECORD_BYTES {
            return Ok(());
        }
        let largest_likely_record = (1 << self.input.position.trailing_zeros()).min(4 << 20);
        let sign = format!("it has only zeros from byte {} on", self.data_end);
        if data_ends_in_zeros && zeros >= END_MARKER_BYTES + largest_likely_record {
            return self.archive.probably_incomplete(&sign);
        }
        self.archive.possibly_incomplete(&(sign + ", as after `tar -b` with large records"));
        Ok(())
    }

    fn has_another_header(&mut self) -> Result<bool> {
        loop {
            let block = self.block()?;
            if block.is_empty() || is_header(&block) {
                return Ok(!block.is_empty());
            }
        }
    }

    /// Reads a header that describes the next member, or the archive, and is no file itself.
    fn read_extension(&mut self, header: &Header, records: &mut Records) -> io::Result<()> {
        let size = stored_size(header)?;
        if size > MAX_EXTENSION_BYTES {
            return Err(io::Error::other("an extended header is damaged"));
        }
        let mut data = vec![0; size.next_multiple_of(BLOCK) as usize];
        self.input.read_exact(&mut data)?;
        let data = &data[..size as usize];
        let name = data.split(|&byte| byte == 0).next().unwrap_or_default();
        match header.entry_type().as_byte() {
            b'L' => records.push(b"path", name),
            b'K' => records.push(b"linkpath", name),
            b'x' | b'X' => records.parse(data)?,
            _ => {}
        }
        Ok(())
    }

    fn read_member(&mut self, header: &Header, records: &Records, take: TakeMember) -> Result<()> {
        let failed = |error| self.archive.unreadable(error);
        let kind = header.entry_type().as_byte();
        let size = match (kind, records.get("size")) {
            // Links, devices, folders and pipes have no data, whatever their size says.
            (b'1'..=b'6', _) => 0,
            (_, Some(size)) => decimal(size).map_err(failed)?,
            (_, None) => stored_size(header).map_err(failed)?,
        };
        let old_map = header.as_gnu().filter(|_| kind == b'S');
        let old_map = old_map.map(|gnu| SparseMap::from_gnu(gnu, &mut self.input));
        let mut data = self.input.by_ref().take(size);
        let map = old_map.or_else(|| SparseMap::from_pax(records, &mut data).transpose());
        let (file_bytes, mut bytes): (_, Box<dyn Read>) = match map.transpose().map_err(failed)? {
            Some(map) => (map.size, Box::new(map.expand(&mut data))),
            None => (size, Box::new(&mut data)),
        };
        let path = records.get("GNU.sparse.name").or(records.get("path"));
        let path = path.map_or_else(|| header.path_bytes().into_owned(), Vec::from);
        let target = || match records.get("linkpath") {
            Some(target) => target.into(),
            None => header.link_name_bytes().unwrap_or_default().into_owned(),
        };
        let content = match kind {
            b'1' => Content::HardLink(target()),
            b'2' => Content::Symlink(target()),
            b'3' | b'4' | b'6' => Content::Special,
            // D is a folder of an incremental dump.
            b'5' | b'D' => Content::Folder,
            _ if path.ends_with(b"/") => Content::Folder,
            _ => Content::File { size: file_bytes, bytes: &mut bytes },
        };
        let whole_seconds = || (header.mtime().unwrap_or(0) as i64).saturating_mul(NS_PER_S);
        let mtime_ns = records.mtime_ns().unwrap_or_else(whole_seconds);
        take(ArchiveMember {
            path,
            permissions: header.mode().unwrap_or(0o644),
            mtime_ns,
            content,
        })?;
        drop(bytes);
        let unread = data.limit().saturating_add(size.wrapping_neg() % BLOCK);
        match io::copy(&mut self.input.by_ref().take(unread), &mut io::sink()) {
            Ok(length) if length == unread => Ok(()),
            short => Err(failed(short.err().unwrap_or(ErrorKind::UnexpectedEof.into()))),
        }
    }
}

/// Some writers leave the field blank where there is no data.
fn stored_size(header: &Header) -> io::Result<u64> {
    let is_blank = header.as_old().size.iter().all(|byte| matches!(byte, 0 | b' '));
    if is_blank { Ok(0) } else { header.entry_size() }
}
