//! The names of the real files whose copies a process has loaded. Callers of `dladdr` keep them for good.

use std::ffi::{CStr, CString};

use once_cell::race::OnceBox;

use crate::paths::original_of;

/// A list that only grows, and takes no lock: `dladdr` is called in signal handlers.
struct OriginalName {
    name: CString,
    next: OnceBox<OriginalName>,
}

/// `None` unless `loaded` lies in a cached environment's tree.
pub fn name_of(loaded: &CStr) -> Option<&'static CStr> {
    static FIRST: OnceBox<OriginalName> = OnceBox::new();
    let (name, mut link) = (CString::new(original_of(loaded.to_bytes())?).ok()?, &FIRST);
    loop {
        let new = || Box::new(OriginalName { name: name.clone(), next: OnceBox::new() });
        match link.get_or_init(new) {
            known if known.name == name => return Some(&known.name),
            other => link = &other.next,
        }
    }
}
