//! A folder's entries in the file system's own order, `.` and `..` among them, as bytes.

use std::mem::MaybeUninit;

use rustix::fd::AsFd;
use rustix::fs::{FileType, RawDir};
use rustix::io::{Errno, Result};

/// The inode, the type and the length of the name.
const HEADER_BYTES: usize = 10;
/// As glibc's own, so that a file system sees the same requests.
const BUFFER_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
pub struct Listed<'a> {
    pub name: &'a [u8],
    pub inode: u64,
    /// As `d_type`.
    pub kind: u8,
}

impl<'a> Listed<'a> {
    /// The entry that `listing` starts with.
    pub fn first(listing: &'a [u8]) -> Option<Self> {
        let (&inode, rest) = listing.split_first_chunk()?;
        let (&[kind, length], rest) = rest.split_first_chunk()?;
        Some(Self { name: rest.get(..length.into())?, inode: u64::from_le_bytes(inode), kind })
    }

    pub fn encoded_bytes(self) -> usize {
        HEADER_BYTES + self.name.len()
    }

    pub fn append_to(self, listing: &mut Vec<u8>) -> Result<()> {
        let length = u8::try_from(self.name.len()).map_err(|_| Errno::NAMETOOLONG)?;
        listing.try_reserve(self.encoded_bytes()).map_err(|_| Errno::NOMEM)?;
        listing.extend(self.inode.to_le_bytes());
        listing.extend([self.kind, length]);
        listing.extend_from_slice(self.name);
        Ok(())
    }

    pub fn is_dots(self) -> bool {
        matches!(self.name, b"." | b"..")
    }

    pub fn file_type(self) -> FileType {
        FileType::from_raw_mode(u32::from(self.kind) << 12)
    }
}

pub fn kind_of(mode: u32) -> u8 {
    (mode >> 12) as u8
}

pub fn entries(mut listing: &[u8]) -> impl Iterator<Item = Listed<'_>> {
    std::iter::from_fn(move || {
        Listed::first(listing).inspect(|entry| listing = &listing[entry.encoded_bytes()..])
    })
}

/// Without `.` and `..`.
pub fn children(listing: &[u8]) -> impl Iterator<Item = Listed<'_>> {
    entries(listing).filter(|entry| !entry.is_dots())
}

/// Lists a folder that has just been opened. Fails with E2BIG after `most` entries.
pub fn read(folder: impl AsFd, most: usize) -> Result<Vec<u8>> {
    let (mut buffer, mut listing) = (vec![MaybeUninit::uninit(); BUFFER_BYTES], Vec::new());
    let (mut entries, mut left) = (RawDir::new(folder, &mut buffer), most);
    while let Some(entry) = entries.next().transpose()? {
        left = left.checked_sub(1).ok_or(Errno::TOOBIG)?;
        let known = Some(entry.file_type()).filter(|&kind| kind != FileType::Unknown);
        let kind = known.map_or(0, |kind| kind_of(kind.as_raw_mode()));
        Listed { name: entry.file_name().to_bytes(), inode: entry.ino(), kind }
            .append_to(&mut listing)?;
    }
    Ok(listing)
}
