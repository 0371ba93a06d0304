//! The lowest layer: system calls and process state, with no knowledge of mounts or packs.

pub mod files;
pub mod free_list;
mod heap;
pub mod internal;
pub mod loader;
pub mod lock;
pub mod private_fd;
pub mod process;
pub mod spare_stack;
pub mod tags;
pub mod text;

use rustix::fd::{BorrowedFd, RawFd};
use rustix::fs::{Dir, Mode, OFlags, mkdir, open};

use self::text::parent_of;
use crate::{Errno, Result};

pub fn borrow(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: callers pass no negative number. One that is not open only makes the call fail, as
    // it would have in the program that gave it.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

pub fn close_in_kernel(fd: RawFd) {
    // SAFETY: the library owned the descriptor, and has let go of it.
    unsafe { rustix::io::close(fd) }
}

pub fn open_descriptors() -> Vec<RawFd> {
    let folder = open("/proc/self/fd", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let entries = folder.and_then(Dir::new).into_iter().flatten().map_while(|entry| entry.ok());
    entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect()
}

/// Tells the user something, on standard error.
pub fn notice(message: &str) {
    let _ = rustix::io::write(rustix::stdio::stderr(), format!("stoker: {message}\n").as_bytes());
}

/// Gives a notice the first time that this place in the code is reached.
macro_rules! notice_once {
    ($($message:tt)*) => {{
        use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
        static TOLD: AtomicBool = AtomicBool::new(false);
        if !TOLD.swap(true, Relaxed) {
            $crate::sys::notice(&format!($($message)*));
        }
    }};
}
pub(crate) use notice_once;

/// As `mkdir -p`.
pub fn make_folders(path: &[u8]) -> Result<()> {
    let make = || mkdir(path, Mode::RWXU | Mode::RWXG | Mode::RWXO);
    let made = match path {
        b"" => Ok(()),
        _ => match make() {
            Err(Errno::NOENT) => make_folders(parent_of(path)).and_then(|()| make()),
            made => made,
        },
    };
    made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })
}
