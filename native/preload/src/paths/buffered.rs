//! Puts a call on paths in a buffered folder to the coordinator.

use rustix::fd::RawFd;
use rustix::fs::{
    AtFlags, CWD, {self},
};

use super::{LastLink, Location, locate};
use crate::store::buffer::{
    Action, BufferedRoot, CoordinatorReply, Place, {self},
};
use crate::sys::borrow;
use crate::sys::text::PathBuffer;
use crate::{Errno, Result};

/// A folder that a descriptor leads to is moved at most a few times.
const MOST_TRIES: usize = 100;

/// `None` unless one of `paths`, each from its folder, leads into a buffered folder.
#[inline(never)]
pub fn ask(
    verb: &str,
    number: i64,
    paths: &[(RawFd, &[u8])],
    last: LastLink,
) -> Result<Option<CoordinatorReply>> {
    for _ in 0..MOST_TRIES {
        let found = Vec::from_iter(paths.iter().map(|&(folder, path)| find(folder, path, last)));
        let Some(buffer) = found.iter().flatten().map(|it| it.buffer).next() else {
            return Ok(None);
        };
        let places = Vec::from_iter(
            found.iter().map(|it| it.as_ref().map(DraftPath::place).unwrap_or_default()),
        );
        match buffer.ask(verb, number, &places)? {
            reply if reply.action == Action::Again => {}
            reply => return Ok(Some(reply)),
        }
    }
    Err(Errno::NOENT)
}

/// Returns when the kernel finds at `path` what the job sees there.
pub fn settle(path: &[u8]) {
    if !buffer::all().is_empty() && path.contains(&b'/') {
        let _ = ask("settle", 0, &[(libc::AT_FDCWD, path)], LastLink::Follow);
    }
}

struct DraftPath {
    buffer: &'static BufferedRoot,
    text: PathBuffer,
    folder_bytes: usize,
    inode: u64,
}

impl DraftPath {
    fn place(&self) -> Place<'_> {
        let (folder, rest) = self.text.split_at(self.folder_bytes);
        Place(folder, self.inode, &rest[1..])
    }
}

fn find(folder: RawFd, path: &[u8], last: LastLink) -> Option<DraftPath> {
    let mut text = PathBuffer::new();
    let Ok(Location::Buffered { buffer, folder_bytes }) = locate(folder, path, last, &mut text)
    else {
        return None;
    };
    let starts_inside = path[0] != b'/' && text[folder_bytes + 1..] == *path;
    if starts_inside && text[..folder_bytes].ends_with(b" (deleted)") {
        return None;
    }
    let start =
        || fs::statat(if folder < 0 { CWD } else { borrow(folder) }, "", AtFlags::EMPTY_PATH);
    let inode =
        if starts_inside && folder_bytes > buffer.real.len() { start().ok()?.st_ino } else { 0 };
    Some(DraftPath { buffer, text, folder_bytes, inode })
}
