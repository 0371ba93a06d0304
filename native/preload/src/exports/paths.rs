//! Calls that take a path.

use std::ffi::{c_int, c_long};
use std::mem::MaybeUninit;

use stoker_format::Kind;
use stoker_format::layout::MAX_PATH_BYTES;
use stoker_protocol::cache::status::Status;

use super::descriptors::stoker_fstat;
use super::path_arg::PathArg;
use super::{PASS, buffer, to_c_result, zeroed};
use crate::descriptors::file::Target;
use crate::descriptors::{cached, handover, locks, table};
use crate::paths::Location;
use crate::paths::changes::{
    Change, {self},
};
use crate::paths::cwd::{
    Cwd, {self},
};
use crate::store::buffer::{
    Action, {self},
};
use crate::store::node::Inode;
use crate::store::{mounts, status};
use crate::sys::text::{PathBuffer, is_within};
use crate::sys::{make_folders, process};
use crate::{Errno, Result};

/// Serves a call that only looks at what a path names.
#[inline]
fn with_node(
    arg: &mut PathArg,
    flags: c_int,
    serve: impl FnOnce(Inode) -> Result<c_long>,
) -> c_long {
    to_c_result(arg.locate(flags).and_then(|location| match location {
        Location::Packed(node) => serve(node).map(Some),
        Location::Absent => Err(Errno::NOENT),
        Location::Buffered { .. } => arg.ask_coordinator("look", flags, None).map(|_| None),
        _ => Ok(None),
    }))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_open(arg: &mut PathArg, flags: c_int) -> c_long {
    to_c_result(open(arg, flags))
}

#[inline]
fn open(arg: &mut PathArg, mut flags: c_int) -> Result<Option<c_long>> {
    if flags & libc::O_PATH != 0 {
        flags &= libc::O_PATH | libc::O_CLOEXEC | libc::O_DIRECTORY | libc::O_NOFOLLOW;
    }
    let has = |wanted| flags & wanted == wanted;
    let must_be_new = has(libc::O_CREAT | libc::O_EXCL);
    let keeps_link = has(libc::O_NOFOLLOW) || must_be_new;
    if has(libc::O_CREAT) && arg.path().ends_with(b"/") {
        return match arg.locate_name()? {
            Location::Packed(_) | Location::Absent => Err(Errno::ISDIR),
            Location::Buffered { .. } => arg.ask_coordinator("write", flags, None).map(|_| None),
            _ => Ok(None),
        };
    }
    let writes = flags & (libc::O_ACCMODE | libc::O_TRUNC) != libc::O_RDONLY;
    let text = &mut PathBuffer::new();
    let location = arg.locate_with(if keeps_link { libc::AT_SYMLINK_NOFOLLOW } else { 0 }, text)?;
    if writes || has(libc::O_CREAT) {
        arg.announce(Change::Write);
    }
    let node = match location {
        Location::Packed(node) => node,
        Location::Buffered { .. } => {
            let verb = if writes || has(libc::O_CREAT) { "write" } else { "read" };
            return arg.ask_coordinator(verb, flags, None).map(|_| None);
        }
        // The kernel has looked already, and found nothing.
        Location::Cached(_) if arg.follows_outside_link => return Ok(None),
        Location::Cached(cache) => return Ok(cached::open(cache, text, flags)?.map(c_long::from)),
        Location::Absent if has(libc::O_CREAT) => return Err(changes::refuse_new(arg.path())),
        Location::Absent => return Err(Errno::NOENT),
        Location::Redirected(redirected) if has(libc::O_CREAT) => {
            return changes::make_implied_folders(&redirected, arg.path()).map(|()| None);
        }
        _ => return Ok(None),
    };
    match node.kind() {
        _ if must_be_new => Err(Errno::EXIST),
        Kind::Directory if has(libc::O_TMPFILE) => {
            let folder = node.writes_folder().ok_or_else(|| changes::refuse(None))?;
            make_folders(&folder).and_then(|()| arg.redirect(&folder)).map(|()| None)
        }
        Kind::Directory if writes || has(libc::O_CREAT) => Err(Errno::ISDIR),
        Kind::File | Kind::Symlink if has(libc::O_DIRECTORY) => Err(Errno::NOTDIR),
        Kind::Symlink if !has(libc::O_PATH) => Err(Errno::LOOP),
        _ if writes && !locks::may_open_for_writing(node, flags)? => {
            Err(changes::refuse(Some(node)))
        }
        _ if process::in_vfork_child() => Ok(Some(handover::open_unrecorded(node, flags)?.into())),
        _ => Ok(Some(handover::if_standard(table::open(Target::Packed(node), flags)?)?.into())),
    }
}

#[unsafe(no_mangle)]
extern "C" fn stoker_stat(
    arg: &mut PathArg,
    flags: c_int,
    out: Option<&mut MaybeUninit<libc::stat>>,
) -> c_long {
    if flags & libc::AT_EMPTY_PATH != 0 && arg.path().is_empty() && table::is_ours(arg.folder) {
        return stoker_fstat(arg.folder, out);
    }
    let text = &mut PathBuffer::new();
    let asks_cache = flags & libc::AT_SYMLINK_NOFOLLOW == 0 && !arg.follows_outside_link;
    to_c_result(arg.locate_with(flags, text).and_then(|location| match location {
        Location::Packed(node) => zeroed(out).map(|out| status::stat(node, out)).map(|()| Some(0)),
        Location::Absent => Err(Errno::NOENT),
        Location::Buffered { .. } => match buffered_status(arg, flags)? {
            Some(known) => {
                zeroed(out).map(|out| status::cached_stat(&known, out)).map(|()| Some(0))
            }
            None => Ok(None),
        },
        Location::Cached(cache) if asks_cache => {
            match cache.link().and_then(|it| it.status(text)) {
                Some(known) => {
                    zeroed(out).map(|out| status::cached_stat(&known, out)).map(|()| Some(0))
                }
                None => Ok(None),
            }
        }
        _ => Ok(None),
    }))
}

/// For a file whose contents have not reached the shared file system yet.
#[cold]
fn buffered_status(arg: &mut PathArg, flags: c_int) -> Result<Option<Status>> {
    let data = arg.ask_coordinator("look", flags, None)?.map(|reply| reply.data);
    let Some(Ok(numbers)) = data.map(|it| bytemuck::try_pod_read_unaligned::<[i64; 4]>(&it)) else {
        return Ok(None);
    };
    let ([size, mode, seconds, fraction], real) = (numbers, rustix::fs::stat(arg.path())?.into());
    let (size, modified) = (size as u64, [seconds, fraction]);
    Ok(Some(Status { size, blocks: size.div_ceil(512), mode: mode as u32, modified, ..real }))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_statx(
    arg: &mut PathArg,
    flags: c_int,
    out: Option<&mut MaybeUninit<libc::statx>>,
) -> c_long {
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

/// Answers 0 for anything that the library serves.
#[unsafe(no_mangle)]
extern "C" fn stoker_lookup(arg: &mut PathArg, flags: c_int) -> c_long {
    with_node(arg, flags, |_| Ok(0))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_access(arg: &mut PathArg, mode: c_int, flags: c_int) -> c_long {
    with_node(arg, flags, |node| {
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
    })
}

/// # Safety
/// `out` has room for `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_readlink(arg: &mut PathArg, out: *mut u8, size: usize) -> c_long {
    let by_descriptor = if arg.folder == libc::AT_FDCWD { 0 } else { libc::AT_EMPTY_PATH };
    to_c_result(arg.locate(libc::AT_SYMLINK_NOFOLLOW | by_descriptor).and_then(|location| {
        let target = match location {
            Location::OwnLink(node) => node.path(),
            Location::Packed(link) if link.kind() == Kind::Symlink && size > 0 => {
                link.pack.index.link_target(link.entry()).into()
            }
            Location::Packed(_) => return Err(Errno::INVAL),
            Location::Buffered { .. } => {
                return arg.ask_coordinator("look", libc::AT_SYMLINK_NOFOLLOW, None).map(|_| None);
            }
            Location::Absent => return Err(Errno::NOENT),
            _ => return Ok(None),
        };
        // SAFETY: as the caller promises.
        let out = unsafe { buffer(out, size.min(target.len()))? };
        out.copy_from_slice(&target[..out.len()]);
        Ok(Some(out.len() as c_long))
    }))
}

/// Answers 0, and redirects `arg` to the path without links.
#[unsafe(no_mangle)]
extern "C" fn stoker_realpath(arg: &mut PathArg) -> c_long {
    arg.follows_outside_link = true;
    to_c_result(arg.locate(0).and_then(|location| {
        let path = match location {
            Location::Packed(node) => node.path(),
            Location::Absent => return Err(Errno::NOENT),
            Location::Buffered { .. } => match arg.ask_coordinator("realpath", 0, None)? {
                Some(reply) if reply.action == Action::Done => reply.path,
                _ => return Ok(None),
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
    let located = match change {
        Change::Alter => arg.locate(by_descriptor),
        Change::AlterLink => arg.locate(by_descriptor | libc::AT_SYMLINK_NOFOLLOW),
        _ => arg.locate_name(),
    };
    let permitted = located.and_then(|at| changes::permit(change, &at, arg.path()));
    to_c_result(permitted.map(|()| arg.announce(change)).map(|()| None))
}

/// For a change that no mount can refuse, or has not.
#[unsafe(no_mangle)]
extern "C" fn stoker_announce(arg: &mut PathArg, change: Change) {
    arg.announce(change);
}

#[unsafe(no_mangle)]
extern "C" fn stoker_chdir(arg: &mut PathArg, flags: c_int) -> c_long {
    arg.follows_outside_link = true;
    let is_buffered =
        !buffer::all().is_empty() && matches!(arg.locate(flags), Ok(Location::Buffered { .. }));
    if is_buffered {
        return to_c_result(arg.ask_coordinator("settle", 0, None).map(|_| None));
    }
    with_node(arg, flags, |node| cwd::enter(node).map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_cwd_changed() {
    cwd::changed();
}

/// Answers 0, and redirects `arg` to the working directory.
#[unsafe(no_mangle)]
extern "C" fn stoker_getcwd(arg: &mut PathArg) -> c_long {
    match mounts::all().first().filter(|_| !cwd::is_real()).map(|_| cwd::current()) {
        Some(Ok(Cwd::Served(node))) => to_c_result(arg.redirect(&node.path()).map(|()| Some(0))),
        Some(Err(error)) => to_c_result(Err(error)),
        _ => PASS,
    }
}

/// Whether a walk from this path without links can meet a mount.
#[unsafe(no_mangle)]
extern "C" fn stoker_overlaps_mount(arg: &PathArg) -> bool {
    let path = arg.path().strip_suffix(b"/").unwrap_or(arg.path());
    mounts::all().iter().any(|mount| mount.is_below(path) || is_within(path, &mount.real))
        || buffer::overlapping(path).is_some()
}
