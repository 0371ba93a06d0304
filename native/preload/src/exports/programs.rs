//! Calls that run a program or load a library.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::ptr::null;

use stoker_interpose::submission;

use super::path_arg::PathArg;
use super::processes::variables as words;
use super::to_c_result;
use crate::paths::{Location, outputs};
use crate::programs::launch::Launch;
use crate::programs::load::{self, Load};
use crate::programs::variables::{Word, word};
use crate::programs::{originals, overlay, unseen};
use crate::store::datasets;
use crate::{Errno, Result};

/// As `struct launch` in libc/stoker.h.
#[repr(C)]
struct LaunchArguments {
    path: *const c_char,
    argv: *const *const c_char,
    environment: *const *const c_char,
}

/// As in libc/stoker.h.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "C makes the values")]
enum PathSearch {
    Path,
    Name,
    NameOrShell,
}

/// Answers with the bytes that `stoker_apply_launch` needs for `plan`, unless the call will do.
///
/// # Safety
/// `call` is as for execve, and `search_path` is null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_plan_launch(
    call: &LaunchArguments,
    lookup: PathSearch,
    search_path: *const c_char,
    plan: &mut *mut Launch<'static>,
) -> c_long {
    if call.path.is_null() {
        return to_c_result(Ok(None));
    }
    // SAFETY: as the caller promises.
    let (path, search_path) = unsafe {
        (
            CStr::from_ptr(call.path).to_bytes(),
            search_path.as_ref().map(|it| CStr::from_ptr(it).to_bytes()),
        )
    };
    unseen::drain_for_program(path, (lookup != PathSearch::Path).then_some(search_path));
    if !datasets::has_programs() || submission::is_submitter() {
        return to_c_result(Ok(None));
    }
    // SAFETY: as the caller promises.
    let mut launch = unsafe {
        Launch {
            path: path.into(),
            argv: words(call.argv).map(Cow::Borrowed).collect(),
            variables: words(call.environment).map(Cow::Borrowed).collect(),
        }
    };
    let has_met_mount = lookup != PathSearch::Path && launch.search(search_path);
    to_c_result(launch.prepare(lookup == PathSearch::NameOrShell).map(|has_changed| {
        (has_changed || has_met_mount).then(|| {
            let bytes = lay_out(&launch, null()).1.len();
            *plan = Box::into_raw(Box::new(launch));
            bytes as c_long
        })
    }))
}

/// Changes `call` to the plan, which it frees. The caller provides the memory, since a child of
/// vfork could not free it after its exec.
///
/// # Safety
/// `stoker_plan_launch` made `plan`, and `out` has the bytes that it asked for, aligned to 8.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_apply_launch(
    plan: *mut Launch<'static>,
    out: *mut u8,
    call: &mut LaunchArguments,
) {
    // SAFETY: as the caller promises.
    unsafe {
        let (changed, bytes) = lay_out(&Box::from_raw(plan), out);
        out.copy_from(bytes.as_ptr(), bytes.len());
        *call = changed;
    }
}

/// The call, and the bytes that it needs at `start`: both arrays, and then the new strings.
fn lay_out(launch: &Launch, start: *const u8) -> (LaunchArguments, Vec<u8>) {
    let array_bytes = |words: &[Word]| (words.len() + 1) * size_of::<usize>();
    let environment = start.wrapping_add(array_bytes(&launch.argv));
    let texts_start = environment.wrapping_add(array_bytes(&launch.variables));
    let (mut arrays, mut texts) = (Vec::new(), word(&launch.path[..]).to_bytes_with_nul().to_vec());
    for words in [&launch.argv, &launch.variables] {
        for word in words {
            let address = match word {
                Cow::Borrowed(given) => given.as_ptr().cast(),
                Cow::Owned(new) => {
                    let address = texts_start.wrapping_add(texts.len());
                    texts.extend(new.as_bytes_with_nul());
                    address
                }
            };
            arrays.extend(address.expose_provenance().to_ne_bytes());
        }
        arrays.extend(0usize.to_ne_bytes());
    }
    let call = LaunchArguments {
        path: texts_start.cast(),
        argv: start.cast(),
        environment: environment.cast(),
    };
    (call, [arrays, texts].concat())
}

/// For execveat. Answers 0, and redirects `arg` to a full path, if the library has a part in it.
#[unsafe(no_mangle)]
extern "C" fn stoker_full_path(arg: &mut PathArg, flags: c_int) -> c_long {
    to_c_result(arg.locate(flags).and_then(|location| match location {
        Location::Packed(node) if node.kind() == stoker_format::Kind::Symlink => Err(Errno::LOOP),
        Location::Packed(node) => arg.redirect(&node.path()).map(|()| Some(0)),
        Location::Absent => Err(Errno::NOENT),
        Location::Redirected(_) | Location::Live { is_diverted: true, .. } => Ok(Some(0)),
        _ => Ok(None),
    }))
}

/// As `struct stubs` in libc/stoker.h.
#[repr(C)]
struct StubArguments {
    load: Option<Box<Load>>,
    path: [u8; 32],
}

/// Answers 0 if the loader is to get `arg` as it now is, after the `stubs` if there are any.
#[unsafe(no_mangle)]
extern "C" fn stoker_plan_load(
    arg: &mut PathArg,
    flags: c_int,
    caller: *const c_void,
    stubs: &mut StubArguments,
) -> c_long {
    to_c_result(plan_load(arg, flags, caller.expose_provenance(), stubs))
}

#[unsafe(no_mangle)]
extern "C" fn stoker_apply_overlays(load: &Load) {
    load.apply_overlays();
}

#[unsafe(no_mangle)]
extern "C" fn stoker_close_stubs(_: Box<Load>) {}

#[unsafe(no_mangle)]
extern "C" fn stoker_note_working_set() {
    overlay::before_exit();
}

/// # Safety
/// `loaded` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn stoker_original_name(loaded: *const c_char) -> *const c_char {
    // SAFETY: as the caller promises.
    originals::name_of(unsafe { CStr::from_ptr(loaded) }).map_or(loaded, CStr::as_ptr)
}

fn plan_load(
    arg: &mut PathArg,
    flags: c_int,
    caller: usize,
    stubs: &mut StubArguments,
) -> Result<Option<c_long>> {
    if arg.path().contains(&b'/') {
        outputs::settle(arg.path());
    }
    if !datasets::has_programs() || arg.path().is_empty() {
        return Ok(None);
    }
    let Some(load) = load::prepare(arg.path(), flags & libc::RTLD_NOLOAD != 0, caller)? else {
        return Ok(None);
    };
    arg.redirect(&load.name)?;
    if let Some(path) = load.stub_path() {
        stubs.path[..path.len()].copy_from_slice(&path);
        stubs.load = Some(Box::new(load));
    }
    Ok(Some(0))
}
