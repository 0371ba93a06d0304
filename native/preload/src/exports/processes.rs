//! Start-up, and calls that start another process or program.

use std::ffi::{CStr, c_char};
use std::ptr::null;

use stoker_interpose::submission;
use stoker_protocol::counters::Counter;

use crate::descriptors::{fork, handover, written};
use crate::paths::cwd;
use crate::programs::unseen;
use crate::programs::variables::restore;
use crate::store::{datasets, environment, mounts, outputs, status};
use crate::sys::process;

/// # Safety
/// `library` is a C string: the path from which this library was loaded. `variables` is the
/// process's environment, or null.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_init(library: *const c_char, variables: *mut *const c_char) {
    if !variables.is_null() {
        // SAFETY: as the caller promises, and the program has not started yet.
        unsafe { restore(variables) };
    }
    status::remember_owner();
    mounts::read_environment();
    outputs::read_environment();
    datasets::read_environment();
    written::watch::start();
    // SAFETY: the string is as the caller promises. The handlers are plain functions, and a
    // preloaded library is never unloaded.
    unsafe {
        if !submission::is_submitter() {
            environment::remember(CStr::from_ptr(library).to_bytes());
        }
        libc::pthread_atfork(Some(fork::before_fork), None, Some(fork::after_fork_in_child));
    }
}

/// sbatch and salloc still see the run's files, but pass nothing of the run on.
///
/// # Safety
/// The program has not started yet.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_before_main() {
    unseen::note_own_start();
    if submission::is_submitter() {
        count_submission();
        cwd::make_real();
        // SAFETY: neither program has a thread before its main.
        unsafe { submission::leave_run() };
    }
}

fn count_submission() {
    let of_mount =
        || mounts::all().first()?.origin.find_agent().ok()?.map(|(_, counters)| counters);
    let counters = datasets::links().next().map(|link| link.counters).or_else(of_mount);
    counters.inspect(|counters| counters.add(Counter::Submissions, 1));
}

#[unsafe(no_mangle)]
extern "C" fn prepare_for_bare_fork() {
    fork::before_fork();
}

/// The child of `_Fork` may have libc's locks taken, so it must start no thread.
#[unsafe(no_mangle)]
extern "C" fn resume_after_bare_fork() {
    fork::resume_in_child(false);
}

#[unsafe(no_mangle)]
extern "C" fn prepare_for_vfork() {
    stoker_before_spawn();
    process::before_vfork();
}

#[unsafe(no_mangle)]
extern "C" fn stoker_before_spawn() {
    written::before_launch();
    if !process::in_vfork_child() {
        handover::prepare_for_child();
    }
}

#[unsafe(no_mangle)]
extern "C" fn stoker_before_exec() {
    written::before_launch();
    if !process::in_vfork_child() {
        handover::prepare_for_exec();
    }
    unseen::note_launch(rustix::process::getpid().as_raw_pid() as u32);
}

#[unsafe(no_mangle)]
extern "C" fn stoker_after_failed_exec() {
    unseen::note_own_start();
}

#[unsafe(no_mangle)]
extern "C" fn stoker_after_spawn(child: libc::pid_t) {
    unseen::note_launch(child as u32);
}

#[unsafe(no_mangle)]
extern "C" fn stoker_after_wait() {
    unseen::announce_ended();
}

/// # Safety
/// `array` is null, or an array of C strings that ends with null and outlives the call.
pub unsafe fn variables<'a>(array: *const *const c_char) -> impl Iterator<Item = &'a CStr> + Clone {
    // SAFETY: as the caller promises.
    (0..).map_while(move |n| unsafe {
        array.as_ref()?;
        (*array.add(n)).as_ref().map(|text| CStr::from_ptr(text))
    })
}

/// Builds in `out` an environment like `given` in which a child sees the mounts, if that fits.
/// Returns the bytes that it takes, or 0 if `given` will do.
///
/// The caller provides the memory, since a child of vfork could not free it after its exec.
///
/// # Safety
/// `given` is as for execve, and `out` has `capacity` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_child_environment(
    given: *const *const c_char,
    out: *mut *const c_char,
    capacity: usize,
) -> usize {
    // SAFETY: as the caller promises.
    let given = unsafe { variables(given) };
    let Some(missing) = environment::missing_from(given.clone()) else { return 0 };
    let kept = given.filter(|variable| !missing.replaces(variable.to_bytes())).map(CStr::as_ptr);
    let mut array: Vec<_> =
        kept.chain(missing.mount_variables.iter().map(|v| v.as_ptr())).collect();
    let text_at = (array.len() + missing.loader_variables.len() + 1) * size_of::<usize>();
    let mut text = Vec::new();
    for variable in &missing.loader_variables {
        array.push(out.wrapping_byte_add(text_at + text.len()).cast());
        text.extend(variable.iter().chain(b"\0"));
    }
    array.push(null());
    if text_at + text.len() <= capacity {
        // SAFETY: both parts fit.
        unsafe {
            out.copy_from(array.as_ptr(), array.len());
            out.byte_add(text_at).cast::<u8>().copy_from(text.as_ptr(), text.len());
        }
    }
    text_at + text.len()
}

/// The same for system and popen, which take no environment: builds a command that sets one.
///
/// # Safety
/// `given` is as for execve, `command` is a C string, and `out` has `capacity` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_child_command(
    given: *const *const c_char,
    command: *const c_char,
    out: *mut u8,
    capacity: usize,
) -> usize {
    // SAFETY: as the caller promises.
    let (given, command) = unsafe { (variables(given), CStr::from_ptr(command)) };
    let Some(missing) = environment::missing_from(given) else { return 0 };
    let mut wrapped = missing.wrap_command(command.to_bytes());
    wrapped.push(0);
    if wrapped.len() <= capacity {
        // SAFETY: it fits.
        unsafe { out.copy_from(wrapped.as_ptr(), wrapped.len()) };
    }
    wrapped.len()
}
