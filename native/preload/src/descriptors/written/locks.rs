//! Makes a lock in a buffered folder one on the real file, which other jobs can see.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rustix::fd::{AsFd, RawFd};
use rustix::fs::{self, Mode, OFlags};
use stoker_protocol::datasets::split;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::outputs::{OperationId, Query, Ruling};
use stoker_protocol::tuning::LARGE_FILE_BYTES;

use super::watch::{self, Use, Watch};
use super::{keep_real, moving, origin, real_path};
use crate::Result;
use crate::descriptors::locks::LockApi;
use crate::store::outputs::link::OutputLink;
use crate::store::outputs::{self};
use crate::sys::{borrow, process};

/// TensorStore writes into its lock file, and renames that over the file that it guards.
pub const TENSORSTORE_SUFFIX: &[u8] = b".__lock";

/// As in libc/stoker.h.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "C makes the values")]
pub enum LockKind {
    Shared,
    Exclusive,
    Release,
}

/// Returns the descriptor to lock in place of `fd`, and one to lock first.
pub fn before_lock(fd: RawFd, api: LockApi, kind: LockKind) -> Result<(RawFd, Option<RawFd>)> {
    let Some(watch) = watch::get(fd).filter(|_| !process::in_vfork_child()) else {
        return Ok((fd, None));
    };
    if kind == LockKind::Release {
        before_release(fd)?;
    } else if let Some((root, link)) = real_path(origin(fd))
        .ok()
        .and_then(|path| outputs::buffering(&path).and_then(|root| Some((root, root.link()?))))
    {
        if api == LockApi::Fcntl && watch.usage() != Use::InPlace {
            keep_real(fd)?;
        }
        let path = real_path(origin(fd))?;
        if let Some(id) =
            link.draft_id(split(&path).1).filter(|_| watch.usage() != Use::LocalReader)
        {
            claim(fd, (watch, link), (id, &path), api)?;
        }
        if api == LockApi::Fcntl {
            moving::pin(fd);
        }
        if kind == LockKind::Exclusive && !path.ends_with(TENSORSTORE_SUFFIX) {
            watch.set(root, watch.usage());
            _ = watch.queued_at_lock.compare_exchange(
                0,
                link.page.queued.load(SeqCst) + 1,
                SeqCst,
                SeqCst,
            );
        }
    }
    Ok((origin(fd), watch.guard.get().filter(|_| api == LockApi::Flock).and_then(|it| it.get())))
}

/// Whoever takes the lock next must find what was changed under it.
pub fn before_release(fd: RawFd) -> Result<()> {
    let watch = watch::get(fd).filter(|it| it.queued_at_lock.load(SeqCst) != 0);
    match watch.and_then(|it| Some((it.queued_at_lock.swap(0, SeqCst), it.link()?))) {
        Some((mark, link)) if mark != link.page.queued.load(SeqCst) + 1 => link.drain(),
        _ => Ok(()),
    }
}

/// Nobody else would find a lock on a draft. An empty one gives way to the real file, and one that
/// is to replace a large file locks that too, unless it was inherited and may outlive this process.
/// Any other waits for its turn.
#[cold]
fn claim(
    fd: RawFd,
    (watch, link): (&Watch, &OutputLink),
    (id, draft): (OperationId, &[u8]),
    api: LockApi,
) -> Result<()> {
    let Ruling::Target { old, serial } = link.ask(Query::Target { id })? else { return Ok(()) };
    let Some(old) = old else { return link.await_operation(serial) };
    let (own, old_bytes) =
        (Status::from(fs::fstat(borrow(fd))?), fs::stat(&old.0[..]).map_or(0, |it| it.st_size));
    let open_old =
        |flags| fs::open(&old.0[..], flags | OFlags::CLOEXEC, Mode::from_raw_mode(own.mode));
    if old_bytes as u64 > LARGE_FILE_BYTES && api == LockApi::Flock && watch.usage() != Use::Unknown
    {
        if watch.guard.get().is_none() {
            watch.guard.set(Some(Arc::new(moving::private_copy(open_old(OFlags::RDWR)?)?)));
        }
        return Ok(());
    }
    let fds = moving::descriptors_like(fd);
    if (own.size, old_bytes) != (0, 0)
        || watch.usage() == Use::Local
        || !moving::share_one_offset(fd, &fds)?
    {
        return link.await_operation(serial);
    }
    // A new file keeps its inode, by which SQLite knows it.
    let is_linked = fs::link(draft, &old.0[..]).is_ok();
    match open_old(fs::fcntl_getfl(borrow(fd))?) {
        Ok(real) if link.ask(Query::Cancel { id, inode: own.inode })? == Ruling::Done => {
            moving::put_behind(&fds, real.as_fd());
        }
        _ if is_linked => link.await_operation(serial)?,
        _ => return link.await_operation(serial),
    }
    let _ = fs::unlink(draft);
    Ok(())
}
