//! What the wrappers of libc's functions report. Each reports a call that has succeeded.

use std::ffi::{c_char, c_int};

use stoker_interpose::in_vfork_child;

use super::text;
use crate::calls::{RecordedCall, Span};
use crate::descriptors::{
    Descriptor, IGNORED, UNKNOWN, {self},
};
use crate::layout::{Api, Direction, EntryOffset, File};
use crate::names::{
    Name, {self},
};
use crate::recorder::{
    Recorder, {self},
};
use crate::{control, opens, process, threads};

/// What stands for a start time when opens are counted and nothing is recorded.
const UNTIMED: u64 = 1;

fn since(start_ns: u64) -> Span {
    Span { start_ns, end_ns: process::now_ns() }
}

/// The time, or 0 if a call on a path need not be reported.
#[unsafe(no_mangle)]
extern "C" fn recorder_begin() -> u64 {
    control::if_recording().map_or(if opens::is_on() { UNTIMED } else { 0 }, |_| process::now_ns())
}

/// The time, or 0 if a call on this descriptor need not be reported.
#[unsafe(no_mangle)]
extern "C" fn recorder_begin_on(fd: c_int) -> u64 {
    let descriptor = control::if_recording().and_then(|_| descriptors::get(fd));
    descriptor.filter(|found| found.any_file() != IGNORED).map_or(0, |_| process::now_ns())
}

/// Reports an open, or with `fd` -1 a stat.
///
/// # Safety
/// `path` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn recorder_path(
    api: Api,
    folder: c_int,
    path: *const c_char,
    flags: c_int,
    fd: c_int,
    start_ns: u64,
) {
    let span = (start_ns != UNTIMED).then(|| since(start_ns));
    threads::outermost(|| {
        let descriptor = descriptors::get(fd).inspect(|found| found.reset(IGNORED));
        let mut buffer = Name::new();
        // SAFETY: as the caller promises.
        let name = names::absolute(folder, unsafe { text(path) }, &mut buffer);
        let name = name.filter(|_| flags & (libc::O_DIRECTORY | libc::O_PATH) == 0)?;
        if fd >= 0 && api != Api::Listing {
            opens::note(name, fd, flags);
        }
        let Some(span) = span else { return descriptor.map(|found| found.reset(UNKNOWN)) };
        if names::is_of_the_system(name) || name.len() > Name::new().capacity() {
            return None;
        }
        let is_served = process::is_served(fd);
        recorder::with(|recorder| {
            let file = recorder.file(api, name, is_served)?;
            recorder.add_call(
                file,
                if fd < 0 { RecordedCall::Stat } else { RecordedCall::Open },
                span,
            );
            let descriptor = descriptor?;
            descriptor.reset(if api == Api::Listing { IGNORED } else { UNKNOWN });
            descriptor.set_file(api, file);
            descriptor.set_position((flags & libc::O_APPEND == 0).then_some(0));
            Some(())
        })
    });
}

#[inline]
fn with_descriptor<T>(
    api: Api,
    fd: c_int,
    work: impl FnOnce(&mut Recorder, EntryOffset, &Descriptor) -> Option<T>,
) -> Option<T> {
    let descriptor = descriptors::get(fd)?;
    if descriptor.any_file() == UNKNOWN {
        adopt(api, fd, descriptor)?;
    }
    recorder::with(|recorder| {
        let file = recorder.file_of(api, descriptor)?;
        work(recorder, file, descriptor)
    })
}

/// Finds the file behind a descriptor whose opening was not seen. A job's output is left out.
#[cold]
fn adopt(api: Api, fd: c_int, descriptor: &Descriptor) -> Option<()> {
    let mut name = Name::new();
    if [libc::STDOUT_FILENO, libc::STDERR_FILENO].contains(&fd)
        || !process::is_regular_file(fd)
        || names::of_descriptor(fd, &mut name).is_none()
        || names::is_of_the_system(&name)
    {
        descriptor.reset(IGNORED);
        return None;
    }
    let is_served = process::is_served(fd);
    descriptor.set_position(None);
    recorder::with(|recorder| {
        recorder.file(api, &name, is_served).map(|file| descriptor.set_file(api, file))
    })
}

/// A negative `offset` stands for the descriptor's own.
#[unsafe(no_mangle)]
extern "C" fn recorder_transfer(
    api: Api,
    direction: Direction,
    fd: c_int,
    bytes: u64,
    offset: i64,
    start_ns: u64,
) {
    let span = since(start_ns);
    let add = |recorder: &mut Recorder, file, descriptor: &Descriptor| {
        let offset = u64::try_from(offset).unwrap_or_else(|_| {
            let position = descriptor.position().unwrap_or(0);
            match descriptor.move_to(api, position + bytes) {
                true => position,
                false => position_of(fd).saturating_sub(bytes),
            }
        });
        recorder.add_transfer(file, direction, offset, bytes, span)
    };
    threads::outermost(|| with_descriptor(api, fd, add));
}

fn position_of(fd: c_int) -> u64 {
    // SAFETY: it takes no pointer. The wrapper reports nothing from inside the recorder.
    u64::try_from(unsafe { libc::lseek(fd, 0, libc::SEEK_CUR) }).unwrap_or(0)
}

/// `position` is where a seek has led.
#[unsafe(no_mangle)]
extern "C" fn recorder_call(api: Api, call: RecordedCall, fd: c_int, position: u64, start_ns: u64) {
    let span = since(start_ns);
    let add = |recorder: &mut Recorder, file, descriptor: &Descriptor| {
        if call == RecordedCall::Seek {
            descriptor.move_to(api, position);
        }
        recorder.add_call(file, call, span);
        Some(())
    };
    threads::outermost(|| with_descriptor(api, fd, add));
}

#[unsafe(no_mangle)]
extern "C" fn recorder_mapped(fd: c_int, start_ns: u64) {
    let span = since(start_ns);
    let count = |recorder: &mut Recorder, file, _: &Descriptor| {
        recorder.add_call(file, RecordedCall::Map, span);
        (recorder.counters.at::<File>(file).maps == 1).then_some(())
    };
    threads::outermost(|| {
        with_descriptor(Api::Posix, fd, count)?;
        let file_bytes = process::recorder_size_of(fd);
        with_descriptor(Api::Posix, fd, |recorder, file, _| {
            recorder.note_mapped(file, file_bytes, span.end_ns);
            Some(())
        })
    });
}

/// Whether a `readdir` took long enough to have asked the kernel. Most answer from a buffer.
#[unsafe(no_mangle)]
extern "C" fn recorder_was_slow(start_ns: u64) -> bool {
    start_ns != UNTIMED && process::now_ns().saturating_sub(start_ns) > 2_000
}

#[unsafe(no_mangle)]
extern "C" fn recorder_listed(fd: c_int, start_ns: u64) {
    let span = since(start_ns);
    let add = |recorder: &mut Recorder| {
        let folder = descriptors::get(fd)?.file(Api::Listing);
        (folder > IGNORED).then(|| recorder.add_call(folder, RecordedCall::List, span))
    };
    threads::outermost(|| recorder::with(add));
}

/// Called before the close, since another thread may get the number as soon as it is free.
/// Returns what `recorder_closed` needs, or 0.
#[unsafe(no_mangle)]
extern "C" fn recorder_closing(api: Api, fd: c_int) -> u64 {
    let generation = descriptors::generation();
    let Some(descriptor) = descriptors::get(fd).filter(|_| !in_vfork_child()) else {
        return 0;
    };
    let file = descriptor.file(api);
    descriptor.reset(UNKNOWN);
    let is_recorded = file > IGNORED && control::if_recording().is_some();
    if is_recorded { u64::from(generation) << 32 | u64::from(file) } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn recorder_closed(closing: u64, start_ns: u64) {
    let (generation, file, span) =
        ((closing >> 32) as u32, closing as EntryOffset, since(start_ns));
    let add = |recorder: &mut Recorder| {
        (generation == descriptors::generation()).then(|| {
            recorder.add_call(file, RecordedCall::Close, span);
            recorder.note_closed(file, span.end_ns);
        })
    };
    threads::outermost(|| recorder::with(add));
}

#[unsafe(no_mangle)]
extern "C" fn recorder_forget(first: u32, last: u32) {
    if !in_vfork_child() {
        descriptors::forget(first as usize, last as usize);
    }
}

/// `new` now stands for what `fd` does.
#[unsafe(no_mangle)]
extern "C" fn recorder_duplicated(fd: c_int, new: c_int, start_ns: u64) {
    recorder_forget(new as u32, new as u32);
    let add = |recorder: &mut Recorder, file, original: &Descriptor| {
        recorder.add_call(file, RecordedCall::Duplicate, since(start_ns));
        let copy = descriptors::get(new)?;
        original.set_position(None);
        copy.set_position(None);
        copy.set_file(Api::Posix, file);
        Some(())
    };
    if start_ns != 0 {
        threads::outermost(|| with_descriptor(Api::Posix, fd, add));
    }
}
