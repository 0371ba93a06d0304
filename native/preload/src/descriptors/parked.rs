//! Keeps the placeholders of closed files, so that the next open needs no system call.

use std::ptr::{from_ref, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use rustix::fd::RawFd;
use rustix::process::{Resource, getrlimit};
use stoker_protocol::tuning::MOST_PARKED_DESCRIPTORS;

use super::file_ref::{Cell, EmptyCell};
use crate::sys::{close_in_kernel, tags};

/// A stack of empty cells, each with its descriptor. A race may leave a gap, which a later `push`
/// fills: `HEIGHT` only says where to start looking.
static STACK: [AtomicPtr<Cell>; MOST_PARKED_DESCRIPTORS] =
    [const { AtomicPtr::new(null_mut()) }; _];
static HEIGHT: AtomicUsize = AtomicUsize::new(0);
static CAPACITY: AtomicUsize = AtomicUsize::new(0);

/// Parks a descriptor that is tagged `PARKED`, or closes it if enough are parked.
#[inline]
pub fn push(fd: RawFd, cell: EmptyCell) {
    let cell = cell.into_raw();
    cell.parked_fd.store(fd, Relaxed);
    let address = from_ref(cell).cast_mut();
    let fills =
        |&at: &usize| STACK[at].compare_exchange(null_mut(), address, AcqRel, Relaxed).is_ok();
    match (HEIGHT.load(Relaxed)..CAPACITY.load(Relaxed)).find(fills) {
        Some(at) => HEIGHT.store(at + 1, Relaxed),
        None => {
            // SAFETY: the stack did not take it.
            drop(unsafe { EmptyCell::from_raw(cell) });
            close(fd);
        }
    }
}

#[inline]
pub fn pop() -> Option<(RawFd, EmptyCell)> {
    (0..HEIGHT.load(Relaxed)).rev().find_map(|at| {
        HEIGHT.store(at, Relaxed);
        take(&STACK[at]).filter(|&(fd, _)| tags::get(fd) == tags::PARKED)
    })
}

#[inline]
fn take(entry: &AtomicPtr<Cell>) -> Option<(RawFd, EmptyCell)> {
    // SAFETY: `push` stored an empty cell, and the swap gives it to one taker.
    unsafe {
        let cell = entry.swap(null_mut(), AcqRel).as_ref()?;
        Some((cell.parked_fd.load(Relaxed), EmptyCell::from_raw(cell)))
    }
}

/// Drops the record of a parked descriptor that the kernel has closed or replaced.
pub fn forget(fd: RawFd) {
    for entry in &STACK {
        // SAFETY: cells are never freed.
        let parked = unsafe { entry.load(Acquire).as_ref() };
        if parked.is_some_and(|cell| cell.parked_fd.load(Relaxed) == fd)
            && let Some((other, cell)) = take(entry).filter(|&(taken, _)| taken != fd)
        {
            push(other, cell);
        }
    }
}

/// Parks at most a sixteenth of the process's descriptors, and none just after it has run out.
pub fn set_capacity(has_run_out: bool) {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
    CAPACITY.store(if has_run_out { 0 } else { MOST_PARKED_DESCRIPTORS.min(limit / 16) }, Relaxed);
}

/// Gives them all back to a process that has run out. Returns whether there were any.
pub fn close_all() -> bool {
    set_capacity(true);
    STACK.iter().filter_map(take).map(|(fd, _)| close(fd)).count() > 0
}

#[cold]
fn close(fd: RawFd) {
    if tags::exchange(fd, tags::PARKED, tags::FOREIGN) {
        close_in_kernel(fd);
    }
}
