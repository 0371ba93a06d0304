//! The functions that libc/recorder.h declares.

mod hooks;

use std::ffi::{CStr, c_char, c_int};

use bytemuck::Zeroable;
use stoker_interpose::submission;

use crate::layout::{Phase, Step};
use crate::summary::{
    Summary, {self},
};
use crate::{command, control, opens, phases, place, process, recorder, threads};

/// The window of a process that is recorded from its start.
const FIRST_WINDOW: u32 = 1;

/// # Safety
/// `start` is a C string that outlives the call.
unsafe fn text<'a>(start: *const c_char) -> &'a [u8] {
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(start) }.to_bytes()
}

#[unsafe(no_mangle)]
extern "C" fn recorder_start(store_serves: Option<extern "C" fn(c_int) -> bool>) {
    process::note_start();
    if let Some(serves) = store_serves {
        process::use_store(serves);
    }
    opens::read_environment();
    if let Some((control, folder)) = control::become_leader().zip(place::folder()) {
        control.switch(FIRST_WINDOW, &folder, process::variable(c"STOKER_TRACE").is_some());
    }
    // The store does this itself, once it has read its variables.
    if store_serves.is_none() && submission::is_submitter() {
        // SAFETY: neither sbatch nor salloc has a thread before its main.
        unsafe { submission::leave_run() };
    }
    // SAFETY: the handler is a plain function, and the library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) };
}

#[unsafe(no_mangle)]
extern "C" fn recorder_publish() {
    threads::outermost(|| {
        recorder::publish();
        Some(())
    });
}

extern "C" fn after_fork_in_child() {
    threads::after_fork();
    process::note_start();
    recorder::restart_after_fork();
    // A worker may read through an inherited mapping, and never make a call.
    if phases::has_mapped() {
        threads::outermost(|| {
            recorder::with(|recorder| {
                recorder.ask_for_sampling();
                Some(())
            })
        });
    }
}

#[unsafe(no_mangle)]
extern "C" fn prepare_for_bare_fork() {}

#[unsafe(no_mangle)]
extern "C" fn resume_after_bare_fork() {
    after_fork_in_child();
}

#[unsafe(no_mangle)]
extern "C" fn prepare_for_vfork() {
    stoker_interpose::before_vfork();
}

/// # Safety
/// `folder` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn recorder_switch(window: u32, folder: *const c_char, traces: bool) -> bool {
    // SAFETY: as the caller promises.
    let folder = unsafe { text(folder) };
    control::become_leader().map(|control| control.switch(window, folder, traces)).is_some()
        && (window == control::OFF || threads::outermost(|| recorder::with(|_| Some(()))).is_some())
}

/// # Safety
/// `words` has `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn recorder_command(words: *const u8, length: usize) {
    // SAFETY: as the caller promises.
    command::set_redacted(unsafe { std::slice::from_raw_parts(words, length) });
}

#[unsafe(no_mangle)]
extern "C" fn recorder_step(samples: u64, wait_ns: u64) {
    let step = Step { end_ns: process::now_ns(), samples, wait_ns, ..Step::zeroed() };
    threads::outermost(|| {
        recorder::with(|recorder| recorder.counters.append(recorder.window, step, &[]))
    });
}

#[unsafe(no_mangle)]
extern "C" fn recorder_phase(phase: &Phase) {
    threads::outermost(|| recorder::with(|recorder| recorder.counters.append(0, *phase, &[])));
}

/// # Safety
/// `paths` and `folders` are arrays of C strings that end with null. `offsets` has a number for
/// each path.
#[unsafe(no_mangle)]
unsafe extern "C" fn recorder_summarize(
    paths: *const *const c_char,
    offsets: *const usize,
    window: u32,
    folders: *const *const c_char,
    out: &mut Summary,
) {
    let texts = |array: *const *const c_char| {
        // SAFETY: as the caller promises.
        (0..).map_while(move |n| unsafe { (*array.add(n)).as_ref().map(|start| text(start)) })
    };
    // SAFETY: as the caller promises.
    let places = texts(paths).enumerate().map(|(n, path)| (path, unsafe { *offsets.add(n) }));
    *out = summary::summarize(places, window, &texts(folders).collect::<Vec<_>>());
}
