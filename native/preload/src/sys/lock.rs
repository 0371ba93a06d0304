//! A lock that a signal handler may take, because no handler runs in the thread that holds it.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::thread::futex::{
    Flags, {self},
};

const FREE: u32 = 0;
const HAS_WAITERS: u32 = 1 << 31;

/// Holds the id of the process that has taken it, so a child of fork finds it free.
///
/// It costs three system calls. It must not be held during I/O, nor across a fork: that takes
/// malloc's locks, and a thread that holds one of those may be waiting here in a handler.
pub struct SignalSafeLock(AtomicU32);

pub struct LockGuard {
    lock: &'static SignalSafeLock,
    signal_mask: libc::sigset_t,
}

impl SignalSafeLock {
    pub const fn new() -> Self {
        Self(AtomicU32::new(FREE))
    }

    pub fn lock(&'static self) -> LockGuard {
        // SAFETY: libc fills in both sets.
        let signal_mask = unsafe {
            let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
            before.assume_init()
        };
        let pid = rustix::process::getpid().as_raw_pid() as u32;
        if self.0.compare_exchange(FREE, pid, Acquire, Relaxed).is_err() {
            while self.0.swap(pid | HAS_WAITERS, Acquire) & !HAS_WAITERS == pid {
                let _ = futex::wait(&self.0, Flags::PRIVATE, pid | HAS_WAITERS, None);
            }
        }
        LockGuard { lock: self, signal_mask }
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        if self.lock.0.swap(FREE, Release) & HAS_WAITERS != 0 {
            let _ = futex::wake(&self.lock.0, Flags::PRIVATE, 1);
        }
        // SAFETY: the set is the one that `lock` saved.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.signal_mask, null_mut()) };
    }
}
