//! Calls in a buffered folder, and on descriptors that may lead into one.

use std::ffi::{CStr, c_char, c_int, c_long};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{self, AtFlags, CWD};
use stoker_protocol::datasets::status::Status;
use stoker_protocol::datasets::{listing as listed, split};

use super::path_arg::PathArg;
use super::{PASS, to_c_result};
use crate::descriptors::locks::LockApi;
use crate::descriptors::written::locks::{self, LockKind};
use crate::descriptors::written::watch::{self, Use};
use crate::descriptors::written::{self, WritePosition, moving};
use crate::paths::outputs::changes::{self, Verdict};
use crate::paths::outputs::{OutputPath, listing, open};
use crate::paths::{Location, is_on_way_to_mount};
use crate::programs::unseen;
use crate::store::outputs;
use crate::sys::borrow;
use crate::sys::text::{PathBuffer, own_link, parent_of, read_link};
use crate::{Errno, Result};

/// As in libc/stoker.h.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "C makes the values")]
enum OutputChange {
    SetAttributes,
    SetTimes,
    /// The kernel is to change the file's contents past the library.
    Rewrite,
    Claim,
    Symlink,
    Unlink,
    RemoveFolder,
    RemoveEither,
    Rename,
    Link,
}

/// Answers 0 for a call that is to be carried out in its turn. `other` is the second path of a rename
/// or a link, or a symbolic link's contents. `flags` are those of a rename, or AT_SYMLINK_NOFOLLOW.
#[unsafe(no_mangle)]
extern "C" fn stoker_change_output(
    change: OutputChange,
    flags: c_int,
    arg: &mut PathArg,
    other: Option<&mut PathArg>,
) -> c_long {
    if outputs::all().is_empty() {
        return PASS;
    }
    to_c_result(change_output(change, flags, arg, other).map(|is_done| is_done.then_some(0)))
}

fn change_output(
    change: OutputChange,
    flags: c_int,
    arg: &mut PathArg,
    other: Option<&mut PathArg>,
) -> Result<bool> {
    use OutputChange::*;
    let alters = matches!(change, SetAttributes | SetTimes | Rewrite);
    let follows = alters && flags & libc::AT_SYMLINK_NOFOLLOW == 0;
    let (text, other_text) = (&mut PathBuffer::new(), &mut PathBuffer::new());
    let path = ordered_path(arg, follows, text)?;
    if let (Rename | Link, Some(other)) = (change, &other) {
        let paths =
            Vec::from_iter([path, ordered_path(other, false, other_text)?].into_iter().flatten());
        if change == Rename && paths.is_empty() && is_on_way_to_mount(split(arg.path()).1) {
            return outputs::backlogs().try_for_each(|link| link.drain()).map(|()| false);
        }
        paths.last().and_then(|it| it.root.link()).inspect(|link| link.page.note_save(0));
        return changes::decide(&paths, || match (&paths[..], flags as u32) {
            ([from, to], 0 | libc::RENAME_NOREPLACE) if change == Rename => {
                changes::rename(from, to, flags == 0)
            }
            ([inside], _)
                if is_on_other_device(if path.is_some() { other } else { arg }, inside) =>
            {
                Err(Errno::XDEV)
            }
            _ => Ok(Verdict::InTurn),
        });
    }
    let Some(path) = path else { return Ok(false) };
    if change == Rewrite {
        _ = stat(arg, path.given).map(|status| open::stop_caching(path.root, &status));
    }
    if alters && change != Rewrite {
        return alter(arg, &path, follows, change == SetTimes).map(|()| false);
    }
    changes::decide(&[path], || match change {
        Claim => changes::claim(&path),
        Symlink => changes::symlink(other.as_ref().map_or(b"", |it| it.path()), &path),
        Unlink | RemoveFolder => changes::remove(&path, Some(change == RemoveFolder)),
        RemoveEither => changes::remove(&path, None),
        _ => Ok(Verdict::InTurn),
    })
}

/// `None` outside the buffered folders. A change in a dataset within one first waits for the backlog.
fn ordered_path<'a>(
    arg: &PathArg,
    follows: bool,
    text: &'a mut PathBuffer,
) -> Result<Option<OutputPath<'a>>> {
    match arg.peek(follows, text) {
        Ok(Location::Output(root)) => {
            root.link().inspect(|link| _ = link.page.changes.fetch_add(1, Relaxed));
            Ok(Some(arg.in_output(root, text)))
        }
        Ok(Location::Live { .. }) => await_backlog_around(text).map(|()| None),
        _ => Ok(None),
    }
}

pub fn await_backlog_around(path: &[u8]) -> Result<()> {
    outputs::holding(path).and_then(|root| root.backlog()).map_or(Ok(()), |link| link.drain())
}

/// Waiting operations may need a folder's permissions as they are. A file's times are those of its
/// local copy until that is drained.
#[cold]
fn alter(arg: &mut PathArg, path: &OutputPath, follows: bool, sets_times: bool) -> Result<()> {
    let Some(link) = path.root.backlog() else { return Ok(()) };
    let found = path.find(follows)?;
    let status = found.as_ref().map_or_else(|| stat(arg, path.given).ok(), |it| it.status);
    if !sets_times && status.is_some_and(|it| it.kind().is_dir()) {
        return link.drain();
    }
    let Some(found) = found else { return Ok(()) };
    let real = match found.place.holder.filter(|_| sets_times) {
        None => found.real()?.to_vec(),
        Some(holder) => match found.local_status(false)? {
            Some(local) if link.is_own_node(holder.node) && !local.is_open => local.path.0,
            _ => return path.settle(follows),
        },
    };
    arg.redirect_while_current(real, found)
}

fn stat(arg: &PathArg, path: &[u8]) -> Result<Status> {
    let folder = if arg.folder < 0 { CWD } else { borrow(arg.folder) };
    fs::statat(folder, path, AtFlags::empty()).map(Status::from)
}

/// Programs try to rename a file out of /tmp before they copy it, which is not worth a wait.
fn is_on_other_device(outside: &PathArg, inside: &OutputPath) -> bool {
    let folder = if outside.path().contains(&b'/') {
        [parent_of(outside.path()), b"/"].concat()
    } else {
        b".".into()
    };
    let here =
        inside.resolve(false).ok().flatten().and_then(|it| fs::stat(it.parent().1.real?.0).ok());
    matches!((stat(outside, &folder), here), (Ok(there), Some(here)) if there.device != Status::from(here).device)
}

#[unsafe(no_mangle)]
extern "C" fn stoker_is_buffered(arg: &PathArg) -> bool {
    !outputs::all().is_empty()
        && matches!(arg.peek(true, &mut PathBuffer::new()), Ok(Location::Output(_)))
}

/// Answers with the bytes of a buffered folder's entries, which `stoker_free_entries` frees. Each is a
/// `dirent` whose `d_off` is where the next starts.
#[unsafe(no_mangle)]
extern "C" fn stoker_list_output(fd: c_int, out: &mut *mut u8) -> c_long {
    let Some(listing) = (fd >= 0).then(|| listing::of_descriptor(fd).ok()).flatten().flatten()
    else {
        return PASS;
    };
    let mut entries = Vec::new();
    for entry in listed::entries(&listing) {
        let bytes = (offset_of!(libc::dirent64, d_name) + entry.name.len() + 1).next_multiple_of(8);
        let end = entries.len() + bytes;
        entries.extend([entry.inode, end as u64].map(u64::to_ne_bytes).as_flattened());
        entries.extend([&(bytes as u16).to_ne_bytes()[..], &[entry.kind], entry.name].concat());
        entries.resize(end, 0);
    }
    let bytes = entries.len();
    *out = Box::into_raw(entries.into_boxed_slice()).cast();
    bytes as c_long
}

/// # Safety
/// `stoker_list_output` gave both.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_free_entries(entries: *mut u8, bytes: usize) {
    // SAFETY: as the caller promises.
    drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(entries, bytes)) });
}

/// For a listing that began before the backlog.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_is_own_draft(name: *const c_char) -> bool {
    let mut links = outputs::all().iter().filter_map(|root| root.link());
    // SAFETY: as the caller promises.
    links.any(|link| link.draft_id(unsafe { CStr::from_ptr(name) }.to_bytes()).is_some())
}

/// The kernel is about to list `fd` itself.
#[unsafe(no_mangle)]
extern "C" fn stoker_before_kernel_listing(fd: c_int) {
    let mut path = PathBuffer::new();
    if outputs::has_backlog() && read_link(&own_link(fd), &mut path).is_ok() {
        let _ = await_backlog_around(&path);
    }
}

/// Answers 0 if `stoker_after_write` must follow the call. A negative `offset` is the descriptor's own.
#[unsafe(no_mangle)]
extern "C" fn stoker_before_write(fd: c_int, bytes: usize, offset: i64) -> c_long {
    let position = u64::try_from(offset).map_or(WritePosition::Current, WritePosition::At);
    to_c_result(
        written::before_write(fd, bytes.min(1 << 50) as u64, position).map(|it| it.then_some(0)),
    )
}

/// Likewise.
#[unsafe(no_mangle)]
extern "C" fn stoker_before_truncate(fd: c_int, length: i64) -> c_long {
    to_c_result(
        written::before_truncate(fd, length.clamp(0, 1 << 50) as u64).map(|it| it.then_some(0)),
    )
}

#[unsafe(no_mangle)]
extern "C" fn stoker_after_write(fd: c_int, had_no_space: bool) -> bool {
    written::after_write(fd, had_no_space)
}

/// Whether the library wants to know how much is written to `fd`.
#[unsafe(no_mangle)]
extern "C" fn stoker_is_watched(fd: c_int) -> bool {
    watch::get(fd).is_some_and(|watch| watch.usage() != Use::Other)
}

#[unsafe(no_mangle)]
extern "C" fn stoker_before_sync(fd: c_int) -> c_long {
    to_c_result(written::before_sync(fd).map(|is_done| is_done.then_some(0)))
}

/// Before a mapping of `fd`.
#[unsafe(no_mangle)]
extern "C" fn stoker_before_mapping(fd: c_int, writes: bool) -> c_long {
    match watch::get(fd).map(|watch| watch.usage()) {
        None | Some(Use::Other) => PASS,
        Some(Use::InPlace) if !writes => PASS,
        Some(_) => to_c_result(written::keep_real(fd).map(|()| None)),
    }
}

/// Before `dup2`, which hands a descriptor to another program, and before a call that local storage may
/// not take as the real file system does.
#[unsafe(no_mangle)]
extern "C" fn stoker_use_real_file(fd: c_int) {
    if watch::get(fd).is_some_and(|watch| watch.usage() == Use::Local) {
        let _ = moving::go_back(fd);
    }
}

#[unsafe(no_mangle)]
extern "C" fn stoker_after_duplicate(fd: c_int, new: c_int) {
    if fd != new {
        watch::after_duplicate(fd, new);
    }
}

#[unsafe(no_mangle)]
extern "C" fn stoker_before_close(fd: c_int) {
    written::before_close(fd);
}

#[unsafe(no_mangle)]
extern "C" fn stoker_origin(fd: c_int) -> c_int {
    written::origin(fd)
}

/// Answers with the descriptor to lock in place of `fd`. `guard` may get one to lock first.
#[unsafe(no_mangle)]
extern "C" fn stoker_lock_output(
    fd: c_int,
    api: LockApi,
    kind: LockKind,
    guard: &mut c_int,
) -> c_long {
    to_c_result(locks::before_lock(fd, api, kind).map(|(target, first)| {
        *guard = first.unwrap_or(-1);
        (target >= 0).then_some(target.into())
    }))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_before_exit() {
    written::before_exit();
    unseen::drain_for_parent();
}
