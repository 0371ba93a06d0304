//! Tells an archive's format from its first bytes, and hands it to the reader for that format.

use std::fs::File;
use std::io::{BufRead, Read, Write};

use super::decompress::{Decompressor, is_compressed};
use super::input::Lookahead;
use super::{Archive, TakeMember, cpio, libarchive, tar, zip};
use crate::error::{Context, Result, fail};

/// Parallel file systems favour large reads.
const FILE_BUFFER_BYTES: usize = 1 << 20;
const STREAM_BUFFER_BYTES: usize = 128 << 10;
const ISO_MAGIC_AT: usize = 32769;
const MAX_COMPRESSION_LAYERS: u32 = 4;

/// A form's name, and the offset and the bytes of its magic number.
type Signature = (&'static str, usize, &'static [u8]);

/// The formats that are left to bsdtar.
const RARE_FORMATS: &[Signature] = &[
    ("a 7-Zip archive", 0, b"7z\xbc\xaf\x27\x1c"),
    ("a RAR archive", 0, b"Rar!\x1a\x07"),
    ("an ISO image", ISO_MAGIC_AT, b"CD001"),
    ("a cpio archive", 0, b"070707"),
    ("a cpio archive", 0, b"\xc7\x71"),
    ("a cpio archive", 0, b"\x71\xc7"),
    ("an ar archive", 0, b"!<arch>\n"),
    ("a xar archive", 0, b"xar!"),
    ("a cabinet archive", 0, b"MSCF\0"),
    ("an LHA archive", 2, b"-lh"),
    ("a WARC archive", 0, b"WARC/"),
];

/// The layers around an archive that are left to bsdcat.
const RARE_COMPRESSIONS: &[Signature] = &[
    ("an RPM package", 0, b"\xed\xab\xee\xdb"),
    ("compressed with compress (.Z)", 0, b"\x1f\x9d"),
    ("compressed with lzip", 0, b"LZIP"),
    ("compressed with lzop", 0, b"\x89LZO"),
    ("compressed with lrzip", 0, b"LRZI"),
    ("compressed in LZ4's legacy format", 0, b"\x02\x21\x4c\x18"),
    ("uuencoded", 0, b"begin 6"),
    ("encoded in base64", 0, b"begin-base64 "),
];

/// How the program in front of a self-extracting zip starts.
const PROGRAM_MAGICS: [&[u8]; 3] = [b"MZ", b"\x7fELF", b"#!"];

/// Passes each member to `take`. `file` is what `source` reads, if that is a regular file.
pub fn read(
    source: &mut dyn Read,
    file: Option<&File>,
    archive: &Archive,
    take: TakeMember,
) -> Result<()> {
    read_layer(source, file, archive, take, 0)
}

fn read_layer(
    source: &mut dyn Read,
    file: Option<&File>,
    archive: &Archive,
    take: TakeMember,
    layer: u32,
) -> Result<()> {
    let capacity = if file.is_some() { FILE_BUFFER_BYTES } else { STREAM_BUFFER_BYTES };
    let mut input = Lookahead::new(source, capacity);
    let start = input.peek(ISO_MAGIC_AT + 5).map_err(|error| archive.unreadable(error))?;
    let has = |at: usize, magic: &[u8]| start.get(at..).is_some_and(|rest| rest.starts_with(magic));
    if tar::is_header(start) {
        return tar::read(&mut input, file, archive, take);
    }
    if is_compressed(start) && layer < MAX_COMPRESSION_LAYERS {
        let mut decompressor = Decompressor::new(input);
        read_layer(&mut decompressor, None, archive, take, layer + 1)?;
        if decompressor.found_trailing_data {
            archive.possibly_incomplete("other data follows the compressed stream");
        }
        return Ok(());
    }
    if has(0, b"PK") {
        return zip::read(&seekable(input, file, archive)?, archive, take);
    }
    if cpio::is_newc(start) {
        cpio::read(&mut input, archive, take)?;
        archive.check_for_hole(file, None);
        return Ok(());
    }
    let find = |signatures: &[Signature]| {
        signatures.iter().find(|&&(_, at, magic)| has(at, magic)).map(|&(form, ..)| form)
    };
    if let Some(form) = find(RARE_FORMATS) {
        libarchive::read(&seekable(input, file, archive)?, form, archive, take)?;
        archive.check_for_hole(file, None);
        return Ok(());
    }
    if let Some(form) = find(RARE_COMPRESSIONS).filter(|_| layer < MAX_COMPRESSION_LAYERS) {
        return libarchive::decompress(&seekable(input, file, archive)?, form, archive, |inner| {
            read_layer(inner, None, archive, take, layer + 1)
        });
    }
    if has(0, b"hsqs") {
        let remedy = "Extract it with unsquashfs, and pack the folder.";
        return Err(archive.unsupported("a SquashFS image", remedy));
    }
    if has(0, &[0; tar::BLOCK_BYTES]) {
        return tar::read(&mut input, file, archive, take);
    }
    if start.is_empty() {
        fail!("{} is empty. Check where it comes from.", archive.name);
    }
    // A zip is found from its end, so it may follow a program that extracts it.
    if file.is_some() || PROGRAM_MAGICS.iter().any(|magic| has(0, magic)) {
        let file = seekable(input, file, archive)?;
        if zip::has_directory(&file) {
            return zip::read(&file, archive, take);
        }
    }
    fail!(
        "{} is not a whole tar or zip archive, nor of another supported form. Give a folder or an \
         archive; join one that comes in parts with: cat PARTS | stoker pack - -o PACK",
        archive.name
    )
}

/// The archive as a file, which is a temporary copy unless it was one already.
fn seekable(mut input: Lookahead, file: Option<&File>, archive: &Archive) -> Result<File> {
    if let Some(file) = file {
        return file.try_clone().cannot("read", &archive.name);
    }
    let scratch = archive.options.scratch;
    let mut copy = tempfile::tempfile_in(scratch).cannot("write in", scratch)?;
    while let bytes @ [_, ..] = input.fill_buf().map_err(|error| archive.unreadable(error))? {
        copy.write_all(bytes).cannot("write in", scratch)?;
        let length = bytes.len();
        input.consume(length);
    }
    Ok(copy)
}
