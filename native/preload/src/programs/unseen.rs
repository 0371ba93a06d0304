//! Programs whose changes the library cannot see: static and Go programs, and those that work on other
//! nodes. When one has ended, every node looks at its datasets' folders again. Nor can they
//! see a backlog, so that is drained before they start.
//!
//! Each program counts as one from its launch, until the library starts in it.

use std::sync::atomic::Ordering::SeqCst;

use rustix::fs::fstat;
use rustix::io::pread;
use rustix::process::{Pid, getpid, getppid, test_kill_process};
use stoker_interpose::submission;
use stoker_protocol::datasets::state::ANY_PATH;
use stoker_protocol::datasets::{join, split};

use super::cached::CachedProgram;
use super::elf;
use super::search::{self, Found};
use crate::Errno;
use crate::descriptors::file::{OpenFile, Target};
use crate::paths::outputs::settle;
use crate::store::{datasets, outputs};

const REMOTE: [&[u8]; 5] = [b"srun", b"ssh", b"sbatch", b"mpirun", b"mpiexec"];
/// These hand work to other hosts too.
const SUBMITTING: [&[u8]; 4] = [b"salloc", b"scontrol", b"scancel", b"rsh"];
/// GNU tar fails if a folder or a file gets a new ctime while it is read, as the drain gives them.
const ARCHIVERS: [&[u8]; 2] = [b"tar", b"gtar"];
pub const PAGE_BYTES: usize = 4096;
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

/// Before `name` is run. `search_path` is given if it is to be searched for.
#[cold]
pub fn drain_for_program(name: &[u8], search_path: Option<Option<&[u8]>>) {
    if !outputs::has_backlog() {
        return;
    }
    let path = match search_path.filter(|_| !name.contains(&b'/')) {
        Some(folders) => {
            let each = folders.unwrap_or_default().split(|&byte| byte == b':');
            each.for_each(|folder| settle(&join(folder, name)));
            search::command(name, folders).path
        }
        None => name.into(),
    };
    settle(&path);
    let program =
        split(&path).1.split(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default();
    if [&REMOTE[..], &SUBMITTING, &ARCHIVERS].concat().contains(&program) || is_blind(&path, true) {
        drain();
    }
}

/// At the exit of a process that such a program has started, and may be waiting for.
pub fn drain_for_parent() {
    let parent = outputs::has_backlog().then(getppid).flatten();
    if parent
        .is_some_and(|pid| is_blind(format!("/proc/{}/exe", pid.as_raw_pid()).as_bytes(), false))
    {
        drain();
    }
}

fn drain() {
    outputs::backlogs().for_each(|link| _ = link.drain());
}

/// Whether the program at `path` runs without the library, or makes its own system calls.
#[cold]
fn is_blind(path: &[u8], may_be_script: bool) -> bool {
    let mut start = vec![0; PAGE_BYTES];
    let (mode, read) = match search::find(path) {
        Ok(Found::Packed(node)) => {
            (0, OpenFile::new(Target::Packed(node), libc::O_RDONLY).read_at(0, &mut start))
        }
        Ok(Found::Real(path) | Found::Cached(CachedProgram { real: path, .. })) => {
            match elf::open(&path) {
                Some(file) => {
                    (fstat(&file).map_or(0, |it| it.st_mode), pread(&file, &mut start[..], 0))
                }
                None => return false,
            }
        }
        Err(_) => return false,
    };
    let start = &start[..read.unwrap_or(0)];
    if let Some(line) = start.strip_prefix(b"#!") {
        let interpreter = line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty());
        return may_be_script && interpreter.is_some_and(|it| is_blind(it, false));
    }
    mode & (libc::S_ISUID | libc::S_ISGID) != 0 || makes_own_calls(start)
}

/// For a program whose file begins with the page `start`.
pub fn makes_own_calls(start: &[u8]) -> bool {
    elf::is_static(start) || memchr::memmem::find(start, GO_NOTE).is_some()
}

fn own_pid() -> u32 {
    getpid().as_raw_pid() as u32
}

/// Go's linker puts its note in the page that holds the program's headers.
fn is_go() -> bool {
    // SAFETY: the call takes an integer.
    let page = unsafe { libc::getauxval(libc::AT_PHDR) } as usize / PAGE_BYTES * PAGE_BYTES;
    // SAFETY: the kernel has mapped the headers, and so all of their page.
    let page = (page != 0).then(|| unsafe {
        std::slice::from_raw_parts(std::ptr::with_exposed_provenance(page), PAGE_BYTES)
    });
    page.is_some_and(|page| memchr::memmem::find(page, GO_NOTE).is_some())
}
