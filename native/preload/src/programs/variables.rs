//! Gives the loader of a new program its own LD_LIBRARY_PATH and LD_PRELOAD, and then hides them:
//! they name one node's tree, and the program may pass its environment to another node.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};

use once_cell::race::OnceBox;

pub const LIBRARY_PATH: &[u8] = b"LD_LIBRARY_PATH=";
pub const PRELOAD: &[u8] = b"LD_PRELOAD=";
/// Goes before a variable as the program was meant to have it.
const GIVEN: &[u8] = b"STOKER_GIVEN_";

pub type Word<'a> = Cow<'a, CStr>;

static STARTED_WITH: OnceBox<Vec<u8>> = OnceBox::new();

/// LD_LIBRARY_PATH as this process's loader has it, whatever the program has set since.
pub fn own_library_path() -> &'static [u8] {
    STARTED_WITH.get().map_or(&[], Vec::as_slice)
}

/// `key` ends in `=`. The loader takes the last of several.
pub fn value<'a>(variables: &'a [Word], key: &[u8]) -> Option<&'a [u8]> {
    variables.iter().rev().find_map(|variable| variable.to_bytes().strip_prefix(key))
}

/// Sets a variable until the new program's `restore`.
pub fn set_for_loader(variables: &mut Vec<Word>, key: &[u8], new: &[u8]) {
    let given = word([GIVEN, key, value(variables, key).unwrap_or_default()].concat());
    variables.retain(|variable| !variable.to_bytes().starts_with(key));
    variables.extend([word([key, new].concat()), given]);
}

pub fn word<'a>(bytes: impl Into<Vec<u8>>) -> Word<'a> {
    Cow::Owned(CString::new(bytes).unwrap_or_default())
}

/// Undoes `set_for_loader` in place. bash replaces setenv with one that is not ready this early.
///
/// # Safety
/// `array` is the process's environment, and no other thread uses it.
pub unsafe fn restore(array: *mut *const c_char) {
    // SAFETY: the array holds C strings, and ends with null.
    let all = (0..).map_while(|n| unsafe { Some(CStr::from_ptr((*array.add(n)).as_ref()?)) });
    let mut variables = Vec::from_iter(all.map(Cow::Borrowed));
    if let Some(path) = value(&variables, LIBRARY_PATH) {
        let _ = STARTED_WITH.set(Box::new(path.into()));
    }
    for key in [LIBRARY_PATH, PRELOAD] {
        let saved = [GIVEN, key].concat();
        let is_saved = |it: &Word| it.to_bytes().starts_with(&saved);
        let Some(&Cow::Borrowed(given)) = variables.iter().find(|it| is_saved(it)) else {
            continue;
        };
        variables.retain(|it| !is_saved(it) && !it.to_bytes().starts_with(key));
        if given.count_bytes() > saved.len() {
            variables.push(Cow::Borrowed(&given[GIVEN.len()..]));
        }
        let pointers = variables.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]);
        // SAFETY: the array has only become shorter, and its strings are the old ones.
        pointers.enumerate().for_each(|(n, pointer)| unsafe { *array.add(n) = pointer });
    }
}
