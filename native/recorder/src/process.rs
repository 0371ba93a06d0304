//! This process: its clock, its place in the job, and whether the store runs in it.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;
use rustix::fs::{
    AtFlags, FileType, StatxFlags, {self},
};
use rustix::process::{Pid, getpid, getppid};
use xxhash_rust::xxh3::xxh3_64;

use crate::layout::{CountersHeader, MAGIC, VERSION, WORD_BYTES};

/// The innermost launcher comes first: torchrun or mpiexec may run under srun.
const RANK_VARIABLES: [&CStr; 5] =
    [c"RANK", c"OMPI_COMM_WORLD_RANK", c"PMI_RANK", c"PMIX_RANK", c"SLURM_PROCID"];

// libc/status.c has these. They ask the store too, and give 0 on failure.
unsafe extern "C" {
    safe fn recorder_mode_of(fd: c_int) -> u32;
    pub safe fn recorder_size_of(fd: c_int) -> u64;
}

static START_NS: AtomicU64 = AtomicU64::new(0);
static STORE_SERVES: OnceLock<extern "C" fn(c_int) -> bool> = OnceLock::new();

#[inline]
pub fn now_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn id() -> u32 {
    getpid().as_raw_pid() as u32
}

pub fn note_start() {
    START_NS.store(now_ns(), Relaxed);
}

pub fn use_store(serves: extern "C" fn(c_int) -> bool) {
    let _ = STORE_SERVES.set(serves);
}

#[inline]
pub fn is_served(fd: c_int) -> bool {
    STORE_SERVES.get().is_some_and(|serves| serves(fd))
}

/// Asks no file server: on Lustre, a plain fstat would fetch the size.
pub fn is_regular_file(fd: c_int) -> bool {
    if !is_served(fd) {
        // SAFETY: the program has just used this descriptor.
        let fd = unsafe { std::os::fd::BorrowedFd::borrow_raw(fd) };
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        if let Ok(found) = fs::statx(fd, c"", flags, StatxFlags::TYPE) {
            return FileType::from_raw_mode(found.stx_mode.into()).is_file();
        }
    }
    FileType::from_raw_mode(recorder_mode_of(fd)).is_file()
}

pub fn major_faults() -> u64 {
    // SAFETY: all zeros is a valid rusage, which the call then fills.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_majflt as u64
    }
}

/// The number of CPUs that this process may use, and a hash of which.
fn cpus() -> (u32, u32) {
    let mut mask = [0u64; 128];
    // SAFETY: the mask is as long as the call is told.
    unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) };
    let allowed: u32 = mask.iter().map(|word| word.count_ones()).sum();
    // A site may hand out CPUs without binding tasks to them.
    let given = number(c"SLURM_CPUS_ON_NODE").map_or(allowed, |count| count as u32);
    (allowed.min(given), xxh3_64(bytemuck::bytes_of(&mask)) as u32)
}

pub fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: getenv returns null or a C string, and glibc never frees one.
    let value = unsafe { libc::getenv(name.as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) };
    value.map(CStr::to_bytes).filter(|value| !value.is_empty())
}

fn number(name: &CStr) -> Option<u64> {
    std::str::from_utf8(variable(name)?).ok()?.parse().ok()
}

pub fn describe() -> CountersHeader {
    let mut header = CountersHeader {
        magic: MAGIC,
        version: VERSION,
        end: (size_of::<CountersHeader>() / WORD_BYTES) as u32,
        rank: RANK_VARIABLES.into_iter().find_map(number).unwrap_or(0) as u32,
        pid: id(),
        parent_pid: Pid::as_raw(getppid()) as u32,
        start_ns: START_NS.load(Relaxed),
        job_id: number(c"SLURM_JOB_ID").unwrap_or(0),
        ..CountersHeader::zeroed()
    };
    (header.cores, header.cpu_set) = cpus();
    header.window_starts = [header.end; 2];
    let system = rustix::system::uname();
    let host = system.nodename().to_bytes();
    header.host[..host.len()].copy_from_slice(host);
    header
}
