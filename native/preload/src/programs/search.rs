//! Finds the file that a path or a command's name stands for, in a pack or outside.

use rustix::fs::{
    Access, FileType, {self},
};
use stoker_format::Kind;

use super::cached::CachedProgram;
use crate::paths::dataset::packed_at;
use crate::paths::{LastLink, Location, locate, original_of};
use crate::store::node::Inode;
use crate::sys::text::PathBuffer;
use crate::{Errno, Result};

/// What glibc searches if PATH is not set.
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

pub enum Found {
    Packed(Inode),
    Cached(CachedProgram),
    /// The path that the kernel must be given. It may not exist.
    Real(Vec<u8>),
}

/// What a search of PATH came to.
pub struct SearchOutcome {
    pub path: Vec<u8>,
    /// libc's own search might end elsewhere, since it does not see the mounts.
    pub has_met_mount: bool,
}

pub fn find(path: &[u8]) -> Result<Found> {
    let (original, mut redirected) = (original_of(path), PathBuffer::new());
    let path = original.as_deref().unwrap_or(path);
    match locate(libc::AT_FDCWD, path, LastLink::FollowAnywhere, &mut redirected)? {
        Location::Packed(node) => Ok(Found::Packed(node)),
        Location::Absent => Err(Errno::NOENT),
        Location::Live { dataset, is_diverted } => {
            let given = if is_diverted { &redirected[..] } else { path };
            let real = || Found::Real(given.into());
            if dataset.is_environment {
                return Ok(CachedProgram::find(dataset, &redirected, given)?
                    .map_or_else(real, Found::Cached));
            }
            Ok(packed_at(dataset, &redirected, LastLink::Follow)?.map_or_else(real, Found::Packed))
        }
        Location::Redirected(_) => Ok(Found::Real(redirected.to_vec())),
        _ => Ok(Found::Real(path.into())),
    }
}

/// The packed link that the last name of `path` is, if it is one.
pub fn packed_link(path: &[u8]) -> Option<Inode> {
    let real = &mut PathBuffer::new();
    let node = match locate(libc::AT_FDCWD, path, LastLink::Keep, real).ok()? {
        Location::Packed(node) => node,
        Location::Live { dataset, .. } => packed_at(dataset, real, LastLink::Keep).ok()??,
        _ => return None,
    };
    (node.kind() == Kind::Symlink).then_some(node)
}

/// Whether the kernel would take `path` to another place than the library does.
pub fn is_diverted(path: &[u8]) -> bool {
    !matches!(find(path), Ok(Found::Real(real)) if real == path)
}

/// Searches as execvp does. A file that may not be run is the answer only if there is no other.
pub fn command(name: &[u8], search_path: Option<&[u8]>) -> SearchOutcome {
    let (mut has_met_mount, mut refused) = (false, None);
    if name.is_empty() || name.contains(&b'/') {
        return SearchOutcome { path: name.into(), has_met_mount };
    }
    for folder in search_path.unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':') {
        let path = [if folder.is_empty() { b"." } else { folder }, name].join(&b'/');
        let found = find(&path);
        has_met_mount |= !matches!(&found, Ok(Found::Real(real)) if *real == path);
        match found.and_then(|found| found.check_runnable()) {
            Ok(()) => return SearchOutcome { path, has_met_mount },
            Err(Errno::ACCESS) => refused = refused.or(Some(path)),
            Err(_) => {}
        }
    }
    SearchOutcome { path: refused.unwrap_or_default(), has_met_mount }
}

impl Found {
    pub fn check_runnable(&self) -> Result<()> {
        let is_runnable = match self {
            Self::Packed(node) => node.kind() == Kind::File && node.entry().mode & 0o111 != 0,
            Self::Cached(file) => return file.check_runnable(),
            Self::Real(path) => {
                fs::access(&path[..], Access::EXEC_OK)?;
                FileType::from_raw_mode(fs::stat(&path[..])?.st_mode) == FileType::RegularFile
            }
        };
        if is_runnable { Ok(()) } else { Err(Errno::ACCESS) }
    }
}
