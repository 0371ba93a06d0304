//! The functions that libc/stoker.h declares. Each answers with a result, a negated errno, or
//! `PASS` if the call is not the library's to serve.

mod descriptors;
mod malloc;
mod open;
mod outputs;
mod path_arg;
mod paths;
mod processes;
mod programs;

use std::ffi::c_long;
use std::mem::MaybeUninit;

use crate::Result;

const PASS: c_long = c_long::MIN;

#[inline]
fn to_c_result(outcome: Result<Option<c_long>>) -> c_long {
    outcome.map_or_else(|error| -c_long::from(error.raw_os_error()), |value| value.unwrap_or(PASS))
}

/// # Safety
/// `start` is null, or has room for `length` bytes that nothing else uses during the call.
#[inline]
unsafe fn buffer<'a>(start: *mut u8, length: usize) -> Result<&'a mut [u8]> {
    match start.is_null() {
        _ if length > isize::MAX as usize => Err(crate::Errno::INVAL),
        true if length > 0 => Err(crate::Errno::FAULT),
        true => Ok(&mut []),
        // SAFETY: as the caller promises. Bytes are only written, or read after being written.
        false => Ok(unsafe { std::slice::from_raw_parts_mut(start, length) }),
    }
}

/// Zeroes a C structure for filling in.
#[inline]
fn zeroed<T: CRecord>(out: Option<&mut MaybeUninit<T>>) -> Result<&mut T> {
    let out = out.ok_or(crate::Errno::FAULT)?;
    *out = MaybeUninit::zeroed();
    // SAFETY: a `CRecord` holds only integers.
    Ok(unsafe { out.assume_init_mut() })
}

trait CRecord {}
impl CRecord for libc::stat {}
impl CRecord for libc::statx {}
impl CRecord for libc::statfs64 {}
