//! The members of a cpio archive in the `newc` format, which RPM packages also hold.
//!
//! It stores the data of hard links with the last of their names. A tar cannot say that, so
//! bsdtar's conversion would leave these files empty.

use std::collections::BTreeMap;
use std::io::{
    BufRead, ErrorKind, Read, {self},
};

use rustix::fs::FileType;
use stoker_format::layout::MAX_PATH_BYTES;

use super::{Archive, ArchiveMember, Content, NS_PER_S, TakeMember};
use crate::error::Result;

const HEADER_BYTES: usize = 110;
const MAX_NAME_BYTES: u32 = 64 << 10;
const TRAILER: &[u8] = b"TRAILER!!!";

pub fn is_newc(start: &[u8]) -> bool {
    start.starts_with(b"070701") || start.starts_with(b"070702")
}

struct CpioHeader {
    path: Vec<u8>,
    mode: u32,
    mtime: u32,
    size: u32,
    links: u32,
    /// The device's two numbers, and the inode's.
    identity: [u32; 3],
    /// The sum of the data's bytes, which only `cpio -H crc` records.
    checksum: Option<u32>,
}

/// The names of one file with hard links.
#[derive(Default)]
struct LinkGroup {
    /// The name that has been passed on with the data.
    original: Option<Vec<u8>>,
    waiting: Vec<CpioHeader>,
}

/// Passes each member to `take`.
pub fn read(input: &mut impl BufRead, archive: &Archive, take: TakeMember) -> Result<()> {
    let mut groups: BTreeMap<_, LinkGroup> = BTreeMap::new();
    loop {
        let header = CpioHeader::read(input).map_err(|error| archive.unreadable(error))?;
        if header.path == TRAILER {
            break;
        }
        if header.links < 2 || header.kind() != FileType::RegularFile {
            read_member(&header, input, archive, take)?;
            continue;
        }
        let group = groups.entry(header.identity).or_default();
        if header.size == 0 {
            group.waiting.push(header);
        } else if let Some(original) = &group.original {
            let length = u64::from(header.size).next_multiple_of(4);
            skip(input, length).map_err(|error| archive.unreadable(error))?;
            take(header.member(Content::HardLink(original.clone())))?;
        } else {
            read_member(&header, input, archive, take)?;
            group.original = Some(header.path);
        }
    }
    for LinkGroup { mut original, waiting } in groups.into_values() {
        for header in waiting {
            match &original {
                Some(original) => take(header.member(Content::HardLink(original.clone())))?,
                None => {
                    read_member(&header, &mut io::empty(), archive, take)?;
                    original = Some(header.path);
                }
            }
        }
    }
    let mut rest = input.bytes();
    let has_more = rest.try_fold(false, |found, byte| io::Result::Ok(found | (byte? != 0)));
    if has_more.map_err(|error| archive.unreadable(error))? {
        archive.possibly_incomplete("other data follows its trailer");
    }
    Ok(())
}

fn read_member(
    header: &CpioHeader,
    input: &mut impl Read,
    archive: &Archive,
    take: TakeMember,
) -> Result<()> {
    let (size, failed) = (u64::from(header.size), |error| archive.unreadable(error));
    let mut data = SummingReader { source: input.by_ref().take(size), sum: 0 };
    let content = match header.kind() {
        FileType::RegularFile => Content::File { size, bytes: &mut data },
        FileType::Directory => Content::Folder,
        FileType::Symlink => {
            let mut target = Vec::new();
            let read = data.by_ref().take(MAX_PATH_BYTES as u64 + 1).read_to_end(&mut target);
            read.map(|_| Content::Symlink(target)).map_err(failed)?
        }
        _ => Content::Special,
    };
    take(header.member(content))?;
    let unread = data.source.limit();
    skip(&mut data, unread).map_err(failed)?;
    let is_file = header.kind() == FileType::RegularFile && size > 0;
    if is_file && header.checksum.is_some_and(|expected| expected != data.sum) {
        return Err(archive.damaged("a member's checksum is wrong"));
    }
    skip(input, size.wrapping_neg() % 4).map_err(failed)
}

fn skip(input: &mut impl Read, length: u64) -> io::Result<()> {
    let skipped = io::copy(&mut input.take(length), &mut io::sink())?;
    if skipped == length { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

impl CpioHeader {
    fn read(input: &mut impl Read) -> io::Result<Self> {
        let damaged = || io::Error::other("a cpio header is damaged");
        let mut text = [0; HEADER_BYTES];
        input.read_exact(&mut text)?;
        let field = |number: usize| {
            let digits = str::from_utf8(&text[6 + 8 * number..][..8]).ok();
            digits.and_then(|digits| u32::from_str_radix(digits, 16).ok()).ok_or_else(damaged)
        };
        let name_bytes = field(11)?;
        if !is_newc(&text) || !(1..=MAX_NAME_BYTES).contains(&name_bytes) {
            return Err(damaged());
        }
        let padded = (HEADER_BYTES + name_bytes as usize).next_multiple_of(4) - HEADER_BYTES;
        let mut path = vec![0; padded];
        input.read_exact(&mut path)?;
        path.truncate(name_bytes as usize - 1);
        Ok(Self {
            path,
            mode: field(1)?,
            links: field(4)?,
            mtime: field(5)?,
            size: field(6)?,
            identity: [field(7)?, field(8)?, field(0)?],
            checksum: (text[5] == b'2').then_some(field(12)?),
        })
    }

    fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    fn member<'a>(&self, content: Content<'a>) -> ArchiveMember<'a> {
        let mtime_ns = i64::from(self.mtime) * NS_PER_S;
        ArchiveMember { path: self.path.clone(), permissions: self.mode, mtime_ns, content }
    }
}

struct SummingReader<R> {
    source: R,
    sum: u32,
}

impl<R: Read> Read for SummingReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(out)?;
        self.sum = out[..length].iter().fold(self.sum, |sum, &byte| sum.wrapping_add(byte.into()));
        Ok(length)
    }
}
