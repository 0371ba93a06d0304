//! Passes the mounts and caches on to a program that is started with a cleaned environment, as by `env -i`.
//! Without them it would silently read the folder that a mount hides.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;

use once_cell::race::OnceBox;

const PREFIXES: [&[u8]; 2] = [b"STOKER_MOUNT_", b"STOKER_CACHE_"];
/// An environment that has one of these describes its own mounts, as that of a nested run does.
const FIRST_MOUNTS: [&[u8]; 2] = [b"STOKER_MOUNT_0_PATH=", b"STOKER_CACHE_0_REAL="];
const OPT_OUT: &CStr = c"STOKER_RESTORE_ENV=0";

/// What this process was started with.
struct Inherited {
    mount_variables: Vec<CString>,
    library: Vec<u8>,
}

static INHERITED: OnceBox<Inherited> = OnceBox::new();

/// What a child's environment lacks.
#[derive(Default)]
pub struct Missing {
    pub mount_variables: &'static [CString],
    /// `NAME=value` for each of the loader's variables that must be extended.
    pub loader_variables: Vec<Vec<u8>>,
}

/// Saves the variables before the program can clear them. `library` is the path of this library.
pub fn remember(library: &[u8]) {
    let ours = std::env::vars_os().filter(|(name, _)| is_ours(name.as_bytes()));
    let joined = ours.map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
    let mount_variables: Vec<_> = joined.filter_map(|text| CString::new(text).ok()).collect();
    if !mount_variables.is_empty() {
        let _ = INHERITED.set(Box::new(Inherited { mount_variables, library: library.into() }));
    }
}

/// `None` if a child with these variables sees the mounts, or is meant not to.
pub fn missing_from<'a>(given: impl Iterator<Item = &'a CStr> + Clone) -> Option<Missing> {
    let Inherited { mount_variables, library } = INHERITED.get()?;
    if given.clone().any(|variable| variable == OPT_OUT) {
        return None;
    }
    // The loader takes the last of several.
    let value = |key| given.clone().filter_map(|text| text.to_bytes().strip_prefix(key)).last();
    let extended = |key, item: &[u8]| match value(key).unwrap_or_default() {
        b"" => [key, item].concat(),
        old => [key, old, b":", item].concat(),
    };
    let mut missing = Missing::default();
    if FIRST_MOUNTS.iter().all(|&first| value(first).is_none()) {
        missing.mount_variables = mount_variables;
    }
    let (folder, name) = split_path(library);
    let mut preloaded = value(b"LD_PRELOAD=").unwrap_or_default().split(|b| b": ".contains(b));
    // LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not.
    let has_space = folder.contains(&b' ');
    if !preloaded.any(|path| split_path(path).1 == name) {
        let item = if has_space { name } else { library };
        missing.loader_variables.push(extended(b"LD_PRELOAD=", item));
    }
    let mut searched = value(b"LD_LIBRARY_PATH=").unwrap_or_default().split(|&b| b == b':');
    if has_space && !searched.any(|path| path == folder) {
        missing.loader_variables.push(extended(b"LD_LIBRARY_PATH=", folder));
    }
    (missing.mount_variables.len() + missing.loader_variables.len() > 0).then_some(missing)
}

impl Missing {
    /// Whether a variable of the child's gives way to one of these.
    pub fn replaces(&self, variable: &[u8]) -> bool {
        let name = |text| <[u8]>::split(text, |&byte| byte == b'=').next();
        (is_ours(variable) && !self.mount_variables.is_empty())
            || self.loader_variables.iter().any(|ours| name(ours) == name(variable))
    }

    /// A shell command that runs `command` in a second shell, which has these variables.
    pub fn wrap_command(&self, command: &[u8]) -> Vec<u8> {
        let mounts = self.mount_variables.iter().map(CString::as_bytes);
        let variables = mounts.chain(self.loader_variables.iter().map(Vec::as_slice));
        let assignments = variables.map(shell_quoted).collect::<Vec<_>>().join(&b' ');
        [b"export ", &assignments[..], b"; exec /bin/sh -c ", &shell_quoted(command), b" sh"]
            .concat()
    }
}

fn is_ours(variable: &[u8]) -> bool {
    PREFIXES.iter().any(|prefix| variable.starts_with(prefix))
}

fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', path).map_or((b"", path), |slash| (&path[..slash], &path[slash + 1..]))
}

fn shell_quoted(text: &[u8]) -> Vec<u8> {
    let escaped = text.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&b"'\\''"[..]);
    [b"'", &escaped[..], b"'"].concat()
}
