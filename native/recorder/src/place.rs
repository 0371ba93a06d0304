//! Where a process that is recorded from its start keeps its counters.

use std::ffi::CStr;

use rustix::fs::{
    FileType, {self},
};

use crate::names::Name;
use crate::process;

/// The folder of this node's collector, if it has one. Each of the prefixes in the variable is
/// some node's choice, and the host's name completes it.
pub fn local_folder() -> Option<Name> {
    let system = rustix::system::uname();
    let prefixes = process::variable(c"STOKER_LOCAL_COUNTERS")?;
    prefixes.split(|&byte| byte == b':').find_map(|prefix| {
        let mut path = Name::new();
        for part in [prefix, system.nodename().to_bytes(), b"\0"] {
            path.try_extend_from_slice(part).ok()?;
        }
        let found = fs::lstat(CStr::from_bytes_with_nul(&path).ok()?).ok()?;
        let is_ours = found.st_uid == rustix::process::geteuid().as_raw();
        path.pop();
        (is_ours && FileType::from_raw_mode(found.st_mode).is_dir()).then_some(path)
    })
}

/// That folder, or else the one in the profile.
pub fn folder() -> Option<Name> {
    let shared = process::variable(c"STOKER_COUNTERS")?;
    local_folder().or_else(|| Name::try_from(shared).ok())
}
