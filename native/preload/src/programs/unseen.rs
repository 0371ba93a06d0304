//! Programs whose changes the library cannot see: static and Go programs, and those that work on other
//! nodes. When one has ended, every node looks at its datasets' folders again.
//!
//! Each program counts as one from its launch, until the library starts in it.

use std::sync::atomic::Ordering::SeqCst;

use rustix::process::{Pid, getpid, test_kill_process};
use stoker_interpose::submission;
use stoker_protocol::datasets::state::ANY_PATH;

use crate::Errno;
use crate::store::datasets;

const REMOTE: [&[u8]; 5] = [b"srun", b"ssh", b"sbatch", b"mpirun", b"mpiexec"];
const GO_NOTE: &[u8] = b"\x04\0\0\0Go\0\0";

/// `pid` is this process's own before exec, or a child's that may have started already.
pub fn note_launch(pid: u32) {
    for state in datasets::links().map(|link| link.state) {
        let (unseen, seen) = (&state.unseen_programs, &state.seen_programs);
        let seen = &seen[pid as usize % seen.len()];
        if pid == own_pid() {
            _ = seen.compare_exchange(pid, 0, SeqCst, SeqCst);
        }
        let slot = unseen.iter().find(|slot| {
            slot.load(SeqCst) == pid || slot.compare_exchange(0, pid, SeqCst, SeqCst).is_ok()
        });
        if let Some(slot) = slot.filter(|_| seen.load(SeqCst) == pid) {
            _ = slot.compare_exchange(pid, 0, SeqCst, SeqCst);
        }
    }
}

pub fn note_own_start() {
    if datasets::all().is_empty() || REMOTE.contains(&submission::program_name()) || is_go() {
        return;
    }
    let pid = own_pid();
    for state in datasets::links().map(|link| link.state) {
        state.seen_programs[pid as usize % state.seen_programs.len()].store(pid, SeqCst);
        state.unseen_programs.iter().for_each(|it| _ = it.compare_exchange(pid, 0, SeqCst, SeqCst));
    }
}

/// After a child has been waited for.
pub fn announce_ended() {
    for link in datasets::links() {
        let has_ended = |pid: u32| {
            Pid::from_raw(pid as i32).is_some_and(|it| test_kill_process(it) == Err(Errno::SRCH))
        };
        let running = link.state.unseen_programs.iter().map(|slot| (slot, slot.load(SeqCst)));
        let ended = Vec::from_iter(running.filter(|&(_, pid)| has_ended(pid)));
        if !ended.is_empty() {
            link.announce(ANY_PATH);
            ended
                .into_iter()
                .for_each(|(slot, pid)| _ = slot.compare_exchange(pid, 0, SeqCst, SeqCst));
        }
    }
}

fn own_pid() -> u32 {
    getpid().as_raw_pid() as u32
}

/// Go's linker puts its note in the page that holds the program's headers.
fn is_go() -> bool {
    const PAGE_BYTES: usize = 4096;
    // SAFETY: the call takes an integer.
    let page = unsafe { libc::getauxval(libc::AT_PHDR) } as usize / PAGE_BYTES * PAGE_BYTES;
    // SAFETY: the kernel has mapped the headers, and so all of their page.
    let page = (page != 0).then(|| unsafe {
        std::slice::from_raw_parts(std::ptr::with_exposed_provenance(page), PAGE_BYTES)
    });
    page.is_some_and(|page| memchr::memmem::find(page, GO_NOTE).is_some())
}
