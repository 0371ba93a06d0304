//! Points the descriptors of a file that grows large at local storage, and back at the real file.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use rustix::fs::{self, FallocateFlags, Mode, OFlags, SeekFrom};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_getfd, pwrite};
use stoker_protocol::datasets::status::Status;
use stoker_protocol::datasets::{join, split};
use stoker_protocol::outputs::{OperationId, OutputCall, Query, Ruling, drafts};
use stoker_protocol::tuning::{
    BYTES_BETWEEN_CHECKS, LARGE_FILE_BYTES, RESERVED_AHEAD_BYTES, RESERVED_AHEAD_PART, TRIES,
};

use super::watch::{self, LocalFile, Use, Watch};
use super::{WritePosition, is_lock_name, is_renamed_unseen, real_path};
use crate::descriptors::table;
use crate::store::outputs::link::{OutputLink, new_id};
use crate::store::outputs::{self, OutputRoot};
use crate::sys::files::{read_exact_at, zeroed};
use crate::sys::private_fd::PrivateFd;
use crate::sys::text::own_link;
use crate::sys::{borrow, open_descriptors, process};
use crate::{Errno, Result};

/// The real file's offset while its writers are away. The first to come back replaces it, and the
/// processes that share the descriptor then share the offset again.
const PARKED_OFFSET: u64 = 1 << 40;
/// Programs expect low numbers to be theirs.
const LOWEST_PRIVATE: RawFd = 100;
const PIN_BITS: u64 = 1 << 14;

/// A bit for each inode that this process has mapped or locked with fcntl. Neither would survive a move.
static PINNED: [AtomicU64; PIN_BITS as usize / 64] = [const { AtomicU64::new(0) }; _];

/// How a file is becoming large.
pub struct Growth {
    pub is_fresh: bool,
    pub is_quick: bool,
    /// Through this descriptor so far, and with the next call.
    pub before: u64,
    pub bytes: u64,
}

pub fn pin(fd: RawFd) {
    if let Some([_, inode]) = watch::identity(fd) {
        PINNED[(inode % PIN_BITS / 64) as usize].fetch_or(1 << (inode % 64), Relaxed);
    }
}

fn is_pinned(inode: u64) -> bool {
    PINNED[(inode % PIN_BITS / 64) as usize].load(Relaxed) & 1 << (inode % 64) != 0
}

pub fn private_copy(fd: impl AsFd) -> Result<PrivateFd> {
    PrivateFd::new(
        fcntl_dupfd_cloexec(&fd, LOWEST_PRIVATE).or_else(|_| fcntl_dupfd_cloexec(&fd, 0))?,
    )
}

/// Settles the use of a descriptor that is `Moving`.
#[cold]
pub fn consider(fd: RawFd, watch: &Watch, growth: &Growth) {
    let root = real_path(fd).ok().and_then(|path| outputs::buffering(&path));
    let Some((root, link)) = root.and_then(|root| Some((root, root.link()?))) else {
        watch.exchange_usage(Use::Moving, Use::Other);
        return;
    };
    let may_move = growth.is_quick && link.page.may_buffer();
    let mut tries = (0..TRIES * usize::from(may_move)).map(|_| try_move(fd, root, link, growth));
    let is_moved = tries.find(|it| *it != Err(Errno::STALE)) == Some(Ok(true));
    match (is_moved, growth.is_fresh) {
        (true, true) => {
            _ = link
                .page
                .straight_bytes
                .fetch_update(Relaxed, Relaxed, |it| Some(it.saturating_sub(growth.before)));
        }
        (false, false) => _ = link.page.straight_bytes.fetch_add(growth.before, Relaxed),
        _ => {}
    }
    if !is_moved {
        watch.set(root, Use::Straight);
    }
}

/// Only a file that has got all of its bytes through this descriptor may leave, since it is emptied.
#[cold]
fn try_move(fd: RawFd, root: &OutputRoot, link: &OutputLink, growth: &Growth) -> Result<bool> {
    let (path, flags) = (real_path(fd)?, fs::fcntl_getfl(borrow(fd))?);
    let (name, status) = (split(&path).1, Status::from(fs::fstat(borrow(fd))?));
    let is_own = status.kind().is_file()
        && status.links == 1
        && status.user == rustix::process::geteuid().as_raw();
    let is_new = status.size <= if growth.is_fresh { 4 * LARGE_FILE_BYTES } else { growth.before };
    let is_plain = !flags.contains(OFlags::APPEND) && flags & OFlags::RWMODE != OFlags::RDONLY;
    if !(is_own && is_new && is_plain)
        || is_pinned(status.inode)
        || is_lock_name(name)
        || is_renamed_unseen(name)
    {
        return Ok(false);
    }
    let id = link.draft_id(name).map_or_else(new_id, Ok)?;
    let local_path = join(&link.folder, &drafts::local_name(id, name));
    let flags = flags & OFlags::RWMODE | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let local = fs::open(&local_path[..], flags, Mode::RUSR | Mode::WUSR)?;
    let (inode, bytes) = (status.inode, growth.before + growth.bytes);
    match link.ask(Query::Hold { id, real: path[..].into(), inode, bytes }) {
        Ok(Ruling::Queued(_)) => switch(fd, (root, link), id, &local),
        ruling => {
            let _ = fs::unlink(&local_path[..]);
            if ruling == Ok(Ruling::Stale) { Err(Errno::STALE) } else { Ok(false) }
        }
    }
}

/// If this gives up, the agent finds the local file closed and unused.
#[cold]
fn switch(
    fd: RawFd,
    (root, link): (&OutputRoot, &OutputLink),
    id: OperationId,
    local: &OwnedFd,
) -> Result<bool> {
    let fds = descriptors_like(fd);
    watch::without_writers(&fds, |is_written| {
        if is_written || !share_one_offset(fd, &fds)? {
            return Ok(false);
        }
        let identity = watch::identity(local.as_raw_fd()).ok_or(Errno::IO)?;
        let file =
            Arc::new(LocalFile { id, identity, origin: private_copy(borrow(fd))?, status: None });
        let origin = borrow(file.origin.get().ok_or(Errno::BADF)?);
        let size = copy_contents(fd, local.as_fd())?;
        fs::seek(local, SeekFrom::Start(fs::tell(origin)?))?;
        fs::seek(origin, SeekFrom::Start(PARKED_OFFSET))?;
        put_behind(&fds, local.as_fd());
        for watch in fds.iter().filter_map(|&fd| watch::get(fd)) {
            watch.local.set(Some(file.clone()));
            [&watch.bytes, &watch.alerts].into_iter().for_each(|it| it.store(u64::MAX / 2, SeqCst));
            watch.queued_at_lock.store(0, SeqCst);
            watch.set(root, Use::Local);
        }
        // Until this call, the job is shown the real file.
        if link.call(OutputCall::Room { id, bytes: 0 }) == Ok(Ruling::Done) && size > 0 {
            let _ = fs::ftruncate(origin, 0);
        }
        Ok(true)
    })
}

/// This process's descriptors on the file that `fd` leads to.
pub fn descriptors_like(fd: RawFd) -> Vec<RawFd> {
    let path = real_path(fd).ok();
    Vec::from_iter(open_descriptors().into_iter().filter(|&other| real_path(other).ok() == path))
}

/// Whether all are duplicates of `fd`, and can be watched.
pub fn share_one_offset(fd: RawFd, fds: &[RawFd]) -> Result<bool> {
    let offset = fs::tell(borrow(fd))?;
    fs::seek(borrow(fd), SeekFrom::Start(PARKED_OFFSET))?;
    let follows =
        |&it: &RawFd| watch::get(it).is_some() && fs::tell(borrow(it)) == Ok(PARKED_OFFSET);
    let are_shared = fds.contains(&fd) && fds.iter().all(follows);
    fs::seek(borrow(fd), SeekFrom::Start(offset)).map(|_| are_shared)
}

pub fn put_behind(fds: &[RawFd], file: BorrowedFd) {
    for &fd in fds {
        let is_private = fcntl_getfd(borrow(fd)).is_ok_and(|it| it.contains(FdFlags::CLOEXEC));
        let _ = table::replace(fd, file, is_private);
    }
}

/// Returns the size. `from` may be open only for writing.
#[cold]
fn copy_contents(from: RawFd, to: BorrowedFd) -> Result<u64> {
    let size = fs::fstat(borrow(from))?.st_size as u64;
    if size == 0 {
        return Ok(0);
    }
    let from = fs::open(&own_link(from)[..], OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let (mut space, mut offset) = (zeroed::<u8>(size.min(LARGE_FILE_BYTES) as usize)?, 0);
    while offset < size {
        let piece = &mut space[..(size - offset).min(LARGE_FILE_BYTES) as usize];
        read_exact_at(&from, piece, offset)?;
        offset += pwrite(to, piece, offset)? as u64;
    }
    Ok(size)
}

/// Makes sure that the local disk has room for a write, and for what stdio may add unseen. If it has
/// none, the file goes back.
pub fn reserve(fd: RawFd, watch: &Watch, bytes: u64, position: WritePosition) -> Result<()> {
    obey_alerts(fd, watch)?;
    let start = match position {
        _ if watch.usage() != Use::Local => return Ok(()),
        WritePosition::Nowhere => return Ok(()),
        WritePosition::At(offset) => offset,
        _ if watch.bytes.fetch_add(bytes, Relaxed) + bytes < BYTES_BETWEEN_CHECKS => return Ok(()),
        WritePosition::Current => {
            watch.bytes.store(0, Relaxed);
            fs::tell(borrow(fd))?
        }
    };
    let [first, last] = watch.reserved.each_ref().map(|it| it.load(Relaxed));
    let adjoins = (first..=last).contains(&start);
    let needed_end = start.saturating_add(bytes + BYTES_BETWEEN_CHECKS);
    if adjoins && needed_end <= last {
        return Ok(());
    }
    let (Some(link), Some(local)) = (watch.link(), watch.local.get()) else { return Ok(()) };
    let ahead_bytes =
        (start / RESERVED_AHEAD_PART).clamp(RESERVED_AHEAD_BYTES.start, RESERVED_AHEAD_BYTES.end);
    let (from, end) =
        (if adjoins { last } else { start }, start.saturating_add(bytes + ahead_bytes));
    let is_granted =
        link.call(OutputCall::Room { id: local.id, bytes: end - from })? == Ruling::Done;
    let allocate = || fs::fallocate(borrow(fd), FallocateFlags::KEEP_SIZE, from, end - from);
    if !is_granted
        || matches!(rustix::io::retry_on_intr(allocate), Err(Errno::NOSPC | Errno::DQUOT))
    {
        return go_back(fd).map(drop);
    }
    watch.reserved[0].store(if adjoins { first } else { start }, Relaxed);
    watch.reserved[1].store(end, Relaxed);
    Ok(())
}

pub fn obey_alerts(fd: RawFd, watch: &Watch) -> Result<()> {
    let Some(link) = watch.link() else { return Ok(()) };
    let alerts = link.page.alerts.load(SeqCst);
    if watch.alerts.swap(alerts, SeqCst) != alerts
        && let Some(local) = watch.local.get()
        && link.call(OutputCall::Room { id: local.id, bytes: 0 })? != Ruling::Done
    {
        go_back(fd)?;
    }
    Ok(())
}

/// Returns whether `fd` leads to the real file again. Once the run has ended, the process has to
/// copy the contents itself.
#[cold]
pub fn go_back(fd: RawFd) -> Result<bool> {
    let watched = watch::get(fd).and_then(|it| Some((it.link()?, it.local.get()?)));
    let Some((link, local)) = watched.filter(|it| it.1.is_behind(fd)) else { return Ok(false) };
    let fds = descriptors_like(fd);
    watch::without_writers(&fds, |_| {
        let Some(origin) = local.origin.get().map(borrow) else { return Ok(false) };
        if !local.is_behind(fd) {
            return Ok(true);
        }
        if link.call(OutputCall::Spill { id: local.id })? != Ruling::Done {
            copy_contents(fd, origin)?;
        }
        if fs::tell(origin)? == PARKED_OFFSET {
            fs::seek(origin, SeekFrom::Start(fs::tell(borrow(fd))?))?;
        }
        put_behind(&fds, origin);
        for watch in
            fds.iter().filter_map(|&fd| watch::get(fd)).filter(|_| !process::in_vfork_child())
        {
            watch.exchange_usage(Use::Local, Use::Straight);
        }
        Ok(true)
    })
}
