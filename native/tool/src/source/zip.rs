//! The members of a zip archive.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use stoker_format::layout::MAX_PATH_BYTES;
use zip::{DateTime, ExtraField, ZipArchive};

use super::archive::{Content, Member, TakeMember, unreadable};
use crate::error::Result;

/// How an archive with members starts, and an empty one.
pub const MAGIC: [&[u8; 4]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];

pub fn read(file: &File, path: &Path, take: TakeMember) -> Result<bool> {
    let failed = |error| unreadable(path, error);
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(failed)?;
    for number in 0..archive.len() {
        let mut entry = archive.by_index(number).map_err(failed)?;
        let exact = entry.extra_data_fields().find_map(|field| match field {
            ExtraField::ExtendedTimestamp(times) => times.mod_time().map(i64::from),
            _ => None,
        });
        let mtime_ns =
            exact.or(entry.last_modified().and_then(as_utc)).unwrap_or(0) * 1_000_000_000;
        let usual = if entry.is_dir() { 0o755 } else { 0o644 };
        let permissions = entry.unix_mode().filter(|mode| mode & 0o777 != 0).unwrap_or(usual);
        let name = entry.name_raw().to_vec();
        let content = if entry.is_dir() {
            Content::Folder
        } else if entry.is_symlink() {
            let mut target = Vec::new();
            let read = (&mut entry).take(MAX_PATH_BYTES as u64 + 1).read_to_end(&mut target);
            read.map(|_| Content::Symlink(target)).map_err(|error| unreadable(path, error))?
        } else {
            Content::File { size: entry.size(), bytes: &mut entry }
        };
        if !take(Member { path: name, permissions, mtime_ns, content })? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A plain zip time names no zone, and the pack must not depend on the packer's.
fn as_utc(time: DateTime) -> Option<i64> {
    Some(time::PrimitiveDateTime::try_from(time).ok()?.assume_utc().unix_timestamp())
}
