//! A node's running count of the files opened under a folder, kept apart from any recording.
//! src/stoker/analysis/recorder/samples.py turns it on and reads it.

use std::ffi::c_int;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use rustix::fs::{
    Mode, OFlags, {self},
};

use crate::names::{
    Name, {self},
};
use crate::process;
use crate::region::Region;

/// The folder, as it was given and with its links followed.
static WATCHED: OnceLock<[&[u8]; 2]> = OnceLock::new();
static NODE: AtomicPtr<NodeOpens> = AtomicPtr::new(std::ptr::null_mut());

const HISTORY_EVERY_NS: u64 = 200_000_000;

/// Shared by all of a node's processes.
#[repr(C)]
struct NodeOpens {
    opens: AtomicU64,
    noted_ns: AtomicU64,
}

pub fn read_environment() {
    let names = [c"STOKER_OPENS_UNDER", c"STOKER_OPENS_UNDER_REAL"];
    if let [Some(given), Some(real)] = names.map(process::variable) {
        let _ = WATCHED.set([given, real]);
    }
}

#[inline]
pub fn is_on() -> bool {
    WATCHED.get().is_some()
}

#[inline]
pub fn note(name: &[u8], fd: c_int, flags: c_int) {
    let Some(folders) = WATCHED.get() else { return };
    if flags & libc::O_ACCMODE != libc::O_WRONLY
        && folders.iter().any(|folder| names::is_under(name, folder))
        && process::is_regular_file(fd)
        && let Some(node) = node()
    {
        let opens = node.opens.fetch_add(1, Relaxed) + 1;
        let (now_ns, noted_ns) = (process::now_ns(), node.noted_ns.load(Relaxed));
        if now_ns.abs_diff(noted_ns) >= HISTORY_EVERY_NS
            && node.noted_ns.compare_exchange(noted_ns, now_ns, Relaxed, Relaxed).is_ok()
        {
            add_to_history(now_ns, opens);
        }
    }
}

/// Takes no lock, which a fork could leave held. A race costs a second mapping of the same page.
#[inline]
fn node() -> Option<&'static NodeOpens> {
    if NODE.load(Acquire).is_null() {
        let file = open(b".opens", OFlags::RDWR)?;
        // A byte past the counts gives them a block, without undoing what others have counted.
        rustix::io::pwrite(&file, b"\n", size_of::<NodeOpens>() as u64).ok()?;
        NODE.store(
            Region::of_file(&file, size_of::<NodeOpens>(), true).ok()?.leak().cast(),
            Release,
        );
    }
    // SAFETY: the mapping is aligned, is never unmapped, and is only used atomically.
    unsafe { NODE.load(Acquire).as_ref() }
}

/// Other nodes see what is written and closed, but not what is stored in a mapping.
#[cold]
fn add_to_history(now_ns: u64, opens: u64) {
    if let Some(file) = open(b".history", OFlags::WRONLY | OFlags::APPEND) {
        let _ = rustix::io::write(file, bytemuck::bytes_of(&[now_ns, opens]));
    }
}

#[cold]
fn open(suffix: &[u8], flags: OFlags) -> Option<OwnedFd> {
    let system = rustix::system::uname();
    let mut path = Name::new();
    let folder = process::variable(c"STOKER_OPENS")?;
    for part in [folder, b"/", system.nodename().to_bytes(), suffix, b"\0"] {
        path.try_extend_from_slice(part).ok()?;
    }
    let path = std::ffi::CStr::from_bytes_with_nul(&path).ok()?;
    fs::open(path, flags | OFlags::CREATE | OFlags::CLOEXEC, Mode::from_raw_mode(0o666)).ok()
}
