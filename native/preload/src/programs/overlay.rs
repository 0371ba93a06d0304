//! Maps the node's copy of the used parts of a large library over the real file.
//!
//! The loader gets the real file, so a part that the node lacks is simply read from there. A stub has it
//! call `apply` once it has mapped the new libraries, and before it reads their tables.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fd::OwnedFd;
use rustix::fs;
use rustix::mm::{MapFlags, ProtFlags, mmap};
use stoker_protocol::control::Call;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::tree::Overlay;

use super::elf::{self, ProgramHeader};
use crate::store::datasets;
use crate::sys::loader::{self, MappedLibrary};
use crate::sys::process;

/// This process, or one that it was forked from, has loaded a library that its node watches.
static IS_WATCHED: AtomicBool = AtomicBool::new(false);

pub struct PlannedOverlay {
    /// That of the real file.
    status: Status,
    file: OwnedFd,
    overlay: Overlay,
}

impl PlannedOverlay {
    /// `None` if there is nothing to map. `path` is that of the overlay's file.
    pub fn new(status: Status, path: &[u8], overlay: Overlay) -> Option<Self> {
        IS_WATCHED.fetch_or(overlay.is_watched, Relaxed);
        (!overlay.ranges.is_empty()).then_some(())?;
        Some(Self { status, file: elf::open(path)?, overlay })
    }

    fn cover(&self, library: &MappedLibrary) -> Option<()> {
        let page = rustix::param::page_size() as u64;
        let is_constant =
            |it: &&ProgramHeader| it.kind == libc::PT_LOAD && it.flags & libc::PF_W == 0;
        for segment in elf::segments(&self.file)?.iter().filter(is_constant) {
            let mut protection = ProtFlags::empty();
            protection.set(ProtFlags::READ, segment.flags & libc::PF_R != 0);
            protection.set(ProtFlags::EXEC, segment.flags & libc::PF_X != 0);
            for range in &self.overlay.ranges {
                // Tools find a library's start in /proc/PID/maps, so its first page stays real.
                let start = range.start.max(segment.offset).max(1).next_multiple_of(page);
                let end =
                    range.end.min(segment.offset.checked_add(segment.file_bytes)?) / page * page;
                if start < end {
                    let address =
                        library.base.wrapping_add(segment.address + (start - segment.offset));
                    let address = std::ptr::with_exposed_provenance_mut(address as usize);
                    let flags = MapFlags::PRIVATE | MapFlags::FIXED;
                    // SAFETY: the loader has mapped the same bytes there, and never writes to them.
                    unsafe {
                        mmap(address, (end - start) as usize, protection, flags, &self.file, start)
                    }
                    .ok()?;
                }
            }
        }
        Some(())
    }
}

/// For the libraries that are not among those `loaded_before`. The caller holds the loader's lock.
pub fn apply(overlays: &[PlannedOverlay], loaded_before: &[Vec<u8>]) {
    for library in loader::mapped_libraries().filter(|it| !loaded_before.contains(&it.path)) {
        // The real file may have been replaced since the agent looked. If it is still that version now,
        // it was when the loader opened it.
        let found = fs::stat(&library.path[..]).map(|it| Status::from(it).identity());
        let overlay = overlays.iter().find(|it| found == Ok(it.status.identity()));
        overlay
            .filter(|_| !elf::has_text_relocations(&library.dynamic))
            .and_then(|it| it.cover(&library));
    }
}

/// Has the agents note what this process has used, while they can still look.
pub fn before_exit() {
    if IS_WATCHED.load(Relaxed) && !process::in_vfork_child() {
        let call = Call::NoteWorkingSet { pid: rustix::process::getpid().as_raw_pid() };
        datasets::links().for_each(|link| _ = link.client.call(&call));
    }
}
