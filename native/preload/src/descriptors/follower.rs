//! The thread that moves a process's mappings and descriptors from a node's copy to the real file, when
//! that changes. No call of the program would give the library a chance to.
//!
//! It holds a lock on the byte of the last round of changes that it has followed. The agent waits for
//! that lock to go, so a write in another process returns only once this one would see it.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use rustix::thread::futex;
use stoker_protocol::datasets::state::FOLLOWERS_NAME;
use stoker_protocol::tuning::HEARTBEAT;

use super::{live, shadows, table};
use crate::store::datasets::link::DatasetLink;
use crate::sys::files::open_in;
use crate::sys::private_fd::PrivateFd;
use crate::{Errno, Result};

/// One for each run that this process is in, of which there is seldom more than one.
static FOLLOWERS: [AtomicPtr<Follower>; 4] = [const { AtomicPtr::new(null_mut()) }; _];

struct Follower {
    link: &'static DatasetLink,
    locks: PrivateFd,
    round: AtomicU32,
}

/// Does nothing if it runs already. The caller then checks for a change that came meanwhile.
pub fn start(link: &'static DatasetLink) -> Result<()> {
    if all().any(|follower| std::ptr::eq(follower.link, link)) {
        return Ok(());
    }
    let high = rustix::io::fcntl_dupfd_cloexec(open_in(&link.folder, FOLLOWERS_NAME)?, 10)?;
    let follower =
        &*Box::leak(Box::new(Follower { link, locks: PrivateFd::new(high)?, round: 0.into() }));
    follower.spawn()?;
    let takes = |it: &AtomicPtr<_>| {
        it.compare_exchange(null_mut(), from_ref(follower).cast_mut(), SeqCst, SeqCst).is_ok()
    };
    FOLLOWERS.iter().any(takes).then_some(()).ok_or(Errno::NOMEM)
}

/// A child has its parent's mappings, but neither its thread nor its locks.
pub fn after_fork_in_child(may_start_threads: bool) {
    for follower in all() {
        let is_followed = may_start_threads && follower.spawn().is_ok();
        shadows::follow_own_changes(follower.link, !is_followed);
    }
}

fn all() -> impl Iterator<Item = &'static Follower> {
    // SAFETY: a follower is never freed.
    FOLLOWERS.iter().filter_map(|it| unsafe { it.load(SeqCst).as_ref() })
}

impl Follower {
    fn spawn(&'static self) -> Result<()> {
        extern "C" fn run(follower: *mut c_void) -> *mut c_void {
            // SAFETY: `spawn` passes a follower, which is never freed.
            unsafe { &*follower.cast::<Follower>() }.follow()
        }
        self.round.store(self.link.state.round.load(SeqCst), Relaxed);
        self.set_lock(libc::F_RDLCK, self.round.load(Relaxed), 1);
        let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: libc fills in both sets and the thread's id. The new thread takes no signal.
        let status = unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
            let (mut thread, argument) = (MaybeUninit::uninit(), from_ref(self).cast_mut().cast());
            let status = libc::pthread_create(thread.as_mut_ptr(), std::ptr::null(), run, argument);
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut());
            status
        };
        if status == 0 { Ok(()) } else { Err(Errno::AGAIN) }
    }

    fn follow(&self) -> ! {
        let _ = rustix::thread::set_name(c"stoker-follower");
        let (state, tick_ms) = (self.link.state, HEARTBEAT.as_millis() as u64);
        let tick = std::time::Duration::from_millis(tick_ms.min(state.recheck_ms() / 10 + 1));
        loop {
            let tick = futex::Timespec::try_from(tick).ok();
            let _ = futex::wait(
                &state.round,
                futex::Flags::empty(),
                self.round.load(Relaxed),
                tick.as_ref(),
            );
            let round = state.round.load(SeqCst);
            self.set_lock(libc::F_RDLCK, round, 1);
            shadows::follow_own_changes(self.link, false);
            follow_in_descriptors(|inode| state.is_changed(inode));
            if self.round.swap(round, Relaxed) != round {
                self.set_lock(libc::F_UNLCK, 0, round);
            }
            // These may wait for the file system.
            shadows::follow_other_changes(self.link);
            follow_in_descriptors(|_| true);
        }
    }

    /// Without the lock a change is still followed, only not before the call that made it returns.
    fn set_lock(&self, kind: i32, start: u32, length: u32) {
        let (l_type, l_start, l_len) = (kind as i16, start.into(), length.into());
        let lock =
            libc::flock { l_type, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 };
        if let Some(fd) = self.locks.get() {
            // SAFETY: the lock outlives the call, which the library's own `syscall` passes straight on.
            unsafe { libc::syscall(libc::SYS_fcntl, fd, libc::F_SETLK, &raw const lock) };
        }
    }
}

fn follow_in_descriptors(is_due: impl Fn(u64) -> bool) {
    for (fd, slot) in table::open_slots().filter(|(_, slot)| slot.file.position.is_in_kernel()) {
        if let Some(file) =
            slot.file.live().filter(|it| !it.is_real.load(Relaxed) && is_due(it.status().inode))
        {
            let _ = live::is_served(fd, file);
        }
    }
}
