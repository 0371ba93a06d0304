//! Keeps open files right when a process forks or runs another program.

use std::cell::{Cell, RefCell};
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::process::{Pid, getpid};

use crate::descriptors::table::{self, Table};

thread_local! {
    static VFORKED_FROM: Cell<Option<Pid>> = const { Cell::new(None) };
    static HELD: RefCell<Option<MutexGuard<'static, Table>>> = const { RefCell::new(None) };
}

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Differs between a process and its ancestors.
pub fn forks() -> u32 {
    FORKS.load(Relaxed)
}

/// A child of vfork has its own descriptors and working directory, but its parent's memory, so
/// it must record nothing.
#[inline]
pub fn in_vfork_child() -> bool {
    let Some(parent) = VFORKED_FROM.get() else { return false };
    let is_child = getpid() != parent;
    if !is_child {
        VFORKED_FROM.set(None);
    }
    is_child
}

pub fn before_vfork() {
    if !in_vfork_child() {
        table::lock().prepare_for_child();
        VFORKED_FROM.set(Some(getpid()));
    }
}

/// The table stays locked across the fork, so that the child never sees it half changed.
pub extern "C" fn before_fork() {
    VFORKED_FROM.set(None);
    let mut table = table::lock();
    table.prepare_for_child();
    let _ = HELD.try_with(|held| held.replace(Some(table)));
}

pub extern "C" fn after_fork() {
    let _ = HELD.try_with(RefCell::take);
}

pub extern "C" fn after_fork_in_child() {
    FORKS.fetch_add(1, Relaxed);
    after_fork();
}
