//! Which descriptor stands for which open file.
//!
//! Each is a real descriptor, a placeholder on which the kernel refuses every read: a reader that
//! escapes the library gets EBADF, and never an empty file.
//!
//! Finding a file takes no lock. Nor do open, and the close of a file that was only read.
//! Whatever duplicates or replaces a descriptor goes through `LockedTable`, which holds the only lock.

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fd::{AsFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use rustix::fs::{
    Mode, OFlags, {self},
};
use rustix::io::{DupFlags, FdFlags};

use super::file::{OpenFile, Target};
use super::file_ref::{Cell, EmptyCell, FileRef};
use super::parked;
use crate::sys::lock::{LockGuard, SignalSafeLock};
use crate::sys::tags::{
    Tag, {self},
};
use crate::sys::{borrow, close_in_kernel, process};
use crate::{Errno, Result};

/// stdio reads descriptors up to this one without passing through the library.
pub const LAST_STANDARD: RawFd = 2;

// An open descriptor's tag owns a reference to its file. It holds the cell's address, and these.
/// As the program set it. A placeholder itself always closes on exec.
const CLOSE_ON_EXEC: Tag = 1;
/// The tag changes only under the lock.
const PINNED: Tag = 2;
const FLAGS: Tag = tags::OPEN | CLOSE_ON_EXEC | PINNED;

static LOCK: SignalSafeLock = SignalSafeLock::new();
/// The program may count on its next descriptor taking a standard one's place.
static STANDARD_IS_FREE: AtomicBool = AtomicBool::new(false);

/// What an open descriptor stands for.
pub struct Slot {
    pub file: FileRef,
    pub close_on_exec: bool,
}

#[inline]
pub fn is_ours(fd: RawFd) -> bool {
    tags::get(fd) != tags::FOREIGN
}

/// EBADF unless the program has `fd` open on a served file.
#[inline]
pub fn slot(fd: RawFd) -> Result<Slot> {
    loop {
        let tag = tags::get(fd);
        if let Some(file) = FileRef::try_from_cell(cell_of(tag).ok_or(Errno::BADF)?)
            && tags::get(fd) == tag
        {
            return Ok(Slot { file, close_on_exec: tag & CLOSE_ON_EXEC != 0 });
        }
    }
}

/// `None` for a descriptor that is not the library's, here and below.
#[inline]
pub fn file(fd: RawFd) -> Option<Result<FileRef>> {
    is_ours(fd).then(|| slot(fd).map(|slot| slot.file))
}

pub fn open_slots() -> impl Iterator<Item = (RawFd, Slot)> {
    (0..=tags::highest()).filter_map(|fd| Some((fd, slot(fd).ok()?)))
}

/// The descriptors that stand for `file` now.
pub fn descriptors_of(file: &FileRef) -> impl Iterator<Item = RawFd> {
    (0..=tags::highest()).filter(|&fd| cell_of(tags::get(fd)).is_some_and(|cell| file.is_in(cell)))
}

/// Gives a new file a placeholder.
#[inline]
pub fn open(target: Target, flags: i32) -> Result<RawFd> {
    let close_on_exec = flags & libc::O_CLOEXEC != 0;
    let (fd, cell) = unpark().map_or_else(new_placeholder, Ok)?;
    tags::set(fd, into_tag(cell.fill(OpenFile::new(target, flags)), close_on_exec));
    Ok(fd)
}

/// Serves a descriptor that the kernel has just opened on the real file.
pub fn adopt(fd: RawFd, target: Target, flags: i32) {
    let file = OpenFile::new(target, flags);
    file.position.move_to_kernel(|_| {});
    tags::set(fd, into_tag(EmptyCell::new().fill(file), flags & libc::O_CLOEXEC != 0) | PINNED);
}

#[inline]
pub fn close(fd: RawFd) -> Option<Result<()>> {
    if (0..=LAST_STANDARD).contains(&fd) {
        STANDARD_IS_FREE.store(true, Relaxed);
    }
    let tag = tags::get(fd);
    if tag == tags::FOREIGN || process::in_vfork_child() {
        return None;
    }
    let is_plain = tag & (tags::OPEN | PINNED) == tags::OPEN && fd > LAST_STANDARD;
    if !is_plain || !tags::exchange(fd, tag, tags::PARKED) {
        return Some(close_under_lock(fd));
    }
    // SAFETY: the exchange took the tag out of the table.
    let cell = unsafe { from_tag(tag) }?.release();
    parked::push(fd, cell.unwrap_or_else(EmptyCell::new));
    Some(Ok(()))
}

#[cold]
fn close_under_lock(fd: RawFd) -> Result<()> {
    let table = lock();
    let file = table.pin(fd)?.file;
    let parks = fd > LAST_STANDARD && !file.position.is_in_kernel();
    table.retag(fd, if parks { tags::PARKED } else { tags::FOREIGN });
    if parks {
        parked::push(fd, EmptyCell::new());
    }
    // Closing a real file, or dropping one that holds a lock, may wait for a file server.
    drop(table);
    if !parks {
        close_in_kernel(fd);
    }
    Ok(())
}

/// For descriptors that the kernel has closed or reused behind the table's back.
#[inline]
pub fn forget(first: RawFd, last: RawFd) {
    for fd in (first..last.min(tags::highest()) + 1).filter(|&fd| is_ours(fd)) {
        forget_one(fd);
    }
}

#[cold]
fn forget_one(fd: RawFd) {
    if !process::in_vfork_child() {
        let _file = lock().retag(fd, tags::FOREIGN);
    }
}

/// Makes `new` stand for what `fd` does, as dup3 would. Either may be foreign.
pub fn duplicate_onto(fd: RawFd, new: RawFd, close_on_exec: bool) -> Result<()> {
    let source = file(fd).transpose()?;
    if source.is_some() && new >= tags::LIMIT {
        return Err(Errno::BADF);
    }
    if !is_ours(new) {
        // Closing a real file may wait for its server, so that comes before the lock.
        replace(new, borrow(fd), true)?;
    }
    let table = lock();
    let file = source.as_ref().map(|_| table.pin(fd)).transpose()?.map(|slot| slot.file);
    let is_placeholder = file.as_ref().is_some_and(|file| !file.position.is_in_kernel());
    let _replaced = table.pin(new);
    replace(new, borrow(fd), close_on_exec || is_placeholder)?;
    table.retag(new, file.map_or(tags::FOREIGN, |file| into_tag(file, close_on_exec) | PINNED));
    drop(table);
    Ok(())
}

/// Holds the lock, with signals blocked.
pub struct LockedTable {
    _guard: LockGuard,
}

pub fn lock() -> LockedTable {
    LockedTable { _guard: LOCK.lock() }
}

impl LockedTable {
    /// Keeps `fd` on its file until the lock is released.
    pub fn pin(&self, fd: RawFd) -> Result<Slot> {
        loop {
            let tag = tags::get(fd);
            cell_of(tag).ok_or(Errno::BADF)?;
            if tags::exchange(fd, tag, tag | PINNED) {
                return slot(fd);
            }
        }
    }

    /// Returns the file that `fd` stood for.
    fn retag(&self, fd: RawFd, tag: Tag) -> Option<FileRef> {
        loop {
            let old = tags::get(fd);
            if old == tags::FOREIGN {
                (tag != old).then(|| tags::set(fd, tag));
                return None;
            }
            if tags::exchange(fd, old, tag) {
                (old == tags::PARKED).then(|| parked::forget(fd));
                // SAFETY: the exchange took the tag out of the table.
                return unsafe { from_tag(old) };
            }
        }
    }

    /// As fcntl's F_DUPFD.
    pub fn duplicate(&self, fd: RawFd, lowest: RawFd, close_on_exec: bool) -> Result<RawFd> {
        let file = self.pin(fd)?.file;
        let is_copy = file.position.is_in_kernel();
        let new = match if is_copy || lowest > 0 { None } else { unpark() } {
            Some((parked, _)) => parked,
            None => below_limit(rustix::io::fcntl_dupfd_cloexec(borrow(fd), lowest)?)?,
        };
        if is_copy {
            set_close_on_exec(new, close_on_exec)?;
        }
        self.retag(new, into_tag(file, close_on_exec) | PINNED);
        Ok(new)
    }

    pub fn set_close_on_exec(&self, fd: RawFd, close_on_exec: bool) -> Result<()> {
        let file = self.pin(fd)?.file;
        if file.position.is_in_kernel() {
            set_close_on_exec(fd, close_on_exec)?;
        }
        self.retag(fd, into_tag(file, close_on_exec) | PINNED);
        Ok(())
    }
}

#[inline]
fn cell_of(tag: Tag) -> Option<&'static Cell> {
    // SAFETY: `into_tag` put a cell's address there, and cells are never freed.
    (tag & tags::OPEN != 0).then(|| unsafe { &*((tag & !FLAGS) as *const Cell) })
}

#[inline]
fn into_tag(file: FileRef, close_on_exec: bool) -> Tag {
    let address = std::ptr::from_ref(file.into_raw()) as Tag;
    tags::OPEN | address | if close_on_exec { CLOSE_ON_EXEC } else { 0 }
}

/// # Safety
/// The caller has taken `tag` out of the table.
#[inline]
unsafe fn from_tag(tag: Tag) -> Option<FileRef> {
    // SAFETY: the tag's reference passes to the caller.
    cell_of(tag).map(|cell| unsafe { FileRef::from_raw(cell) })
}

#[inline]
fn unpark() -> Option<(RawFd, EmptyCell)> {
    if STANDARD_IS_FREE.load(Relaxed) {
        STANDARD_IS_FREE.store(false, Relaxed);
        return None;
    }
    parked::pop()
}

/// A placeholder names a link, so that no path can be resolved from it either.
#[cold]
fn new_placeholder() -> Result<(RawFd, EmptyCell)> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = fs::open(c"/proc/self", flags, Mode::empty()).and_then(below_limit);
    parked::set_capacity(opened.is_err());
    let Ok(fd) = opened else { return parked::pop().ok_or(opened.unwrap_err()) };
    forget(fd, fd);
    STANDARD_IS_FREE.store(fd <= LAST_STANDARD, Relaxed);
    Ok((fd, EmptyCell::new()))
}

fn below_limit(fd: OwnedFd) -> Result<RawFd> {
    let fd = fd.into_raw_fd();
    if fd >= tags::LIMIT {
        close_in_kernel(fd);
        return Err(Errno::MFILE);
    }
    Ok(fd)
}

/// dup3 in the kernel, with no change to the table.
pub fn replace(fd: RawFd, with: impl AsFd, close_on_exec: bool) -> Result<()> {
    // SAFETY: never dropped, so this only names the number.
    let mut target = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(fd) });
    let flags = if close_on_exec { DupFlags::CLOEXEC } else { DupFlags::empty() };
    rustix::io::dup3(with, &mut target, flags)
}

pub fn set_close_on_exec(fd: RawFd, on: bool) -> Result<()> {
    rustix::io::fcntl_setfd(borrow(fd), if on { FdFlags::CLOEXEC } else { FdFlags::empty() })
}
