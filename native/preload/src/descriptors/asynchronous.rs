//! Readers that go past libc, by io_uring or AIO. The kernel must find the right bytes behind their
//! descriptors, so those lead to the node's whole copy, to a copy in memory, or to the real file.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::fd::{OwnedFd, RawFd};
use stoker_protocol::counters::Counter;
use stoker_protocol::datasets::state::now_ms;
use stoker_protocol::mapping::MapSource;
use stoker_protocol::tuning::{
    COPIES_FOR_CHILDREN_BYTES, RING_SEARCH_MS, RING_SEARCHES_IN_A_ROW, SMALL_FILE_BYTES,
};

use super::file::OpenFile;
use super::{copies, follower, handover, live, locks, table, whole};
use crate::sys::text::{PathBuffer, own_link, read_link};
use crate::sys::{open_descriptors, process};

static IS_IN_USE: AtomicBool = AtomicBool::new(false);
/// When the next search for a ring may be made. 0 once the answer is known.
static NEXT_SEARCH_MS: AtomicU64 = AtomicU64::new(0);

/// The process has asked for a ring or an AIO context.
pub fn begin() {
    NEXT_SEARCH_MS.store(0, Relaxed);
    if !IS_IN_USE.swap(true, Relaxed) && !process::in_vfork_child() {
        let placeholders =
            table::open_slots().filter(|(_, slot)| !slot.file.position.is_in_kernel());
        placeholders.for_each(|(fd, _)| _ = prepare(fd));
    }
}

/// Nobody reads code that way.
#[inline]
pub fn after_open(fd: RawFd, flags: i32, is_code: impl FnOnce() -> bool) {
    if flags & libc::O_DIRECT != 0
        || now_ms() >= NEXT_SEARCH_MS.load(Relaxed) && !is_code() && is_in_use()
    {
        prepare(fd);
    }
}

/// liburing makes its system calls itself, so only its ring's descriptor gives it away.
#[cold]
fn is_in_use() -> bool {
    if !IS_IN_USE.load(Relaxed) {
        let earliest_ms = now_ms().saturating_sub(RING_SEARCHES_IN_A_ROW * RING_SEARCH_MS);
        NEXT_SEARCH_MS
            .store(NEXT_SEARCH_MS.load(Relaxed).max(earliest_ms) + RING_SEARCH_MS, Relaxed);
        let target = &mut PathBuffer::new();
        let is_ring =
            |fd| read_link(&own_link(fd), target).is_ok() && target == b"anon_inode:[io_uring]";
        if open_descriptors().into_iter().filter(|&fd| !table::is_ours(fd)).any(is_ring) {
            begin();
        }
    }
    IS_IN_USE.load(Relaxed)
}

/// If this fails, the library goes on serving the calls that it sees.
#[cold]
pub fn prepare(fd: RawFd) -> Option<()> {
    let file = table::slot(fd).ok()?.file;
    let is_copy =
        file.position.is_in_kernel() && file.live().is_none_or(|it| !it.is_real.load(Relaxed));
    (file.has_contents() && !is_copy && fd > table::LAST_STANDARD).then_some(())?;
    let Some(live) = file.live() else {
        return handover::put_behind(&file, &copy_of(&file)?, false).ok().map(drop);
    };
    let link = live.dataset.link().filter(|_| live::is_served(fd, live) == Ok(true))?;
    if live.is_real.load(Relaxed)
        && (file.size() <= SMALL_FILE_BYTES || locks::may_hold(live.status()))
    {
        return None;
    }
    match follower::start(link).ok().and_then(|()| copy_of(&file)) {
        Some(copy) => handover::put_behind(&file, &copy, false).ok().map(drop),
        None => (live::give_up(fd, live) == Ok(true))
            .then(|| link.count_bypass(Counter::DirectBytes, file.size())),
    }
}

fn copy_of(file: &OpenFile) -> Option<OwnedFd> {
    let in_memory = || copies::copy(file, 0..file.size()).ok();
    if file.size() <= SMALL_FILE_BYTES {
        return in_memory();
    }
    match whole::prepare(file, true) {
        Some(MapSource::Whole) => {
            whole::open(file).ok().inspect(|_| whole::count(file, file.size()))
        }
        _ => (file.live().is_none() && file.size() <= COPIES_FOR_CHILDREN_BYTES).then(in_memory)?,
    }
}
