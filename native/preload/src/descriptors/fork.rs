//! The fork handlers, which keep open files right in parent and child.

use rustix::fs::{
    OFlags, {self},
};

use super::{follower, handover, table};
use crate::sys::{borrow, process, tags};

pub extern "C" fn before_fork() {
    handover::prepare_for_child();
}

pub extern "C" fn after_fork_in_child() {
    resume_in_child(true);
}

/// The kernel copies a process's descriptors before its memory, and other threads go on meanwhile.
/// So a child may have tags for descriptors that it did not get.
pub fn resume_in_child(may_start_threads: bool) {
    process::after_fork_in_child();
    for fd in (0..=tags::highest()).filter(|&fd| table::is_ours(fd)) {
        let fits = |flags: OFlags| tags::get(fd) != tags::PARKED || flags.contains(OFlags::PATH);
        if !fs::fcntl_getfl(borrow(fd)).is_ok_and(fits) {
            table::forget(fd, fd);
        }
    }
    follower::after_fork_in_child(may_start_threads);
}
