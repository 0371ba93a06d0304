//! Calls that take a descriptor.

use std::ffi::{c_int, c_long, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{MapFlags, ProtFlags};
use stoker_format::Kind;

use super::{PASS, buffer, to_c_result, zeroed};
use crate::descriptors::file::{OpenFile, Target};
use crate::descriptors::locks::{
    LockApi, {self},
};
use crate::descriptors::{
    asynchronous, handover, listing, live, mapping, parked, shadows, table, written,
};
use crate::paths::{announcements, changes};
use crate::store::{datasets, status};
use crate::sys::process;
use crate::{Errno, Result};

#[inline]
fn with_file(fd: c_int, serve: impl FnOnce(&OpenFile) -> Result<Option<c_long>>) -> c_long {
    match table::file(fd) {
        Some(file) => to_c_result(file.and_then(|file| serve(&file))),
        None => to_c_result(written::catch_up(fd).map(|()| None)),
    }
}

/// Answers 0 for an open descriptor of the library's.
#[unsafe(no_mangle)]
extern "C" fn stoker_check_fd(fd: c_int) -> c_long {
    with_file(fd, |_| Ok(Some(0)))
}

/// The same for a call that is about more than a file's bytes. A dataset's is left to the kernel.
#[unsafe(no_mangle)]
extern "C" fn stoker_check_packed(fd: c_int) -> c_long {
    to_c_result(handover::node(fd).transpose().map(|node| node.map(|_| 0)))
}

/// Refuses to change the status of a file in a mount.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_check_alter(fd: c_int) -> c_long {
    let is_in_source = || {
        datasets::all().iter().any(|it| it.mount.is_some())
            && announcements::dataset_of(fd).is_some_and(|(dataset, _)| dataset.mount.is_some())
    };
    to_c_result(handover::node(fd).transpose().and_then(|node| {
        if node.is_some() || is_in_source() { Err(Errno::ROFS) } else { Ok(None) }
    }))
}

/// # Safety
/// `out` has room for `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_read(fd: c_int, out: *mut u8, length: usize) -> c_long {
    with_file(fd, |file| {
        // SAFETY: as the caller promises.
        let out = unsafe { buffer(out, length)? };
        let got = match file.live() {
            None => file.read(out).transpose(),
            Some(live) => live::read(fd, file, live, out),
        };
        Ok(got?.map(|got| got as c_long))
    })
}

/// # Safety
/// `out` has room for `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_pread(fd: c_int, out: *mut u8, length: usize, offset: i64) -> c_long {
    with_file(fd, |file| {
        let offset = u64::try_from(offset).map_err(|_| Errno::INVAL)?;
        // SAFETY: as the caller promises.
        let out = unsafe { buffer(out, length)? };
        let got = match file.live() {
            None if file.position.is_in_kernel() => file.check_readable().map(|()| None),
            None => file.read_at(offset, out).map(Some),
            Some(live) => live::read_at(fd, file, live, offset, out),
        };
        Ok(got?.map(|got| got as c_long))
    })
}

#[unsafe(no_mangle)]
extern "C" fn stoker_seek(fd: c_int, distance: i64, whence: c_int) -> c_long {
    with_file(fd, |file| {
        let is_sized =
            whence != libc::SEEK_SET && whence != libc::SEEK_CUR && file.kind() == Kind::File;
        file.live().filter(|_| is_sized).map(|live| live::is_served(fd, live)).transpose()?;
        Ok(file.seek(distance, whence).transpose()?.map(|at| at as c_long))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn stoker_fstat(fd: c_int, out: Option<&mut MaybeUninit<libc::stat>>) -> c_long {
    if let Some(found) = written::status(fd) {
        return to_c_result(
            zeroed(out).map(|out| status::real_stat(&found, out)).map(|()| Some(0)),
        );
    }
    with_file(fd, |file| {
        match &file.target {
            Target::Packed(node) => status::stat(*node, zeroed(out)?),
            Target::Live(live) if !live::is_served(fd, live)? => return Ok(None),
            Target::Live(live) => status::real_stat(live.status(), zeroed(out)?),
        }
        Ok(Some(0))
    })
}

#[unsafe(no_mangle)]
extern "C" fn stoker_close(fd: c_int) -> c_long {
    written::before_close(fd);
    to_c_result(table::close(fd).transpose().map(|closed| closed.map(|()| 0)))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_forget(first: c_int, last: c_int) {
    table::forget(first, last);
    written::watch::forget(first, last);
}

#[unsafe(no_mangle)]
extern "C" fn stoker_close_on_exec(first: c_int, last: c_int) {
    if !process::in_vfork_child() {
        let table = table::lock();
        for (fd, _) in table::open_slots().filter(|(fd, _)| (first..=last).contains(fd)) {
            let _ = table.set_close_on_exec(fd, true);
        }
    }
}

/// Answers 1 with the next entry, or 0 at the end.
#[unsafe(no_mangle)]
extern "C" fn stoker_next_entry(fd: c_int, out: &mut libc::dirent64) -> c_long {
    with_file(fd, |folder| listing::next(fd, folder, out).map(|found| Some(found.into())))
}

/// # Safety
/// As for mmap.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_mmap(
    address: *mut c_void,
    length: usize,
    protection: u32,
    flags: u32,
    fd: c_int,
    offset: i64,
) -> c_long {
    with_file(fd, |file| {
        let request = mapping::MmapArguments {
            address,
            length,
            protection: ProtFlags::from_bits_retain(protection),
            flags: MapFlags::from_bits_retain(flags),
            offset: u64::try_from(offset).map_err(|_| Errno::INVAL)?,
        };
        if file.is_write_only() {
            return Err(Errno::ACCESS);
        }
        // SAFETY: as the caller promises.
        unsafe { mapping::map(fd, file, &request) }.map(|start| start.map(|start| start as c_long))
    })
}

/// Before the program unmaps these bytes, or changes their mapping in another way.
#[unsafe(no_mangle)]
extern "C" fn stoker_before_remap(start: usize, length: usize, is_unmapped: bool) {
    shadows::before_change(start..start.saturating_add(length), is_unmapped);
}

/// The process has asked for an io_uring or an AIO context.
#[unsafe(no_mangle)]
extern "C" fn stoker_begin_asynchronous() {
    asynchronous::begin();
}

/// glibc's own threads are about to read from `fd`.
#[unsafe(no_mangle)]
extern "C" fn stoker_before_aio(fd: c_int) {
    asynchronous::prepare(fd);
}

/// Makes `fd` one that the kernel can read, and passes.
#[unsafe(no_mangle)]
extern "C" fn stoker_hand_to_kernel(fd: c_int) -> c_long {
    let handed =
        if table::is_ours(fd) { handover::hand_to_kernel(fd) } else { written::keep_real(fd) };
    to_c_result(handed.map(|()| None))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_dup3(fd: c_int, new: c_int, flags: c_int) -> c_long {
    let is_valid = fd >= 0 && new >= 0 && fd != new && flags & !libc::O_CLOEXEC == 0;
    if !is_valid || !(table::is_ours(fd) || table::is_ours(new)) {
        return PASS;
    }
    if process::in_vfork_child() {
        return stoker_hand_to_kernel(fd);
    }
    let is_served = table::is_ours(fd);
    to_c_result(
        table::duplicate_onto(fd, new, flags != 0).and_then(|()| {
            Ok(Some(if is_served { handover::if_standard(new)? } else { new }.into()))
        }),
    )
}

/// Locks are answered in C. `argument` is an integer.
#[unsafe(no_mangle)]
extern "C" fn stoker_fcntl(fd: c_int, command: c_int, argument: c_int) -> c_long {
    const SETTABLE: c_int = libc::O_APPEND | libc::O_NONBLOCK | libc::O_DIRECT | libc::O_NOATIME;
    if !table::is_ours(fd) {
        return PASS;
    }
    if process::in_vfork_child() {
        let passes_on = command == libc::F_DUPFD || (command, argument) == (libc::F_SETFD, 0);
        return if passes_on { stoker_hand_to_kernel(fd) } else { PASS };
    }
    let value = match command {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC if argument >= 0 => {
            let new = table::lock().duplicate(fd, argument, command == libc::F_DUPFD_CLOEXEC);
            new.and_then(handover::if_standard)
        }
        libc::F_SETFD => {
            table::lock().set_close_on_exec(fd, argument & libc::FD_CLOEXEC != 0).map(|()| 0)
        }
        libc::F_GETFD | libc::F_GETFL | libc::F_SETFL => table::slot(fd).map(|slot| {
            let flags = slot.file.flags.load(Relaxed);
            match command {
                libc::F_GETFD => slot.close_on_exec.into(),
                libc::F_GETFL => flags,
                _ => {
                    slot.file.flags.store(flags & !SETTABLE | argument & SETTABLE, Relaxed);
                    0
                }
            }
        }),
        _ if stoker_check_packed(fd) == PASS => return PASS,
        _ => Err(Errno::INVAL),
    };
    to_c_result(value.map(|value| Some(value.into())))
}

/// Refuses a write to a file that was opened for writing. The kernel refuses the others.
#[unsafe(no_mangle)]
extern "C" fn stoker_check_write(fd: c_int) -> c_long {
    match table::file(fd) {
        // A child of vfork may have given the number to another file.
        Some(Ok(file)) if file.is_for_writing() && !process::in_vfork_child() => {
            to_c_result(Err(changes::refuse(true)))
        }
        _ => PASS,
    }
}

/// Succeeds only if it would change nothing.
#[unsafe(no_mangle)]
extern "C" fn stoker_truncate(fd: c_int, length: i64) -> c_long {
    with_file(fd, |file| match file.is_for_writing() {
        true if length as u64 == file.size() => Ok(Some(0)),
        true => Err(changes::refuse(true)),
        false => Err(Errno::INVAL),
    })
}

/// Locking libraries set the mode of their file, and go on only if the error is EPERM.
#[unsafe(no_mangle)]
extern "C" fn stoker_chmod(fd: c_int, mode: libc::mode_t) -> c_long {
    let Some(Ok(file)) =
        table::file(fd).filter(|it| it.as_ref().is_ok_and(|it| it.is_for_writing()))
    else {
        return stoker_check_alter(fd);
    };
    let own = match &file.target {
        Target::Packed(node) => node.entry().mode.into(),
        Target::Live(live) => live.status().mode,
    };
    to_c_result(if (mode ^ own) & 0o7777 == 0 { Ok(Some(0)) } else { Err(Errno::PERM) })
}

/// Answers 0, and sets `target` to the descriptor to lock in place of `fd`, or to -1.
#[unsafe(no_mangle)]
extern "C" fn stoker_lock_target(
    fd: c_int,
    api: LockApi,
    exclusive: bool,
    target: &mut c_int,
) -> c_long {
    with_file(fd, |file| {
        if file.is_path_only() {
            return Err(Errno::BADF);
        }
        *target = locks::target(file, fd, api, exclusive)?.unwrap_or(-1);
        Ok(Some(0))
    })
}

/// `fd` is the kernel's own descriptor of the file that is about to be locked.
#[unsafe(no_mangle)]
extern "C" fn stoker_before_lock(fd: c_int, is_exclusive: bool) {
    if fd >= 0 && !datasets::all().is_empty() && !process::in_vfork_child() {
        announcements::before_lock(fd, is_exclusive);
    }
}

/// Whether any descriptor has become free.
#[unsafe(no_mangle)]
extern "C" fn stoker_close_parked() -> bool {
    !process::in_vfork_child() && parked::close_all()
}
