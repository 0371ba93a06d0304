//! A counters file: a header, then entries that each start with a `EntryTag`. Nothing is ever moved.
//! src/stoker/analysis/recorder/counters.py reads it. Times are nanoseconds since 1970.

use bytemuck::{Pod, Zeroable};

pub const MAGIC: [u8; 8] = *b"STOKERIO";
pub const VERSION: u32 = 2;
pub const WORD_BYTES: usize = 8;
pub const COMMAND_BYTES: usize = 1024;
/// The upper ends of Darshan's size bins. A last bin holds the rest.
const BIN_LIMITS: [u64; 9] =
    [100, 1 << 10, 10 << 10, 100 << 10, 1 << 20, 4 << 20, 10 << 20, 100 << 20, 1 << 30];
pub const BINS: usize = BIN_LIMITS.len() + 1;

pub fn bin(bytes: u64) -> usize {
    BIN_LIMITS.iter().filter(|&&limit| bytes > limit).count()
}

/// Where an entry starts, in words. Zero is none.
pub type EntryOffset = u32;

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub enum Api {
    Posix,
    Stdio,
    Listing,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub enum Direction {
    Read,
    #[allow(dead_code, reason = "C names it")]
    Write,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CountersHeader {
    pub magic: [u8; 8],
    pub version: u32,
    /// Set if the file could not grow.
    pub is_partial: u32,
    /// Where the last whole entry ends.
    pub end: EntryOffset,
    pub rank: u32,
    pub pid: u32,
    pub parent_pid: u32,
    pub start_ns: u64,
    pub job_id: u64,
    /// Where the entries of the latest two windows start.
    pub window_starts: [EntryOffset; 2],
    /// In version 1 it ran on, as zeros, over the next five fields.
    pub host: [u8; 96],
    /// Set if `command` lacks some arguments. One that fills its field is cut too.
    pub is_command_cut: u64,
    /// When the process first held a mapping of a file, and its major faults until then.
    pub first_map_ns: u64,
    pub faults_before: u64,
    /// How many CPUs it may use, and a hash of which.
    pub cores: u32,
    pub cpu_set: u32,
    /// The start of /proc/self/cmdline, as command.rs allows.
    pub command: [u8; COMMAND_BYTES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct EntryTag {
    pub kind: u16,
    pub words: u16,
    /// The `File` that a `Transfers`, `DxtSegment` or `Phase` belongs to, or the window of a `Step`.
    pub file: EntryOffset,
}

pub trait LogEntry: Pod {
    const KIND: u16;
}

/// One path's use through one `Api` in one window. The path follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct File {
    pub tag: EntryTag,
    pub id: u64,
    pub window: u32,
    pub name_bytes: u16,
    pub api: u8,
    pub is_served: u8,
    /// By `Direction`.
    pub transfers: [EntryOffset; 2],
    pub opens: u32,
    pub duplicates: u32,
    pub seeks: u32,
    pub stats: u32,
    pub maps: u32,
    pub syncs: u32,
    pub data_syncs: u32,
    pub switches: u32,
    pub first_open_ns: u64,
    pub last_open_ns: u64,
    pub first_close_ns: u64,
    pub last_close_ns: u64,
    pub meta_ns: u64,
}

/// A file's reads, or its writes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Transfers {
    pub tag: EntryTag,
    pub count: u64,
    pub bytes: u64,
    pub highest_end: u64,
    pub last_end: u64,
    pub consecutive: u64,
    pub sequential: u64,
    pub zero_length: u64,
    /// A bit for each thread. The lowest is the main thread's.
    pub threads: u64,
    pub first_ns: u64,
    pub last_ns: u64,
    /// Time in which some thread was in a call, and the sum over the threads.
    pub elapsed_ns: u64,
    pub busy_ns: u64,
    pub slowest_ns: u64,
    pub slowest_bytes: u64,
    pub sizes: [u32; BINS],
}

/// One traced read or write.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DxtSegment {
    pub tag: EntryTag,
    pub direction: u32,
    pub thread: u32,
    pub offset: u64,
    pub bytes: u64,
    pub start_ns: u64,
    pub end_ns: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    pub tag: EntryTag,
    pub end_ns: u64,
    pub samples: u64,
    pub wait_ns: u64,
}

/// Something that the process did for a while. src/stoker/runtime/profile/phases.py lists the
/// kinds, and what the numbers mean in each.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Phase {
    pub tag: EntryTag,
    pub kind: u32,
    pub number: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    pub count: u64,
    pub detail: u64,
}

pub const WRITING: u32 = 4;
pub const MAPPING: u32 = 5;

impl LogEntry for File {
    const KIND: u16 = 1;
}
impl LogEntry for Transfers {
    const KIND: u16 = 2;
}
impl LogEntry for DxtSegment {
    const KIND: u16 = 3;
}
impl LogEntry for Step {
    const KIND: u16 = 4;
}
impl LogEntry for Phase {
    const KIND: u16 = 5;
}

pub fn entry<T: Pod>(bytes: &[u8], at: EntryOffset) -> &T {
    bytemuck::from_bytes(&bytes[at as usize * WORD_BYTES..][..size_of::<T>()])
}

pub fn name(bytes: &[u8], file: EntryOffset) -> &[u8] {
    let length = entry::<File>(bytes, file).name_bytes.into();
    &bytes[file as usize * WORD_BYTES + size_of::<File>()..][..length]
}
