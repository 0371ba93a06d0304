//! Calls that would change something. Packed entries never change. New ones go to the folder
//! for writes, if the mount has one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Location, Redirected, folder_cache};
use crate::store::node::Inode;
use crate::sys::{make_folders, notice};
use crate::{Errno, Result};

/// As in libc/stoker.h.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "C makes the values")]
pub enum Change {
    Alter,
    AlterLink,
    Create,
    CreateLink,
    Remove,
    Replace,
    /// Away from this name, by a rename.
    Move,
    /// An open that may create or change the file.
    Write,
}

/// Succeeds if the kernel may go ahead. `redirected` holds the path of a moved location.
pub fn permit(change: Change, location: &Location, redirected: &[u8]) -> Result<()> {
    use Change::*;
    if change == CreateLink {
        folder_cache::forget_all();
    }
    match (location, change) {
        (Location::Redirected(target), Create | CreateLink | Replace) => {
            make_implied_folders(target, redirected)
        }
        (
            Location::Outside
            | Location::Redirected(_)
            | Location::OwnLink(_)
            | Location::Cached(_)
            | Location::Buffered { .. },
            _,
        ) => Ok(()),
        (Location::Packed(_), Create | CreateLink) => Err(Errno::EXIST),
        (Location::Packed(node), _) => Err(refuse(Some(*node))),
        (Location::Absent, Alter | AlterLink) => Err(Errno::NOENT),
        (Location::Absent, _) => Err(refuse_new(redirected)),
    }
}

pub fn make_implied_folders(target: &Redirected, path: &[u8]) -> Result<()> {
    make_folders(&path[..target.implied_folder_bytes])
}

/// Python does without the bytecode that it cannot store, so that needs no hint.
pub fn refuse_new(path: &[u8]) -> Errno {
    let is_bytecode = path.rsplit(|&byte| byte == b'/').take(2).any(|name| name == b"__pycache__");
    if is_bytecode { Errno::ROFS } else { refuse(None) }
}

/// Gives EROFS, with a hint the first time.
pub fn refuse(packed: Option<Inode>) -> Errno {
    static HINTED: AtomicBool = AtomicBool::new(false);
    if !HINTED.swap(true, Relaxed) {
        notice(match packed {
            Some(_) => "packed files cannot change. New ones can be made with `--writes DIR`.",
            None => {
                "a mount is read-only. Add files or packages outside the run, and pack again. For \
                 the job's own new files, add `--writes DIR`."
            }
        });
    }
    Errno::ROFS
}
