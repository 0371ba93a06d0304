//! Hands open files to the kernel, for readers that the library cannot serve: stdio's standard
//! streams, and other programs. A real file then takes the place of the placeholder.
//!
//! The real file is always made first, since that may wait for the network, and the table is
//! locked only to put it in place.

use std::sync::atomic::Ordering::Relaxed;

use rustix::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use rustix::fs::{
    OFlags, SeekFrom, {self},
};

use super::copies::{
    CopyAllowance, {self},
};
use super::file::{OpenFile, Target};
use super::file_ref::FileRef;
use super::locks;
use super::table::{
    LAST_STANDARD, Slot, {self},
};
use crate::Result;
use crate::store::node::Inode;
use crate::sys::{borrow, process};

/// Puts the real file or a copy behind `fd` and its duplicates.
pub fn hand_to_kernel(fd: RawFd) -> Result<()> {
    if process::in_vfork_child() {
        return hand_to_kernel_unrecorded(fd);
    }
    let file = table::slot(fd)?.file;
    if put_real(&file)? || file.position.is_in_kernel() || !file.has_contents() {
        return Ok(());
    }
    put_behind(&file, &copies::copy(&file, 0..file.readable_bytes())?, false).map(drop)
}

/// Returns whether `fd` leads to the real file now. A snapshot has none.
pub fn put_real_behind(fd: RawFd) -> Result<bool> {
    put_real(&table::slot(fd)?.file)
}

fn put_real(file: &FileRef) -> Result<bool> {
    let Some(live) = file.live() else { return Ok(false) };
    if !live.is_real.load(Relaxed)
        && let Some(real) = live.open_real(OFlags::RDONLY)?
    {
        put_behind(file, &real, true)?;
    }
    Ok(live.is_real.load(Relaxed))
}

/// The node behind `fd`, for a call that takes it as a path. `None` for a descriptor that the
/// kernel can take, as one in a dataset then is.
#[inline]
pub fn node(fd: RawFd) -> Option<Result<Inode>> {
    let node = |file: FileRef| match file.node() {
        None => hand_to_kernel(fd).map(|()| None),
        node => Ok(node),
    };
    table::file(fd)?.and_then(node).transpose()
}

/// Hands over a new descriptor if it is a standard one, and closes it if that fails.
#[inline]
pub fn if_standard(fd: RawFd) -> Result<RawFd> {
    if fd <= LAST_STANDARD {
        hand_to_kernel(fd).inspect_err(|_| _ = table::close(fd))?;
    }
    Ok(fd)
}

/// `hand_to_kernel` for a child of vfork, which must leave the table as it is.
fn hand_to_kernel_unrecorded(fd: RawFd) -> Result<()> {
    let is_placeholder = fs::fcntl_getfl(borrow(fd))?.contains(OFlags::PATH);
    let Some(slot) = table::slot(fd).ok().filter(|_| is_placeholder) else { return Ok(()) };
    let copy = copies::copy_whole(&slot.file)?;
    fs::seek(&copy, SeekFrom::Start(slot.file.position.update(|at| at).unwrap_or(0)))?;
    table::replace(fd, &copy, slot.close_on_exec)
}

/// Opens a copy of a file for a child of vfork.
#[cold]
pub fn open_unrecorded(node: Inode, flags: i32) -> Result<RawFd> {
    let lowest = rustix::io::dup(copies::copy_whole(&OpenFile::new(Target::Packed(node), flags))?)?;
    table::set_close_on_exec(lowest.as_raw_fd(), flags & libc::O_CLOEXEC != 0)?;
    Ok(lowest.into_raw_fd())
}

/// A child shares each offset with its parent, and may pass the file to another program.
/// Copies allow both. Files past the budget only share their offset.
pub fn prepare_for_child() {
    let is_private = |slot: &Slot| slot.file.has_contents() && slot.file.position.is_private();
    let slots = table::open_slots().map(|(_, slot)| slot);
    let mut waiting: Vec<Slot> = slots.filter(is_private).collect();
    waiting.sort_unstable_by_key(|slot| (slot.close_on_exec, slot.file.readable_bytes()));
    for slot in &waiting {
        if is_private(slot) && hand_over_within_budget(slot).is_none() {
            let _table = table::lock();
            let _ = is_private(slot).then(|| slot.file.position.share());
        }
    }
}

/// Lets the next program inherit the files that are not to close on exec, and their locks.
pub fn prepare_for_exec() {
    for (_, slot) in table::open_slots().filter(|(_, slot)| !slot.close_on_exec) {
        let is_real = put_real(&slot.file) == Ok(true);
        if !is_real && slot.file.has_contents() && !slot.file.position.is_in_kernel() {
            hand_over_within_budget(&slot);
        }
        locks::keep_across_exec(&slot.file);
    }
}

fn hand_over_within_budget(Slot { file, close_on_exec }: &Slot) -> Option<()> {
    if put_real(file).ok()? {
        return Some(());
    }
    if !close_on_exec && let Some(stand_in) = locks::stand_in_for_child(file) {
        return put_behind(file, &stand_in, false).ok()?.then(|| locks::note_handed_over(file));
    }
    let reservation = CopyAllowance::take(file.readable_bytes())?;
    put_behind(file, &copies::copy(file, 0..file.readable_bytes()).ok()?, false).ok()?;
    file.reservation.set(Box::new(reservation)).ok()
}

/// Puts `new` behind every descriptor of `file`. Returns false if another thread was quicker.
pub fn put_behind(file: &FileRef, new: &OwnedFd, is_real: bool) -> Result<bool> {
    let table = table::lock();
    let was_in_kernel = file.position.is_in_kernel();
    if was_in_kernel && is_real == file.live().is_some_and(|live| live.is_real.load(Relaxed)) {
        return Ok(false);
    }
    let seek = |offset| _ = fs::seek(new, SeekFrom::Start(offset));
    for fd in table::descriptors_of(file) {
        if let Ok(slot) = table.pin(fd)
            && slot.file.is_same(file)
        {
            was_in_kernel.then(|| fs::tell(borrow(fd)).map(seek));
            table::replace(fd, new, slot.close_on_exec)?;
        }
    }
    file.live().inspect(|live| live.is_real.store(is_real, Relaxed));
    if !was_in_kernel {
        file.position.move_to_kernel(seek);
    }
    Ok(true)
}
