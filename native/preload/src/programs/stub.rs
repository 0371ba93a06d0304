//! Makes a library with no code, which tells the loader where another's dependencies are.
//!
//! A running process cannot add to its search path. But the loader looks for a stub's dependencies
//! in the stub's own RPATH, and then knows them by name when the real library asks for them.

use bytemuck::{Zeroable, bytes_of, cast_slice};
use rustix::fd::OwnedFd;
use rustix::fs::{MemfdFlags, memfd_create};

use super::elf::*;
use crate::{Errno, Result};

const SYMBOL_BYTES: usize = 24;
/// One empty bucket, and one chain for the null symbol.
const HASH_TABLE: [u32; 4] = [1, 1, 0, 0];

/// A file in memory that needs these libraries, in order.
pub fn make(needed: &[Vec<u8>], rpath: &[u8]) -> Result<OwnedFd> {
    let (file, bytes) = (memfd_create(c"stoker", MemfdFlags::CLOEXEC)?, image(needed, rpath));
    if rustix::io::write(&file, &bytes)? == bytes.len() { Ok(file) } else { Err(Errno::NOMEM) }
}

fn image(needed: &[Vec<u8>], rpath: &[u8]) -> Vec<u8> {
    let (mut texts, mut dynamic) = (vec![0], Vec::new());
    for (tag, text) in needed.iter().map(|name| (DT_NEEDED, &name[..])).chain([(DT_RPATH, rpath)]) {
        dynamic.push([tag, texts.len() as u64]);
        texts.extend(text.iter().chain(b"\0"));
    }
    let hash_at = size_of::<ElfHeader>() + 3 * size_of::<ProgramHeader>();
    let symbols_at = hash_at + size_of_val(&HASH_TABLE);
    let texts_at = symbols_at + SYMBOL_BYTES;
    let tables = [
        (DT_HASH, hash_at),
        (DT_SYMTAB, symbols_at),
        (DT_SYMENT, SYMBOL_BYTES),
        (DT_STRTAB, texts_at),
        (DT_STRSZ, texts.len()),
        (DT_NULL, 0),
    ];
    dynamic.extend(tables.map(|(tag, value)| [tag, value as u64]));
    texts.resize(texts.len().next_multiple_of(size_of::<u64>()), 0);
    let (dynamic_at, dynamic_bytes) = (texts_at + texts.len(), size_of_val(&dynamic[..]));
    let segments = [
        segment(libc::PT_LOAD, 0, dynamic_at + dynamic_bytes, rustix::param::page_size()),
        segment(libc::PT_DYNAMIC, dynamic_at, dynamic_bytes, size_of::<u64>()),
        // Without this, the loader would make the stack executable.
        segment(libc::PT_GNU_STACK, 0, 0, 0),
    ];
    let header = ElfHeader {
        identity: IDENTITY,
        kind: libc::ET_DYN,
        machine: MACHINE,
        version: 1,
        segments_at: size_of::<ElfHeader>() as u64,
        header_bytes: size_of::<ElfHeader>() as u16,
        segment_bytes: size_of::<ProgramHeader>() as u16,
        segment_count: segments.len() as u16,
        ..ElfHeader::zeroed()
    };
    let tables: [&[u8]; 3] = [cast_slice(&HASH_TABLE), &[0; SYMBOL_BYTES], &texts];
    [bytes_of(&header), cast_slice(&segments), &tables.concat(), cast_slice(&dynamic)].concat()
}

fn segment(kind: u32, offset: usize, bytes: usize, alignment: usize) -> ProgramHeader {
    let (offset, bytes) = (offset as u64, bytes as u64);
    ProgramHeader {
        kind,
        flags: libc::PF_R | libc::PF_W,
        offset,
        address: offset,
        physical_address: offset,
        file_bytes: bytes,
        memory_bytes: bytes,
        alignment: alignment as u64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stub_reads_back_as_it_was_made() {
        let (needed, rpath) = (vec![b"/a/b.so".to_vec(), vec![b'n'; 255]], vec![b'r'; 1000]);
        let found = read(&make(&needed, &rpath).unwrap()).unwrap();
        assert_eq!((found.needed, found.rpath, found.runpath), (needed, Some(rpath), None));
    }

    #[test]
    fn no_damage_to_a_file_makes_the_reader_panic() {
        let whole = image(&[b"liba.so".to_vec()], b"$ORIGIN");
        for (at, byte) in (0..whole.len()).flat_map(|at| [(at, 0), (at, 0x80), (at, 0xff)]) {
            let (file, mut bytes) =
                (memfd_create(c"test", MemfdFlags::CLOEXEC).unwrap(), whole.clone());
            bytes[at] = byte;
            rustix::io::write(&file, &bytes).unwrap();
            assert!(read(&file).is_none_or(|found| found.needed.len() <= 8));
        }
    }
}
