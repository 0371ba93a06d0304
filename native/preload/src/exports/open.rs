//! `open`, and every call that comes down to it.

use std::ffi::{c_int, c_long};

use rustix::fd::RawFd;
use rustix::fs::{self, FileType, Mode, OFlags};
use stoker_format::Kind;
use stoker_protocol::datasets::{is_code, join};

use super::outputs::await_backlog_around;
use super::path_arg::PathArg;
use super::to_c_result;
use crate::descriptors::file::{OpenFile, Target};
use crate::descriptors::{asynchronous, handover, live, locks, parked, table};
use crate::paths::changes::{self, Change};
use crate::paths::{Location, dataset, outputs};
use crate::store::datasets::Dataset;
use crate::store::node::Inode;
use crate::store::outputs as roots;
use crate::sys::text::PathBuffer;
use crate::sys::{make_folders, process};
use crate::{Errno, Result};

#[derive(Clone, Copy)]
struct OpenFlags(c_int);

impl OpenFlags {
    fn has(self, wanted: c_int) -> bool {
        self.0 & wanted == wanted
    }

    fn must_be_new(self) -> bool {
        self.has(libc::O_CREAT | libc::O_EXCL)
    }

    fn keeps_link(self) -> bool {
        self.has(libc::O_NOFOLLOW) || self.must_be_new()
    }

    fn writes(self) -> bool {
        self.0 & (libc::O_ACCMODE | libc::O_TRUNC) != libc::O_RDONLY
    }

    fn may_change(self) -> bool {
        self.writes() || self.has(libc::O_CREAT)
    }

    /// The kernel's own objections to opening something of this kind.
    fn check(self, kind: FileType) -> Result<()> {
        match kind {
            _ if self.must_be_new() => Err(Errno::EXIST),
            FileType::Directory if self.may_change() && !self.has(libc::O_TMPFILE) => {
                Err(Errno::ISDIR)
            }
            FileType::Directory => Ok(()),
            _ if self.has(libc::O_DIRECTORY) => Err(Errno::NOTDIR),
            FileType::Symlink if !self.has(libc::O_PATH) => Err(Errno::LOOP),
            _ => Ok(()),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn stoker_open(arg: &mut PathArg, mut flags: c_int) -> c_long {
    if flags & !live::PLAIN_FLAGS == 0
        && let Some((dataset, sighting)) = dataset::at_hand(arg.folder, arg.path())
        && let Some(opened) = live::open_packed(dataset, sighting, flags)
    {
        return to_c_result(opened.map(|fd| Some(fd.into())));
    }
    if flags & libc::O_PATH != 0 {
        flags &= libc::O_PATH | libc::O_CLOEXEC | libc::O_DIRECTORY | libc::O_NOFOLLOW;
    }
    to_c_result(open(arg, OpenFlags(flags)).map(|fd| fd.map(c_long::from)))
}

#[inline]
fn open(arg: &mut PathArg, flags: OpenFlags) -> Result<Option<RawFd>> {
    let text = &mut PathBuffer::new();
    if flags.has(libc::O_CREAT) && arg.path().ends_with(b"/") {
        return match arg.locate_name(text)? {
            Location::Packed(_) | Location::Absent => Err(Errno::ISDIR),
            Location::Live { dataset, .. } if dataset.mount.is_some() => {
                dataset.status_for_change(text).and(Err(Errno::ISDIR))
            }
            Location::Output(root) => arg.in_output(root, text).settle(false).map(|()| None),
            _ => Ok(None),
        };
    }
    if flags.must_be_new()
        && !roots::all().is_empty()
        && let Some(opened) = outputs::open::stand_in(arg.path(), flags.0, arg.mode)
    {
        return opened.map(Some);
    }
    let location =
        arg.locate_with(if flags.keeps_link() { libc::AT_SYMLINK_NOFOLLOW } else { 0 }, text)?;
    match location {
        Location::Packed(node) => return open_in_snapshot(arg, node, flags),
        Location::Live { dataset, .. } if !flags.may_change() => {
            return live::open(dataset, text, flags.0, arg.is_final);
        }
        Location::Live { dataset, .. } if dataset.mount.is_some() => {
            return open_source_for_change(arg, dataset, text, flags);
        }
        Location::Absent if flags.has(libc::O_CREAT) => {
            return Err(changes::refuse_at(arg.path(), false));
        }
        Location::Absent => return Err(Errno::NOENT),
        Location::Output(root) => {
            let open = || outputs::open::open(arg.in_output(root, text), flags.0, arg.mode);
            return match open() {
                Err(Errno::MFILE) if !process::in_vfork_child() && parked::close_all() => open(),
                opened => opened,
            };
        }
        _ if flags.may_change() && changes::is_loader_link(arg.path()) => {
            return Err(Errno::ACCESS);
        }
        _ if flags.may_change() => {
            matches!(location, Location::Live { .. })
                .then(|| await_backlog_around(text))
                .transpose()?;
            arg.announce(Change::Write);
        }
        _ => {}
    }
    match location {
        Location::Redirected(redirected) if flags.has(libc::O_CREAT) => {
            changes::make_implied_folders(&redirected, arg.path()).map(|()| None)
        }
        _ => Ok(None),
    }
}

#[inline]
fn open_in_snapshot(arg: &mut PathArg, node: Inode, flags: OpenFlags) -> Result<Option<RawFd>> {
    let (entry, name) = (node.entry(), || node.pack.index.name(node.entry()));
    flags.check(FileType::from_raw_mode(entry.mode.into()))?;
    if node.kind() == Kind::Directory && flags.has(libc::O_TMPFILE) {
        return open_temporary(arg, node.writes_folder());
    }
    let read_start =
        |out: &mut [u8]| OpenFile::new(Target::Packed(node), libc::O_RDONLY).read_at(0, out);
    if flags.writes()
        && (node.mount.writes.is_none()
            || !locks::may_open_for_writing(name(), entry.size, flags.0, read_start)?)
    {
        return Err(changes::refuse(true));
    }
    if process::in_vfork_child() {
        return handover::open_unrecorded(node, flags.0).map(Some);
    }
    let fd = handover::if_standard(table::open(Target::Packed(node), flags.0)?)?;
    asynchronous::after_open(fd, flags.0, || is_code(name()));
    Ok(Some(fd))
}

/// A checked mount takes as few changes as a snapshot does.
#[cold]
fn open_source_for_change(
    arg: &mut PathArg,
    dataset: &'static Dataset,
    absolute: &[u8],
    flags: OpenFlags,
) -> Result<Option<RawFd>> {
    let (path, writes) =
        (dataset.relative(absolute), dataset.mount.and_then(|it| it.writes.as_ref()));
    let Some(found) = dataset.status_for_change(absolute)? else {
        return Err(if flags.has(libc::O_CREAT) {
            changes::refuse_at(path, false)
        } else {
            Errno::NOENT
        });
    };
    if found.kind().is_symlink() && !flags.keeps_link() && !arg.follows_outside_link {
        arg.follows_outside_link = true;
        return open(arg, flags);
    }
    flags.check(found.kind())?;
    match found.kind() {
        FileType::Directory => return open_temporary(arg, writes.map(|it| join(it, path))),
        FileType::RegularFile => {}
        _ => return Ok(None),
    }
    if !flags.writes() {
        return live::open(dataset, absolute, flags.0 & !libc::O_CREAT, arg.is_final);
    }
    if !locks::is_lock_file(path)
        && let Some(written) = dataset::override_in_writes(dataset, absolute, true)?
    {
        return arg.redirect(&written).map(|()| None);
    }
    writes.ok_or_else(|| changes::refuse_at(path, true))?;
    let real = fs::open(absolute, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let read_start = |out: &mut [u8]| rustix::io::pread(&real, out, 0);
    if !locks::may_open_for_writing(path, found.size, flags.0, read_start)? {
        return Err(changes::refuse(true));
    }
    live::open_for_locking(dataset, path, real, flags.0).map(Some)
}

/// For O_TMPFILE. `folder` is the one that holds what is written there.
fn open_temporary(arg: &mut PathArg, folder: Option<Vec<u8>>) -> Result<Option<RawFd>> {
    let folder = folder.ok_or_else(|| changes::refuse(false))?;
    make_folders(&folder).and_then(|()| arg.redirect(&folder)).map(|()| None)
}
