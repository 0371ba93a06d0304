//! Calls that take a path.

use std::ffi::{c_int, c_long};
use std::mem::MaybeUninit;

use stoker_format::Kind;
use stoker_format::layout::MAX_PATH_BYTES;
use stoker_protocol::datasets::status::Status;

use super::descriptors::{stoker_check_alter, stoker_fstat};
use super::path_arg::PathArg;
use super::{PASS, buffer, to_c_result, zeroed};
use crate::descriptors::{handover, table, written};
use crate::paths::changes::{self, Change};
use crate::paths::cwd::{self, Cwd};
use crate::paths::outputs::settle_working_folder;
use crate::paths::{Location, dataset};
use crate::store::datasets::names::Known;
use crate::store::datasets::{self, Dataset};
use crate::store::node::Inode;
use crate::store::{mounts, outputs, status};
use crate::sys::text::{PathBuffer, is_within};
use crate::{Errno, Result};

/// With any other, such as AT_STATX_FORCE_SYNC, a dataset's file is left to the kernel.
const PLAIN_STAT_FLAGS: c_int = libc::AT_SYMLINK_NOFOLLOW
    | libc::AT_NO_AUTOMOUNT
    | libc::AT_EMPTY_PATH
    | libc::AT_STATX_DONT_SYNC;

/// Serves a call that only looks at what a path names.
#[inline]
fn with_node(
    arg: &mut PathArg,
    flags: c_int,
    serve: impl FnOnce(Inode) -> Result<c_long>,
) -> c_long {
    look(arg, flags, serve, |_, _| Ok(None))
}

/// The same, where `serve_live` gets the absolute path of something in a dataset.
#[inline]
fn look(
    arg: &mut PathArg,
    flags: c_int,
    serve: impl FnOnce(Inode) -> Result<c_long>,
    serve_live: impl FnOnce(&'static Dataset, &[u8]) -> Result<Option<c_long>>,
) -> c_long {
    let text = &mut PathBuffer::new();
    to_c_result(arg.locate_with(flags, text).and_then(|location| match location {
        Location::Packed(node) => serve(node).map(Some),
        Location::Live { dataset, .. } => serve_live(dataset, text),
        Location::Absent => Err(Errno::NOENT),
        Location::Output(root) => arg.look_in_output(root, text, flags).map(|()| None),
        _ => Ok(None),
    }))
}

/// `None` if the kernel must be asked.
fn known_status(dataset: &Dataset, absolute: &[u8], flags: c_int) -> Result<Option<Status>> {
    let (path, needs_folder) = (dataset.relative(absolute), absolute.ends_with(b"/"));
    match dataset.look_up(path, needs_folder || flags & libc::AT_SYMLINK_NOFOLLOW == 0) {
        Known::Missing if dataset.trusts_absence(path, false) => Err(Errno::NOENT),
        known => {
            Ok(known.facts().map(|it| it.status).filter(|it| !needs_folder || it.kind().is_dir()))
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn stoker_stat(
    arg: &mut PathArg,
    flags: c_int,
    out: Option<&mut MaybeUninit<libc::stat>>,
) -> c_long {
    if flags & libc::AT_EMPTY_PATH != 0
        && arg.path().is_empty()
        && (table::is_ours(arg.folder) || written::origin(arg.folder) != arg.folder)
    {
        return stoker_fstat(arg.folder, out);
    }
    let text = &mut PathBuffer::new();
    let found =
        match dataset::at_hand(arg.folder, arg.path()).filter(|_| flags & !PLAIN_STAT_FLAGS == 0) {
            Some((_, sighting)) if !sighting.record.facts.is_link() => {
                Ok(Some(sighting.record.facts.status))
            }
            _ => match arg.locate_with(flags, text) {
                Ok(Location::Packed(node)) => {
                    return to_c_result(
                        zeroed(out).map(|out| status::stat(node, out)).map(|()| Some(0)),
                    );
                }
                Ok(Location::Absent) => Err(Errno::NOENT),
                Ok(Location::Output(root)) => {
                    arg.in_output(root, text).status(flags & libc::AT_SYMLINK_NOFOLLOW == 0)
                }
                Ok(Location::Live { dataset, .. }) if flags & !PLAIN_STAT_FLAGS == 0 => {
                    known_status(dataset, text, flags)
                }
                other => other.map(|_| None),
            },
        };
    let fill = |found: Status| zeroed(out).map(|out| status::real_stat(&found, out)).map(|()| 0);
    to_c_result(found.and_then(|found| found.map(fill).transpose()))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_statx(
    arg: &mut PathArg,
    mut flags: c_int,
    mask: u32,
    out: Option<&mut MaybeUninit<libc::statx>>,
) -> c_long {
    // Rust and libuv ask for everything, and do without the birth time as they must on NFS.
    if mask & !libc::STATX_BASIC_STATS != 0
        && mask & libc::STATX_BASIC_STATS != libc::STATX_BASIC_STATS
    {
        flags |= libc::AT_STATX_FORCE_SYNC;
    }
    let is_by_descriptor = flags & libc::AT_EMPTY_PATH != 0 && arg.path().is_empty();
    if is_by_descriptor
        && flags & libc::AT_STATX_FORCE_SYNC != 0
        && written::origin(arg.folder) == arg.folder
        && handover::node(arg.folder).is_none()
    {
        return PASS;
    }
    let mut basic = MaybeUninit::zeroed();
    let answer = stoker_stat(arg, flags, Some(&mut basic));
    if answer != 0 {
        return answer;
    }
    // SAFETY: it holds only integers, and was zeroed.
    let basic = unsafe { basic.assume_init_ref() };
    to_c_result(zeroed(out).map(|out| status::statx(basic, out)).map(|()| Some(0)))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_statfs(
    arg: &mut PathArg,
    flags: c_int,
    out: Option<&mut MaybeUninit<libc::statfs64>>,
) -> c_long {
    with_node(arg, flags, |node| zeroed(out).map(|out| status::statfs(node, out)).map(|()| 0))
}

/// Answers 0 for anything in a snapshot.
#[unsafe(no_mangle)]
extern "C" fn stoker_lookup(arg: &mut PathArg, flags: c_int) -> c_long {
    with_node(arg, flags, |_| Ok(0))
}

/// Answers 0 for anything in a mount, or with `or_cached` in any dataset.
#[unsafe(no_mangle)]
extern "C" fn stoker_is_served(arg: &mut PathArg, flags: c_int, or_cached: bool) -> c_long {
    look(
        arg,
        flags,
        |_| Ok(0),
        |dataset, _| Ok((or_cached || dataset.mount.is_some()).then_some(0)),
    )
}

#[unsafe(no_mangle)]
extern "C" fn stoker_access(arg: &mut PathArg, mode: c_int, flags: c_int) -> c_long {
    let in_snapshot = |node: Inode| {
        let is_folder = node.kind() == Kind::Directory;
        let takes_writes = is_folder && node.mount.writes.is_some();
        match () {
            _ if mode & !(libc::R_OK | libc::W_OK | libc::X_OK) != 0 => Err(Errno::INVAL),
            _ if mode & libc::W_OK != 0 && !takes_writes => Err(Errno::ROFS),
            _ if mode & libc::X_OK != 0 && !is_folder && node.entry().mode & 0o111 == 0 => {
                Err(Errno::ACCESS)
            }
            _ => Ok(0),
        }
    };
    look(arg, flags, in_snapshot, |dataset, absolute| match dataset.mount {
        Some(mount) if mode & libc::W_OK != 0 => {
            dataset.status_for_change(absolute)?;
            let found = dataset.status(dataset.relative(absolute), true)?;
            (found.kind().is_dir() && mount.writes.is_some()).then_some(Some(0)).ok_or(Errno::ROFS)
        }
        _ if mode & !libc::R_OK != 0 => Ok(None),
        _ => Ok(known_status(dataset, absolute, flags)?
            .filter(|it| mode == 0 || status::may_read(it))
            .map(|_| 0)),
    })
}

/// # Safety
/// `out` has room for `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_readlink(arg: &mut PathArg, out: *mut u8, size: usize) -> c_long {
    let by_descriptor = if arg.folder == libc::AT_FDCWD { 0 } else { libc::AT_EMPTY_PATH };
    let text = &mut PathBuffer::new();
    to_c_result(arg.locate_with(libc::AT_SYMLINK_NOFOLLOW | by_descriptor, text).and_then(
        |location| {
            let target = match location {
                Location::Live { dataset, .. } if size > 0 && !text.ends_with(b"/") => {
                    let mut target = PathBuffer::new();
                    dataset::read_link(dataset, text, &mut target, &mut false).map(|()| target)?
                }
                Location::OwnLink(node) => node.path(),
                Location::Packed(link) if link.kind() == Kind::Symlink && size > 0 => {
                    link.pack.index.link_target(link.entry()).into()
                }
                Location::Packed(_) => return Err(Errno::INVAL),
                Location::Output(root) => {
                    return arg
                        .look_in_output(root, text, libc::AT_SYMLINK_NOFOLLOW)
                        .map(|()| None);
                }
                Location::Absent => return Err(Errno::NOENT),
                // Programs find their own files by this link, and pass its text on to other nodes.
                _ if size > 0
                    && arg.path().starts_with(b"/proc/")
                    && arg.path().ends_with(b"/exe") =>
                {
                    let read = crate::sys::text::read_link(arg.path(), text);
                    let Some(real) = read.ok().and_then(|()| crate::paths::original_of(text))
                    else {
                        return Ok(None);
                    };
                    real
                }
                _ => return Ok(None),
            };
            // SAFETY: as the caller promises.
            let out = unsafe { buffer(out, size.min(target.len()))? };
            out.copy_from_slice(&target[..out.len()]);
            Ok(Some(out.len() as c_long))
        },
    ))
}

/// Answers 0, and redirects `arg` to the path without links.
#[unsafe(no_mangle)]
extern "C" fn stoker_realpath(arg: &mut PathArg) -> c_long {
    arg.follows_outside_link = true;
    let text = &mut PathBuffer::new();
    to_c_result(arg.locate_with(0, text).and_then(|location| {
        let path = match location {
            Location::Packed(node) => node.path(),
            Location::Absent => return Err(Errno::NOENT),
            Location::Output(root) => match arg.in_output(root, text).find(true)? {
                Some(found) => found.path,
                None => return Ok(None),
            },
            Location::Redirected(redirected) => match redirected.written_under {
                Some(mount) => mount.written_path(arg.path())?,
                None => return Ok(None),
            },
            _ => return Ok(None),
        };
        if path.len() > MAX_PATH_BYTES {
            return Err(Errno::NAMETOOLONG);
        }
        arg.redirect(&path).map(|()| Some(0))
    }))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_check_change(arg: &mut PathArg, change: Change) -> c_long {
    let by_descriptor = if arg.folder == libc::AT_FDCWD { 0 } else { libc::AT_EMPTY_PATH };
    if by_descriptor != 0 && arg.path().is_empty() && stoker_check_alter(arg.folder) != PASS {
        return stoker_check_alter(arg.folder);
    }
    if change == Change::Alter && changes::is_loader_link(arg.path()) {
        return 0;
    }
    let text = &mut PathBuffer::new();
    let located = match change {
        Change::Alter => arg.locate_with(by_descriptor, text),
        Change::AlterLink => arg.locate_with(by_descriptor | libc::AT_SYMLINK_NOFOLLOW, text),
        _ => arg.locate_name(text),
    };
    let permit = |location| match location {
        Location::Live { dataset, .. } if change == Change::Replace => {
            let written = dataset::override_in_writes(dataset, text, false)?;
            written.map_or_else(|| changes::permit(change, &location, text), |it| arg.redirect(&it))
        }
        Location::Live { .. } => changes::permit(change, &location, text),
        _ => changes::permit(change, &location, arg.path()),
    };
    to_c_result(located.and_then(permit).map(|()| arg.announce(change)).map(|()| None))
}

/// For a change that no mount can refuse, or has not.
#[unsafe(no_mangle)]
extern "C" fn stoker_announce(arg: &mut PathArg, change: Change) {
    arg.announce(change);
}

#[unsafe(no_mangle)]
extern "C" fn stoker_chdir(arg: &mut PathArg, flags: c_int) -> c_long {
    with_working_folder(arg, flags, |node| cwd::enter(node).map(|()| 0))
}

/// Redirects `arg` to what a child that lacks the library must enter, if that is another folder.
#[unsafe(no_mangle)]
extern "C" fn stoker_folder_for_child(arg: &mut PathArg) -> c_long {
    let mut marker = None;
    let answer = with_working_folder(arg, 0, |node| {
        marker = Some(cwd::lasting_marker(node)?);
        Ok(0)
    });
    marker.map_or(answer, |path| to_c_result(arg.redirect(&path).map(|()| Some(0))))
}

/// Has a folder that is about to be entered drained, or gives it to `serve` if it is packed.
fn with_working_folder(
    arg: &mut PathArg,
    flags: c_int,
    serve: impl FnOnce(Inode) -> Result<c_long>,
) -> c_long {
    arg.follows_outside_link = true;
    let text = &mut PathBuffer::new();
    if outputs::has_backlog()
        && let Ok(Location::Output(root)) = arg.locate_with(flags, text)
    {
        let found = arg.in_output(root, text).find(true);
        let settled =
            found.and_then(|it| it.map_or(Ok(()), |it| it.link.await_operation(it.touched)));
        return to_c_result(settled.map(|()| None));
    }
    with_node(arg, flags, serve)
}

#[unsafe(no_mangle)]
extern "C" fn stoker_cwd_changed() {
    cwd::changed();
}

/// Answers 0, and redirects `arg` to the working directory.
#[unsafe(no_mangle)]
extern "C" fn stoker_getcwd(arg: &mut PathArg) -> c_long {
    settle_working_folder();
    match mounts::all().first().filter(|_| !cwd::is_real()).map(|_| cwd::current()) {
        Some(Ok(Cwd::Served(node))) => to_c_result(arg.redirect(&node.path()).map(|()| Some(0))),
        Some(Err(error)) => to_c_result(Err(error)),
        _ => PASS,
    }
}

/// Whether a walk from this path without links can meet a mount or a dataset.
#[unsafe(no_mangle)]
extern "C" fn stoker_overlaps_mount(arg: &PathArg) -> bool {
    let path = arg.path().strip_suffix(b"/").unwrap_or(arg.path());
    mounts::all().iter().any(|mount| mount.is_below(path) || is_within(path, &mount.real))
        || datasets::all().iter().any(|it| is_within(path, &it.real) || is_within(&it.real, path))
        || outputs::all().iter().any(|it| is_within(path, &it.real) || is_within(&it.real, path))
}
