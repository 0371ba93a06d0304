//! Reads what an ELF file asks of the dynamic loader.

use bytemuck::{Pod, Zeroable};
use rustix::fd::OwnedFd;
use rustix::fs::{
    Mode, OFlags, {self},
};

use crate::sys::files::{read_exact_at, zeroed};

pub const MAGIC: &[u8] = b"\x7fELF";
/// 64 bits, little-endian, version 1.
pub const IDENTITY: [u8; 7] = *b"\x7fELF\x02\x01\x01";
pub const MACHINE: u16 =
    if cfg!(target_arch = "x86_64") { libc::EM_X86_64 } else { libc::EM_AARCH64 };

pub const DT_NULL: u64 = 0;
pub const DT_NEEDED: u64 = 1;
pub const DT_HASH: u64 = 4;
pub const DT_STRTAB: u64 = 5;
pub const DT_SYMTAB: u64 = 6;
pub const DT_RELA: u64 = 7;
pub const DT_RELASZ: u64 = 8;
pub const DT_RELAENT: u64 = 9;
pub const DT_STRSZ: u64 = 10;
pub const DT_SYMENT: u64 = 11;
pub const DT_RPATH: u64 = 15;
const DT_TEXTREL: u64 = 22;
pub const DT_RUNPATH: u64 = 29;
const DT_FLAGS: u64 = 30;
const DF_TEXTREL: u64 = 4;

/// Bounds what a damaged file can make the library read.
const MOST_BYTES: usize = 1 << 20;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ElfHeader {
    pub identity: [u8; 7],
    pub padding: [u8; 9],
    pub kind: u16,
    pub machine: u16,
    pub version: u32,
    pub entry: u64,
    pub segments_at: u64,
    pub sections_at: u64,
    pub flags: u32,
    pub header_bytes: u16,
    pub segment_bytes: u16,
    pub segment_count: u16,
    pub sections: [u16; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ProgramHeader {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub physical_address: u64,
    pub file_bytes: u64,
    pub memory_bytes: u64,
    pub alignment: u64,
}

/// The dynamic section. A static program's is empty.
#[derive(Default)]
pub struct Dynamic {
    pub needed: Vec<Vec<u8>>,
    /// Never set together with `runpath`, which overrides it.
    pub rpath: Option<Vec<u8>>,
    pub runpath: Option<Vec<u8>>,
}

/// Opens a real file, without waiting if it is a pipe.
pub fn open(path: &[u8]) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    fs::open(path, flags, Mode::empty()).ok()
}

/// `None` unless the file is for this machine.
pub fn segments(file: &OwnedFd) -> Option<Vec<ProgramHeader>> {
    let header = records::<ElfHeader>(file, 0, 1)?[0];
    ((header.identity, header.machine) == (IDENTITY, MACHINE)).then_some(())?;
    records(file, header.segments_at, header.segment_count.into())
}

/// Whether the loader writes to the read-only segments of the file with these `dynamic` entries.
pub fn has_text_relocations(dynamic: &[[u64; 2]]) -> bool {
    dynamic
        .iter()
        .any(|&[tag, value]| tag == DT_TEXTREL || tag == DT_FLAGS && value & DF_TEXTREL != 0)
}

/// `None` unless the file is for this machine.
pub fn read(file: &OwnedFd) -> Option<Dynamic> {
    let segments = segments(file)?;
    let Some(section) = segments.iter().find(|segment| segment.kind == libc::PT_DYNAMIC) else {
        return Some(Dynamic::default());
    };
    let count = section.file_bytes as usize / size_of::<[u64; 2]>();
    let entries = records::<[u64; 2]>(file, section.offset, count)?;
    let entries = entries.iter().take_while(|&&[tag, _]| tag != DT_NULL);
    let values = |wanted| entries.clone().filter(move |it| it[0] == wanted).map(|it| it[1]);
    let table = values(DT_STRTAB).next()?;
    let table_at = segments.iter().filter(|it| it.kind == libc::PT_LOAD).find_map(|segment| {
        let within = table.checked_sub(segment.address).filter(|&at| at < segment.file_bytes)?;
        segment.offset.checked_add(within)
    })?;
    let texts = |tag| values(tag).filter_map(|at| text(file, table_at.checked_add(at)?));
    let runpath = texts(DT_RUNPATH).next();
    let rpath = texts(DT_RPATH).next().filter(|_| runpath.is_none());
    Some(Dynamic { needed: texts(DT_NEEDED).collect(), rpath, runpath })
}

/// Whether the program whose file begins with `start` names no loader.
pub fn is_static(start: &[u8]) -> bool {
    let header = start.get(..size_of::<ElfHeader>()).map(bytemuck::pod_read_unaligned::<ElfHeader>);
    header.filter(|it| it.identity == IDENTITY).is_some_and(|header| {
        let table = start.get(header.segments_at as usize..).unwrap_or_default();
        let segments =
            table.chunks_exact(size_of::<ProgramHeader>()).take(header.segment_count.into());
        segments
            .map(bytemuck::pod_read_unaligned::<ProgramHeader>)
            .all(|it| it.kind != libc::PT_INTERP)
    })
}

fn records<T: Pod>(file: &OwnedFd, offset: u64, count: usize) -> Option<Vec<T>> {
    let mut records = zeroed(Some(count).filter(|&n| n <= MOST_BYTES / size_of::<T>())?).ok()?;
    read_exact_at(file, bytemuck::cast_slice_mut(&mut records), offset).ok().map(|()| records)
}

fn text(file: &OwnedFd, offset: u64) -> Option<Vec<u8>> {
    let (mut text, mut piece) = (Vec::new(), [0; 256]);
    while text.len() < MOST_BYTES {
        let got = rustix::io::pread(file, &mut piece, offset.checked_add(text.len() as u64)?);
        let piece = &piece[..got.ok().filter(|&got| got > 0)?];
        let end = memchr::memchr(0, piece);
        text.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
        if end.is_some() {
            return Some(text);
        }
    }
    None
}
