//! Makes a library with no code, which tells the loader where another's dependencies are.
//!
//! A running process cannot add to its search path. But the loader looks for a stub's dependencies
//! in the stub's own RPATH, and then knows them by name when the real library asks for them.
//!
//! A stub can also have the loader call this library between mapping the others and relocating them.

use bytemuck::{Zeroable, bytes_of, cast_slice};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{MemfdFlags, memfd_create};

use super::elf::*;
use crate::{Errno, Result};

/// A name and its kind, a value and a size.
type SymbolRow = [u64; 3];
/// An address, a symbol and a type, and an addend.
type RelocationRow = [u64; 3];

/// One empty bucket, and a chain for each of the two symbols.
const HASH_TABLE: [u32; 6] = [1, 2, 0, 0, 0, 0];
/// An indirect function in libc/libraries.c, whose resolver runs when a file refers to it.
const HOOK: &[u8] = b"stoker_before_relocation";
/// A weak one, since `dlmopen` has namespaces without this library.
const WEAK_FUNCTION: u64 = 0x22 << 32;
/// R_X86_64_64 or R_AARCH64_ABS64.
const ABSOLUTE_ADDRESS: u64 = if cfg!(target_arch = "x86_64") { 1 } else { 257 };

/// A file in memory that needs these libraries, in order.
pub fn make(needed: &[Vec<u8>], rpath: &[u8]) -> Result<OwnedFd> {
    in_memory(&image(needed, rpath, false))
}

/// Stubs of which each needs the one before it, while the first calls the hook. The loader relocates
/// the deepest dependency first, so the chain must be longer than that of the libraries.
pub fn make_hook(length: usize) -> Result<Vec<OwnedFd>> {
    let mut chain = vec![in_memory(&image(&[], b"", true))?];
    for last in 0..length {
        chain.push(make(&[path_of(&chain[last])], b"")?);
    }
    Ok(chain)
}

/// The loader knows files by their paths, and no program spells one of its own like this.
pub fn path_of(stub: &OwnedFd) -> Vec<u8> {
    format!("/proc/self/fd/./{}", stub.as_raw_fd()).into_bytes()
}

fn in_memory(bytes: &[u8]) -> Result<OwnedFd> {
    let file = memfd_create(c"stoker", MemfdFlags::CLOEXEC)?;
    if rustix::io::write(&file, bytes)? == bytes.len() { Ok(file) } else { Err(Errno::NOMEM) }
}

fn image(needed: &[Vec<u8>], rpath: &[u8], calls_hook: bool) -> Vec<u8> {
    let (mut texts, mut dynamic) = ([b"\0", HOOK, b"\0"].concat(), Vec::new());
    let rpath = Some((DT_RPATH, rpath)).filter(|_| !rpath.is_empty());
    for (tag, text) in needed.iter().map(|name| (DT_NEEDED, &name[..])).chain(rpath) {
        dynamic.push([tag, texts.len() as u64]);
        texts.extend(text.iter().chain(b"\0"));
    }
    let hash_at = size_of::<ElfHeader>() + 3 * size_of::<ProgramHeader>();
    let symbols_at = hash_at + size_of_val(&HASH_TABLE);
    let symbols: [SymbolRow; 2] = [[0; 3], [WEAK_FUNCTION | 1, 0, 0]];
    let relocation_at = symbols_at + size_of_val(&symbols);
    // It overwrites the value of the null symbol, which nothing reads.
    let relocation: RelocationRow = [symbols_at as u64 + 8, 1 << 32 | ABSOLUTE_ADDRESS, 0];
    let texts_at = relocation_at + size_of_val(&relocation);
    let tables = [
        (DT_HASH, hash_at),
        (DT_SYMTAB, symbols_at),
        (DT_SYMENT, size_of::<SymbolRow>()),
        (DT_RELA, relocation_at),
        (DT_RELASZ, if calls_hook { size_of_val(&relocation) } else { 0 }),
        (DT_RELAENT, size_of_val(&relocation)),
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
    let tables: [&[u8]; 4] =
        [cast_slice(&HASH_TABLE), cast_slice(&symbols), cast_slice(&relocation), &texts];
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
        let whole = image(&[b"liba.so".to_vec()], b"$ORIGIN", true);
        for (at, byte) in (0..whole.len()).flat_map(|at| [(at, 0), (at, 0x80), (at, 0xff)]) {
            let (file, mut bytes) =
                (memfd_create(c"test", MemfdFlags::CLOEXEC).unwrap(), whole.clone());
            bytes[at] = byte;
            rustix::io::write(&file, &bytes).unwrap();
            assert!(read(&file).is_none_or(|found| found.needed.len() <= 8));
        }
    }
}
