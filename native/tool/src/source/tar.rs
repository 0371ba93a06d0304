//! The members of a tar archive, plain or compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use tar::EntryType;

use super::archive::{Content, Member, TakeMember, unreadable};
use crate::error::Result;

const NS_PER_S: i64 = 1_000_000_000;

pub fn read(file: &File, path: &Path, take: TakeMember) -> Result<bool> {
    let failed = |error| unreadable(path, error);
    let mut archive = tar::Archive::new(decompressed(file).map_err(failed)?);
    // Archives joined with `cat` have an end marker in the middle.
    archive.set_ignore_zeros(true);
    for entry in archive.entries().map_err(failed)? {
        let mut entry = entry.map_err(failed)?;
        if entry.header().entry_type() == EntryType::XGlobalHeader {
            continue;
        }
        let (mtime_ns, permissions) = (mtime_ns(&mut entry), entry.header().mode());
        let (name, size) = (entry.path_bytes().into_owned(), entry.size());
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let content = match entry.header().entry_type() {
            EntryType::Symlink => Content::Symlink(target),
            EntryType::Link => Content::HardLink(target),
            kind if kind.is_dir() || name.ends_with(b"/") => Content::Folder,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                Content::File { size, bytes: &mut entry }
            }
            _ => Content::Special,
        };
        let (mtime_ns, permissions) = (mtime_ns.map_err(failed)?, permissions.map_err(failed)?);
        if !take(Member { path: name, permissions, mtime_ns, content })? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn decompressed(file: &File) -> io::Result<Box<dyn Read + '_>> {
    let mut input = BufReader::with_capacity(1 << 20, file);
    let decoder: Box<dyn Read> = match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        [b'B', b'Z', b'h', _, 0x31, 0x41, ..] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(input))
        }
        [0xfd, b'7', b'z', ..] => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(input)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(input)?),
        _ => return Ok(Box::new(input)),
    };
    Ok(Box::new(BufReader::with_capacity(1 << 16, decoder)))
}

/// A pax record has the fraction of a second that the header lacks.
fn mtime_ns(entry: &mut tar::Entry<impl Read>) -> io::Result<i64> {
    let mut time = (entry.header().mtime()? as i64).saturating_mul(NS_PER_S);
    for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
        if record.key_bytes().starts_with(b"GNU.sparse.") {
            return Err(io::Error::other("it has sparse files in pax format; use --format=gnu"));
        }
        if let (Ok("mtime"), Ok(text)) = (record.key(), record.value()) {
            let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
            time = format!("{seconds}{fraction:0<9.9}").parse().unwrap_or(time);
        }
    }
    Ok(time)
}
