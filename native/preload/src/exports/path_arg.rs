//! The path argument of a call, which the library may replace before the kernel gets it.

use std::ffi::{CStr, CString, c_char, c_int};

use crate::descriptors::handover;
use crate::paths::announcements::{self, Pending};
use crate::paths::changes::Change;
use crate::paths::outputs::{OutputPath, Resolved};
use crate::paths::{LastLink, Location, has_hidden_names, locate};
use crate::store::datasets;
use crate::store::outputs::OutputRoot;
use crate::sys::text::PathBuffer;
use crate::{Errno, Result};

/// A path as a program gave it. If the kernel must be given another, this is changed to match.
#[repr(C)]
pub struct PathArg {
    pub folder: c_int,
    /// Follow a link at the end of the path even outside the mounts.
    pub follows_outside_link: bool,
    /// `path` came from a `CString`, which `stoker_release_path` frees.
    is_redirected: bool,
    /// What the kernel cannot find does not exist for the job either.
    pub is_final: bool,
    path: *const c_char,
    /// For `stoker_finish_change`.
    pending: Option<Box<Pending>>,
    /// For `stoker_must_repeat`.
    look: Option<Box<OutputLook>>,
    /// For an open that creates the file.
    pub mode: libc::mode_t,
}

/// Why the kernel is given another path in a buffered folder than the program gave.
struct OutputLook {
    found: Resolved,
    folder: c_int,
    given: Vec<u8>,
}

impl PathArg {
    #[inline]
    pub fn path<'a>(&self) -> &'a [u8] {
        // SAFETY: the program passed a C string that outlives its call.
        if self.path.is_null() { b"" } else { unsafe { CStr::from_ptr(self.path) }.to_bytes() }
    }

    /// `flags` may hold AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH.
    #[inline]
    pub fn locate(&mut self, flags: c_int) -> Result<Location> {
        self.locate_with(flags, &mut PathBuffer::new())
    }

    /// `text` gets the path of a location in a dataset.
    #[inline]
    pub fn locate_with(&mut self, flags: c_int, text: &mut PathBuffer) -> Result<Location> {
        self.locate_path(self.path(), flags, text)
    }

    /// Makes sure that no node goes on serving from a dataset what `change` makes stale.
    #[inline]
    pub fn announce(&mut self, change: Change) {
        if !datasets::all().is_empty() {
            self.pending = announcements::before_call(self.folder, self.path(), change);
        }
    }

    /// Like `locate_with`, but it changes nothing.
    pub fn peek(&self, follows: bool, text: &mut PathBuffer) -> Result<Location> {
        locate(
            self.folder,
            self.path(),
            if follows { LastLink::Follow } else { LastLink::Keep },
            text,
        )
    }

    pub fn in_output<'a>(&self, root: &'static OutputRoot, text: &'a [u8]) -> OutputPath<'a> {
        let given = Some(self.path()).filter(|it| !it.is_empty()).unwrap_or(b".");
        OutputPath { root, folder: self.folder, given, absolute: text }
    }

    /// Gives the kernel the real path of what the job sees in a buffered folder.
    pub fn look_in_output(
        &mut self,
        root: &'static OutputRoot,
        text: &[u8],
        flags: c_int,
    ) -> Result<()> {
        let found = self.in_output(root, text).find(flags & libc::AT_SYMLINK_NOFOLLOW == 0)?;
        let Some(found) = found else { return Ok(()) };
        self.redirect_while_current(found.real()?.into(), found)
    }

    /// If what was `found` moves during the call, that is made again.
    pub fn redirect_while_current(&mut self, real: Vec<u8>, found: Resolved) -> Result<()> {
        self.look =
            Some(Box::new(OutputLook { found, folder: self.folder, given: self.path().into() }));
        self.redirect(&real)
    }

    /// For calls that make or remove the last name, whatever slashes follow it.
    pub fn locate_name(&mut self, text: &mut PathBuffer) -> Result<Location> {
        let path = self.path();
        let length =
            path.iter().rposition(|&byte| byte != b'/').map_or(path.len(), |last| last + 1);
        let slashes = path[length..].to_vec();
        let location = self.locate_path(&path[..length], libc::AT_SYMLINK_NOFOLLOW, text)?;
        if is_moved(&location) {
            self.redirect(&[self.path(), &slashes].concat())?;
        }
        Ok(location)
    }

    #[inline(always)]
    fn locate_path(
        &mut self,
        path: &[u8],
        flags: c_int,
        text: &mut PathBuffer,
    ) -> Result<Location> {
        let last = match flags & libc::AT_SYMLINK_NOFOLLOW {
            0 if self.follows_outside_link => LastLink::FollowAnywhere,
            0 => LastLink::Follow,
            _ => LastLink::Keep,
        };
        let location = match (path, self.folder) {
            (b"", _) if flags & libc::AT_EMPTY_PATH == 0 => Location::Outside,
            (b"", libc::AT_FDCWD) => locate(self.folder, b".", last, text)?,
            (b"", fd) => {
                handover::node(fd).transpose()?.map_or(Location::Outside, Location::Packed)
            }
            _ => locate(self.folder, path, last, text)?,
        };
        self.is_final = !has_hidden_names();
        if is_moved(&location) {
            self.redirect(text)?;
        }
        Ok(location)
    }

    /// Makes `path` the one that the kernel gets.
    #[cold]
    pub fn redirect(&mut self, path: &[u8]) -> Result<()> {
        let owned = CString::new(path).map_err(|_| Errno::INVAL)?;
        stoker_release_path(self);
        (self.folder, self.path, self.is_redirected) = (libc::AT_FDCWD, owned.into_raw(), true);
        Ok(())
    }
}

#[inline]
fn is_moved(location: &Location) -> bool {
    matches!(location, Location::Redirected(_) | Location::Live { is_diverted: true, .. })
}

#[unsafe(no_mangle)]
extern "C" fn stoker_finish_change(arg: &mut PathArg) {
    arg.look = None;
    arg.pending.take().into_iter().for_each(|pending| pending.finish());
}

/// If so, `arg` is as the program gave it again.
#[unsafe(no_mangle)]
extern "C" fn stoker_must_repeat(arg: &mut PathArg) -> bool {
    let look = arg.look.take().filter(|it| it.found.is_current() == Ok(false));
    look.filter(|it| arg.redirect(&it.given).is_ok()).map(|it| arg.folder = it.folder).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn stoker_release_path(arg: &mut PathArg) {
    if std::mem::take(&mut arg.is_redirected) {
        // SAFETY: `redirect` made it, and C changes no more than the letters of a template.
        drop(unsafe { CString::from_raw(arg.path.cast_mut()) });
    }
}
