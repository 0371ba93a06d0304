//! Calls in a buffered folder, and on the descriptors of its files.

use std::ffi::{CStr, c_char, c_int, c_long};

use super::path_arg::PathArg;
use super::{PASS, to_c_result};
use crate::descriptors::buffered;
use crate::paths::{
    LastLink, Location, {self},
};
use crate::store::buffer::{
    Action, BufferedRoot, {self},
};

/// Puts a call to the coordinator if a path of it is buffered. `second` is for rename and link.
///
/// # Safety
/// `verb` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_buffered(
    verb: *const c_char,
    flags: c_int,
    first: &mut PathArg,
    second: Option<&PathArg>,
) -> c_long {
    if buffer::all().is_empty() {
        return PASS;
    }
    // SAFETY: as the caller promises.
    let verb = unsafe { CStr::from_ptr(verb) }.to_str().unwrap_or_default();
    let reply = first.ask_coordinator(verb, flags, second);
    to_c_result(reply.map(|reply| reply.filter(|it| it.action == Action::Done).map(|_| 0)))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_is_buffered(arg: &mut PathArg) -> bool {
    !buffer::all().is_empty() && matches!(arg.locate(0), Ok(Location::Buffered { .. }))
}

/// Answers with the bytes of a buffered folder's entries, which `stoker_free_entries` frees.
#[unsafe(no_mangle)]
extern "C" fn stoker_list_buffered(fd: c_int, out: &mut *mut u8) -> c_long {
    if buffer::all().is_empty() || fd < 0 {
        return PASS;
    }
    // A folder that the job has removed is empty, and the kernel knows what else can be wrong.
    let entries = match paths::buffered::ask("list", 0, &[(fd, b".")], LastLink::Follow) {
        Ok(Some(reply)) if reply.action == Action::Done => reply.data,
        Err(crate::Errno::NOENT) => Vec::new(),
        _ => return PASS,
    };
    let bytes = entries.len();
    *out = Box::into_raw(entries.into_boxed_slice()).cast();
    bytes as c_long
}

/// # Safety
/// `stoker_list_buffered` gave both.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_free_entries(entries: *mut u8, bytes: usize) {
    // SAFETY: as the caller promises.
    drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(entries, bytes)) });
}

/// What to give `stoker_after_close`, if `fd` writes to a buffered file.
#[unsafe(no_mangle)]
extern "C" fn stoker_before_close(fd: c_int) -> Option<&'static BufferedRoot> {
    (!buffer::all().is_empty()).then(|| buffered::writer(fd))?.map(|(buffer, _)| buffer)
}

#[unsafe(no_mangle)]
extern "C" fn stoker_after_close(buffer: &BufferedRoot) -> c_long {
    to_c_result(buffered::after_close(buffer).map(|()| Some(0)))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_before_write(fd: c_int, bytes: usize) -> c_long {
    if buffer::all().is_empty() || fd < 0 {
        return PASS;
    }
    to_c_result(buffered::before_write(fd, bytes.min(1 << 60) as i64).map(|()| None))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_spill(fd: c_int) -> c_long {
    if buffer::all().is_empty() || fd < 0 {
        return PASS;
    }
    to_c_result(buffered::spill(fd).map(|()| None))
}
