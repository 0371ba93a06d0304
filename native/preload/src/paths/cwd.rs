//! The working directory.
//!
//! In a snapshot, the kernel's working directory is a deleted folder whose name says which entry is
//! meant. Children inherit it whatever their environment holds, and a call that bypasses the
//! library finds nothing there.

use std::ptr::{from_ref, with_exposed_provenance};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use once_cell::race::OnceBox;
use rustix::fs::{Mode, mkdir, rmdir};
use stoker_format::Kind;
use xxhash_rust::xxh3::xxh3_64;

use super::{LastLink, Location, PathBuffer, has_path, read_link, walk};
use crate::store::datasets::{self, Dataset};
use crate::store::mounts;
use crate::store::node::Inode;
use crate::sys::text::is_within;
use crate::sys::{notice, process};
use crate::{Errno, Result};

const MARKER: &str = ".stoker-cwd-";

#[derive(Clone, Copy)]
pub enum Cwd {
    Served(Inode),
    /// A real folder above a mount or a dataset, or in a checked mount.
    Near(&'static [u8]),
    /// With a hash of its path.
    Elsewhere(u64),
}

/// Two bits for the kind, then a mount's number and an id, the address of a path, or a hash.
static CURRENT: AtomicU64 = AtomicU64::new(UNKNOWN);
/// When that was read. The working directory may have been renamed since.
static STAMP: AtomicU64 = AtomicU64::new(0);
static IS_REAL: AtomicBool = AtomicBool::new(false);
const UNKNOWN: u64 = 0;
const SERVED: u64 = 1 << 62;
const NEAR: u64 = 2 << 62;
const ELSEWHERE: u64 = 3 << 62;

impl Cwd {
    pub const ROOT: Self = Self::Near(b"");

    /// Differs between real folders.
    pub fn fingerprint(self) -> u64 {
        match self {
            Self::Near(path) => {
                if path.is_empty() {
                    0
                } else {
                    xxh3_64(path)
                }
            }
            Self::Elsewhere(hash) => hash,
            Self::Served(_) => unreachable!("paths from a served folder are not remembered"),
        }
    }
}

/// Fails, and remembers nothing, if the pack that holds the folder cannot be opened now.
pub fn current() -> Result<Cwd> {
    let stamp =
        datasets::all().first().and_then(Dataset::link).map_or(0, |link| link.state.stamp());
    if STAMP.load(Relaxed) != stamp {
        STAMP.store(stamp, Relaxed);
        changed();
    }
    let word = match CURRENT.load(Relaxed) {
        _ if process::in_vfork_child() => read_from_kernel()?,
        UNKNOWN => {
            let word = read_from_kernel()?;
            CURRENT.store(word, Relaxed);
            word
        }
        word => word,
    };
    let (mount, low) = (mounts::all().get((word >> 32) as u16 as usize), word as u32);
    let decoded = match word & ELSEWHERE {
        SERVED => mount.map(|mount| Inode::new(mount, low)).transpose()?.map(Cwd::Served),
        NEAR => {
            // SAFETY: `keep` never frees the path.
            Some(Cwd::Near(unsafe { &*with_exposed_provenance::<Vec<u8>>((word - NEAR) as usize) }))
        }
        _ => None,
    };
    Ok(decoded.unwrap_or(Cwd::Elsewhere(word)))
}

pub fn changed() {
    CURRENT.store(UNKNOWN, Relaxed);
}

/// The paths at which a marker of `folder` could be made.
fn markers(folder: Inode, owner: i32, or_tmp: bool) -> Result<impl Iterator<Item = Vec<u8>>> {
    if folder.kind() != Kind::Directory {
        return Err(Errno::NOTDIR);
    }
    let name = format!("/{MARKER}{}-{}-{owner}", folder.mount.number, folder.id);
    let parents = folder.mount.origin.local_folders().chain(or_tmp.then(|| b"/tmp".to_vec()));
    Ok(parents.map(move |parent| [&parent, name.as_bytes()].concat()))
}

/// A marker that a child of posix_spawn can enter at any later time. It goes with the run's local
/// folder, and is read-only in place of being deleted.
pub fn lasting_marker(folder: Inode) -> Result<Vec<u8>> {
    let is_there = |path: &Vec<u8>| {
        matches!(mkdir(&path[..], Mode::RUSR | Mode::XUSR), Ok(()) | Err(Errno::EXIST))
    };
    markers(folder, 0, false)?.find(is_there).ok_or(Errno::IO)
}

pub fn enter(folder: Inode) -> Result<()> {
    let mut markers = markers(folder, rustix::thread::gettid().as_raw_pid(), true)?;
    let marker = markers.find(|path| mkdir(&path[..], Mode::RWXU).is_ok()).ok_or(Errno::IO)?;
    let entered = rustix::process::chdir(&marker[..]);
    let _ = rmdir(marker);
    changed();
    entered
}

/// Gives the kernel, getcwd and any child a folder that a job without the mount can start in. This
/// process's own relative paths still start from the served folder.
pub fn make_real() {
    let Some(Ok(Cwd::Served(folder))) = mounts::all().first().map(|_| current()) else { return };
    let (path, instead) = (folder.path(), &mounts::all()[0].started_in);
    if rustix::process::chdir(&path[..]).is_err() && rustix::process::chdir(&instead[..]).is_ok() {
        let [path, instead] = [&path[..], instead].map(String::from_utf8_lossy);
        notice(&format!("{path} exists only in this run, so the job is submitted from {instead}."));
    }
    IS_REAL.store(true, Relaxed);
}

/// Whether `make_real` has moved the kernel's working directory.
pub fn is_real() -> bool {
    IS_REAL.load(Relaxed)
}

/// The root is the empty path.
pub fn read_real(out: &mut PathBuffer) -> Result<()> {
    read_link(b"/proc/self/cwd", out)?;
    out.truncate(if out.len() == 1 { 0 } else { out.len() });
    Ok(())
}

#[inline(never)]
fn read_from_kernel() -> Result<u64> {
    let mut path = PathBuffer::new();
    if !has_path(read_real(&mut path))? {
        return Ok(ELSEWHERE);
    }
    let served = match parse_marker(&path) {
        Some((mount, id)) => marked_node(mount, id)?,
        None => hidden_node(&path)?,
    };
    let is_near = |it: &Dataset| {
        is_within(&it.real, &path) || it.mount.is_some() && is_within(&path, &it.real)
    };
    let near =
        (mounts::below(&path).is_some() || datasets::all().iter().any(is_near)).then_some(&path);
    Ok(match (served, near.and_then(|path| keep(path))) {
        (Some(node), _) => SERVED | (node.mount.number as u64) << 32 | u64::from(node.id),
        (None, Some(kept)) => NEAR | from_ref(kept).expose_provenance() as u64,
        (None, None) => ELSEWHERE | xxh3_64(&path),
    })
}

/// `None` once the process has been in many such folders.
fn keep(path: &[u8]) -> Option<&'static Vec<u8>> {
    static KEPT: [OnceBox<Vec<u8>>; 64] = [const { OnceBox::new() }; _];
    KEPT.iter().map(|slot| slot.get_or_init(|| Box::new(path.into()))).find(|kept| *kept == path)
}

fn parse_marker(path: &[u8]) -> Option<(&'static mounts::Mount, u32)> {
    let name = str::from_utf8(path.rsplit(|&byte| byte == b'/').next()?).ok()?;
    let mut numbers = name.strip_prefix(MARKER)?.split('-').map(str::parse::<u32>);
    Some((mounts::all().get(numbers.next()?.ok()? as usize)?, numbers.next()?.ok()?))
}

fn marked_node(mount: &'static mounts::Mount, id: u32) -> Result<Option<Inode>> {
    let node = Inode::new(mount, id)?;
    let exists = (node.id as usize) < node.pack.index.entries.len();
    Ok((exists || node.ancestor_path().is_some()).then_some(node))
}

/// For a run that starts in a real folder that a mount hides.
fn hidden_node(path: &[u8]) -> Result<Option<Inode>> {
    if !mounts::all().iter().any(|mount| mount.source.is_none() && path.starts_with(&mount.real)) {
        return Ok(None);
    }
    match walk::walk(None, path, LastLink::Follow, &mut PathBuffer::new(), None) {
        Ok(Location::Packed(node)) if node.kind() == Kind::Directory => Ok(Some(node)),
        Err(error @ (Errno::IO | Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Err(error),
        _ => Ok(None),
    }
}
