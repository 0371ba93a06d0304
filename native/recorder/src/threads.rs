//! What each thread knows of itself.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::getpid;
use stoker_interpose::in_vfork_child;

#[derive(Clone, Copy)]
pub struct Thread {
    pub id: u32,
    pub bit: u64,
}

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static CURRENT: Cell<Option<Thread>> = const { Cell::new(None) };
}

static STARTED: AtomicU32 = AtomicU32::new(0);

/// Runs `work` unless the call comes from the recorder itself, from a signal handler that
/// interrupted it, or from a child of vfork, which has its parent's memory.
#[inline]
pub fn outermost<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    if in_vfork_child() || IS_INSIDE.replace(true) {
        return None;
    }
    let result = work();
    IS_INSIDE.set(false);
    result
}

pub fn after_fork() {
    stoker_interpose::after_fork_in_child();
    CURRENT.set(None);
}

#[inline]
pub fn current() -> Thread {
    CURRENT.get().unwrap_or_else(|| {
        let id = rustix::thread::gettid();
        let number = if id == getpid() { 0 } else { 1 + STARTED.fetch_add(1, Relaxed) % 63 };
        let thread = Thread { id: id.as_raw_pid() as u32, bit: 1 << number };
        CURRENT.set(Some(thread));
        thread
    })
}
