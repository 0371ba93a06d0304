//! Each mapping of a node's copy has a shadow: the same mapping of the real file, which nothing touches.
//! When the real file changes, the shadow moves into the mapping's place.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use once_cell::race::OnceBox;
use rustix::fd::BorrowedFd;
use rustix::fs::{Mode, OFlags};
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap, mremap_fixed, munmap};
use stoker_protocol::datasets::state::CheckTime;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::tuning::MOST_FOLLOWED_MAPPINGS;

use super::mapping::MmapArguments;
use crate::store::datasets::Dataset;
use crate::store::datasets::file::LiveFile;
use crate::store::datasets::link::DatasetLink;
use crate::store::datasets::names::Known;
use crate::sys::files::{read_exact_at, zeroed};
use crate::sys::lock::SignalSafeLock;
use crate::{Errno, Result};

static SLOTS: OnceBox<Vec<ShadowSlot>> = OnceBox::new();
/// No later slot has ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);
static LOCK: SignalSafeLock = SignalSafeLock::new();

/// The mapping's bounds can be read without the lock.
#[derive(Default)]
struct ShadowSlot {
    start: AtomicUsize,
    end: AtomicUsize,
    shadow: AtomicPtr<Shadow>,
}

#[derive(Clone)]
pub struct Shadow {
    /// From the mapping to its shadow.
    distance: usize,
    /// The program may have pages of its own in it.
    is_copy_on_write: bool,
    dataset: &'static Dataset,
    path: Vec<u8>,
    status: Status,
    checked: CheckTime,
}

/// Gives the mapping that has just been made at `start` its shadow.
pub fn add(
    start: *mut c_void,
    file: &LiveFile,
    real: BorrowedFd,
    request: &MmapArguments,
) -> Result<()> {
    let length = request.length.next_multiple_of(rustix::param::page_size());
    let flags = request.flags & (MapFlags::SHARED | MapFlags::PRIVATE) | MapFlags::NORESERVE;
    let new = || Box::new((0..MOST_FOLLOWED_MAPPINGS).map(|_| ShadowSlot::default()).collect());
    let (slots, start) = (SLOTS.get_or_init(new), start.expose_provenance());
    // SAFETY: the kernel chooses a free address.
    let at = unsafe { mmap(null_mut(), length, request.protection, flags, real, request.offset)? };
    let shadow = Box::new(Shadow {
        distance: at.expose_provenance().wrapping_sub(start),
        is_copy_on_write: !flags.contains(MapFlags::SHARED)
            && request.protection.contains(ProtFlags::WRITE),
        dataset: file.dataset,
        path: file.path(),
        status: *file.status(),
        checked: file.checked(),
    });
    let _lock = LOCK.lock();
    let Some(number) = slots.iter().position(|slot| slot.shadow.load(Relaxed).is_null()) else {
        // SAFETY: it was made above.
        return unsafe { munmap(at, length) }.and(Err(Errno::NOMEM));
    };
    slots[number].set_bounds(start..start + length);
    slots[number].shadow.store(Box::into_raw(shadow), Release);
    USED.fetch_max(number + 1, Release);
    Ok(())
}

/// Before the program unmaps `bytes`, or changes their mapping in another way.
#[inline]
pub fn before_change(bytes: Range<usize>, is_unmapped: bool) {
    let overlaps = |slot: &&ShadowSlot| {
        slot.start.load(Relaxed) < bytes.end && bytes.start < slot.end.load(Relaxed)
    };
    for slot in slots().iter().filter(overlaps) {
        slot.with(|shadow| {
            let (own, page) = (slot.bounds(), rustix::param::page_size());
            let cut = bytes.start.max(own.start)
                ..own.end.min(bytes.end.saturating_add(page - 1) & !(page - 1));
            match (cut.start == own.start, cut.end == own.end) {
                _ if cut.is_empty() || !bytes.start.is_multiple_of(page) => {}
                (true, _) if is_unmapped => slot.shrink(shadow, cut.clone(), cut.end..own.end),
                (_, true) if is_unmapped => slot.shrink(shadow, cut.clone(), own.start..cut.start),
                _ => slot.move_in(shadow),
            }
        });
    }
}

/// Those of files that the job has written, or may have without this node's knowing. Or else `all`.
pub fn follow_own_changes(link: &DatasetLink, all: bool) {
    let is_tracked = link.state.horizon().is_tracked;
    for slot in slots().iter().filter(|slot| !slot.shadow.load(Relaxed).is_null()) {
        slot.with(|shadow| {
            let is_unknown = !is_tracked && shadow.dataset.mount.is_none();
            if shadow.is_of(link)
                && (all || is_unknown || link.state.is_written(shadow.status.inode))
            {
                slot.move_in(shadow);
            }
        });
    }
}

/// Those of files that somebody else has rewritten. A file that is replaced stays as it was.
pub fn follow_other_changes(link: &DatasetLink) {
    let now = link.state.horizon().now;
    let is_due =
        |it: &Shadow| it.is_of(link) && it.checked.ms() + link.state.recheck_ms() <= now.ms();
    for slot in slots().iter().filter(|slot| !slot.shadow.load(Relaxed).is_null()) {
        let Some(Some(due)) = slot.with(|shadow| is_due(shadow).then(|| shadow.clone())) else {
            continue;
        };
        let (found, checked) = match due.dataset.look_up(&due.path, true) {
            Known::Present(it) => (Some(it.record.facts.status), it.checked),
            _ => (rustix::fs::stat(due.dataset.absolute(&due.path)).ok().map(Status::from), now),
        };
        let is_rewritten =
            |it: Status| it.inode == due.status.inode && it.identity() != due.status.identity();
        slot.with(|shadow| match shadow.status.identity() == due.status.identity() {
            true if found.is_some_and(is_rewritten) => slot.move_in(shadow),
            true => shadow.checked = checked,
            false => {}
        });
    }
}

#[inline]
fn slots() -> &'static [ShadowSlot] {
    SLOTS.get().map_or(&[], |slots| &slots[..USED.load(Acquire)])
}

impl Shadow {
    fn is_of(&self, link: &DatasetLink) -> bool {
        self.dataset.link().is_some_and(|own| std::ptr::eq(own, link))
    }

    fn at(&self, address: usize) -> *mut c_void {
        with_exposed_provenance_mut(address.wrapping_add(self.distance))
    }
}

impl ShadowSlot {
    /// Under the lock, unless the slot is empty. It is freed afterwards if no page is left to follow.
    fn with<T>(&self, work: impl FnOnce(&mut Shadow) -> T) -> Option<T> {
        let _lock = LOCK.lock();
        // SAFETY: the slot owns the shadow, and the lock keeps everyone else out.
        let result = work(unsafe { self.shadow.load(Acquire).as_mut()? });
        if self.bounds().is_empty() {
            // SAFETY: as above, and `add` made the box.
            drop(unsafe { Box::from_raw(self.shadow.swap(null_mut(), Relaxed)) });
        }
        Some(result)
    }

    fn bounds(&self) -> Range<usize> {
        self.start.load(Relaxed)..self.end.load(Relaxed)
    }

    fn set_bounds(&self, bounds: Range<usize>) {
        let bounds = if bounds.is_empty() { 0..0 } else { bounds };
        self.start.store(bounds.start, Relaxed);
        self.end.store(bounds.end, Relaxed);
    }

    fn shrink(&self, shadow: &Shadow, cut: Range<usize>, left: Range<usize>) {
        self.set_bounds(left);
        // SAFETY: nothing else knows of the shadow.
        let _ = unsafe { munmap(shadow.at(cut.start), cut.len()) };
    }

    /// The pages that the program has written to stay.
    fn move_in(&self, shadow: &Shadow) {
        let (bounds, page) = (self.bounds(), rustix::param::page_size());
        self.set_bounds(0..0);
        let step = if shadow.is_copy_on_write { 4096 * page } else { bounds.len() };
        for start in bounds.clone().step_by(step) {
            let part = start..bounds.end.min(start + step);
            let own = if shadow.is_copy_on_write { written_pages(&part) } else { vec![false] };
            let (unit, mut at) = (part.len() / own.len(), part.start);
            for run in own.chunk_by(|a, b| a == b) {
                let (from, length) = (shadow.at(at), run.len() * unit);
                // SAFETY: the shadow has the same file at the same offset, and is used for nothing else.
                unsafe {
                    let to = with_exposed_provenance_mut(at);
                    if run[0]
                        || mremap_fixed(from, length, length, MremapFlags::MAYMOVE, to).is_err()
                    {
                        let _ = munmap(from, length);
                    }
                }
                at += length;
            }
        }
    }
}

/// For each page, whether it is the process's own. All count as such where the kernel does not tell.
fn written_pages(bytes: &Range<usize>) -> Vec<bool> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const OF_A_FILE: u64 = 1 << 61;
    let (page, flags) = (rustix::param::page_size(), OFlags::RDONLY | OFlags::CLOEXEC);
    let read = || {
        let mut entries = zeroed::<u64>(bytes.len() / page)?;
        let map = rustix::fs::open(c"/proc/self/pagemap", flags, Mode::empty())?;
        read_exact_at(
            map,
            bytemuck::cast_slice_mut(&mut entries),
            (bytes.start / page * 8) as u64,
        )?;
        Result::Ok(
            entries.iter().map(|it| it & PRESENT_OR_SWAPPED != 0 && it & OF_A_FILE == 0).collect(),
        )
    };
    read().unwrap_or_else(|_| vec![true])
}
