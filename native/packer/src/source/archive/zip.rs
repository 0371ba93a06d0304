//! The members of a zip archive, as its central directory lists them.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read};
use std::os::unix::fs::FileExt;

use stoker_format::layout::MAX_PATH_BYTES;
use zip::read::{Config, ZipFile, ZipFileEntry};
use zip::result::{ZipError, ZipResult};
use zip::unstable::read::ZipIterable;
use zip::{CompressionMethod, DateTime, ExtraField, System, ZipReadOptions};

use super::{Archive, ArchiveMember, Content, NS_PER_S, TakeMember, libarchive};
use crate::error::{Error, Result};

const LOCAL_HEADER: [u8; 4] = *b"PK\x03\x04";
const CENTRAL_HEADER: [u8; 4] = *b"PK\x01\x02";
const FIRST_OF_SPLIT: [u8; 4] = *b"PK\x07\x08";

/// Whether the file ends as a zip does, also the last part of a split one.
pub fn has_directory(file: &File) -> bool {
    is_last_of_split(file) || ZipIterable::try_new(BufReader::new(file), Config::default()).is_ok()
}

/// Whether the record that ends the file gives it a number other than 0 among its parts.
fn is_last_of_split(file: &File) -> bool {
    let mut end = [0; 22];
    let at = file.metadata().map_or(0, |status| status.len().saturating_sub(end.len() as u64));
    file.read_exact_at(&mut end, at).is_ok()
        && end.starts_with(b"PK\x05\x06")
        && end[4..6] != [0, 0]
}

pub fn read(file: &File, archive: &Archive, take: TakeMember) -> Result<()> {
    let mut start = [0; 4];
    file.read_exact_at(&mut start, 0).map_err(|error| archive.unreadable(error))?;
    if is_last_of_split(file) {
        return Err(split(archive));
    }
    let (entries, has_uncounted) = directory(file).map_err(|error| match error {
        ZipError::Io(error) => archive.unreadable(error),
        ZipError::UnsupportedArchive(_) => split(archive),
        _ if start == FIRST_OF_SPLIT => split(archive),
        _ => archive.unreadable(ErrorKind::UnexpectedEof.into()),
    })?;
    // A cut archive may end with a zip that it holds, whose directory is then found instead.
    if start == LOCAL_HEADER && entries.iter().all(|entry| entry.header_start() != 0) {
        archive.probably_incomplete("its directory does not list its first member")?;
    }
    if entries.iter().any(|entry| entry.encrypted()) {
        let remedy = "Extract it with its password, and pack the folder.";
        return Err(archive.unsupported("an encrypted zip", remedy));
    }
    if has_uncounted {
        return libarchive::read(file, "a zip with more members than it counts", archive, take);
    }
    if let Some(method) = entries.iter().find_map(|entry| foreign_method(entry.compression())) {
        return libarchive::read(file, &format!("a zip compressed with {method}"), archive, take);
    }
    let mut input = BufReader::new(file);
    for entry in entries {
        let member = entry.with_reader(&mut input, ZipReadOptions::new());
        read_member(member.map_err(|error| archive.unreadable(error.into()))?, archive, take)?;
    }
    Ok(())
}

/// Lists every entry, also one whose name is repeated. Also says whether more follow than the
/// archive counts, as when a writer without Zip64 went past 65,535.
fn directory(file: &File) -> ZipResult<(Vec<ZipFileEntry<'static>>, bool)> {
    let mut archive = ZipIterable::try_new(BufReader::new(file), Config::default())?;
    let listing = archive.files()?;
    let entries = listing.collect::<ZipResult<_>>()?;
    let mut next = [0; 4];
    Ok((entries, listing.reader_mut().read_exact(&mut next).is_ok() && next == CENTRAL_HEADER))
}

fn split(archive: &Archive) -> Error {
    archive
        .unsupported("part of a split zip", "Join the parts with `zip -s 0 LAST.zip -O ALL.zip`.")
}

/// The name of a method that is not built in.
fn foreign_method(method: CompressionMethod) -> Option<String> {
    match method {
        CompressionMethod::LZMA => Some("LZMA".into()),
        CompressionMethod::XZ => Some("xz".into()),
        CompressionMethod::PPMD => Some("PPMd".into()),
        #[allow(deprecated, reason = "nothing else gives the number")]
        CompressionMethod::Unsupported(number) => Some(format!("method {number}")),
        _ => None,
    }
}

fn read_member(mut entry: ZipFile<impl Read>, archive: &Archive, take: TakeMember) -> Result<()> {
    let exact = entry.extra_data_fields().find_map(|field| match field {
        ExtraField::ExtendedTimestamp(times) => times.mod_time().map(i64::from),
        _ => None,
    });
    let mtime_ns = exact.or(entry.last_modified().and_then(as_utc)).unwrap_or(0) * NS_PER_S;
    let mut path = entry.name_raw().to_vec();
    // Only on Unix can a backslash be part of a name.
    let is_from_windows =
        matches!(entry.system(), System::Dos | System::WindowsNTFS | System::VFAT);
    if is_from_windows {
        separate_with_slashes(&mut path);
    }
    let is_folder = path.ends_with(b"/");
    let usual = if is_folder { 0o755 } else { 0o644 };
    let permissions = Some(entry.external_attributes() >> 16).filter(|mode| mode & 0o777 != 0);
    // Python's zipfile gives a folder the mode of a file, with which nobody could enter it.
    let permissions = permissions.map(|it| if is_folder { it | (it & 0o444) >> 2 } else { it });
    let content = if is_folder {
        Content::Folder
    } else if entry.is_symlink() {
        let mut target = Vec::new();
        let read = (&mut entry).take(MAX_PATH_BYTES as u64 + 1).read_to_end(&mut target);
        read.map(|_| Content::Symlink(target)).map_err(|error| archive.unreadable(error))?
    } else {
        Content::File { size: entry.size(), bytes: &mut entry }
    };
    take(ArchiveMember { path, permissions: permissions.unwrap_or(usual), mtime_ns, content })
}

/// As unzip does, leaves a name that has slashes already, since a character of Shift JIS may end
/// in the byte of a backslash.
fn separate_with_slashes(path: &mut [u8]) {
    if !path.contains(&b'/') {
        path.iter_mut().filter(|byte| **byte == b'\\').for_each(|byte| *byte = b'/');
    }
}

/// A plain zip time names no zone, and the pack must not depend on the packer's.
fn as_utc(time: DateTime) -> Option<i64> {
    Some(time::PrimitiveDateTime::try_from(time).ok()?.assume_utc().unix_timestamp())
}
