//! Tells a child of vfork from its parent. `submission` and the C files in libc/ hold the rest of
//! what the preload library and the recorder share. Each of the two links a copy of its own.

pub mod submission;

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Pid, getpid};

thread_local!(static VFORK_PARENT: Cell<Option<Pid>> = const { Cell::new(None) });

/// How many threads have a `VFORK_PARENT`. While none has, no call pays for thread-local storage.
static VFORKING_THREADS: AtomicU32 = AtomicU32::new(0);

/// Whether the caller must record nothing: a child of vfork has its own descriptors and working
/// directory, but its parent's memory.
#[inline]
pub fn in_vfork_child() -> bool {
    VFORKING_THREADS.load(Relaxed) != 0 && compare_pids()
}

#[cold]
fn compare_pids() -> bool {
    let Some(parent) = VFORK_PARENT.get() else { return false };
    let is_child = getpid() != parent;
    if !is_child && VFORK_PARENT.take().is_some() {
        // A signal handler may have got here first, so the count must not wrap.
        let _ = VFORKING_THREADS.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }
    is_child
}

/// Notes that the calling thread is about to vfork. Its next call as the parent clears the note.
pub fn before_vfork() {
    if !in_vfork_child() {
        VFORKING_THREADS.fetch_add(1, Relaxed);
        VFORK_PARENT.set(Some(getpid()));
    }
}

/// Keeps a child of fork from being taken for a child of vfork.
pub fn after_fork_in_child() {
    if VFORKING_THREADS.swap(0, Relaxed) != 0 {
        VFORK_PARENT.set(None);
    }
}
