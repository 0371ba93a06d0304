//! Tells a process from its parent, after fork and vfork.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub use stoker_interpose::{before_vfork, in_vfork_child};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// A number that differs between a process and its ancestors.
pub fn forks() -> u32 {
    FORKS.load(Relaxed)
}

pub fn after_fork_in_child() {
    stoker_interpose::after_fork_in_child();
    FORKS.fetch_add(1, Relaxed);
}
