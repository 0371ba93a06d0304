//! Open files, and the descriptors that stand for them.

pub mod contents;
pub mod copies;
pub mod file;
pub mod internal;
pub mod listing;
pub mod mapping;
pub mod position;
pub mod table;
mod tags;

use rustix::fd::{BorrowedFd, RawFd};

pub fn borrow(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: callers pass no negative number. One that is not open only makes the call fail, as
    // it would have in the program that gave it.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

fn close_in_kernel(fd: RawFd) {
    // SAFETY: the library owned the descriptor, and has let go of it.
    unsafe { rustix::io::close(fd) }
}
