//! Descriptors on the local copies of buffered files. They are the kernel's own, so the library
//! keeps no record of them, and knows one by its link in /proc.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use rustix::fd::{FromRawFd, OwnedFd, RawFd};
use rustix::fs::{
    Mode, OFlags, SeekFrom, {self},
};
use rustix::io::{DupFlags, FdFlags, dup3, fcntl_getfd};
use stoker_protocol::tuning::FIRST_WRITE_ALLOWANCE_BYTES;

use crate::Result;
use crate::store::buffer::{
    Action, BufferedRoot, Place, {self},
};
use crate::sys::text::{PathBuffer, own_link, read_link};
use crate::sys::{borrow, open_descriptors};

static ALLOWANCE_BYTES: AtomicI64 = AtomicI64::new(FIRST_WRITE_ALLOWANCE_BYTES);
static ALERTS_SEEN: AtomicU64 = AtomicU64::new(0);

/// The buffer whose file `fd` can write to, and that file's name.
pub fn writer(fd: RawFd) -> Option<(&'static BufferedRoot, Vec<u8>)> {
    (fd >= 0 && fs::fcntl_getfl(borrow(fd)).ok()? & OFlags::RWMODE != OFlags::RDONLY)
        .then(|| identify(fd))?
}

/// Returns when the close has its place in the order.
pub fn after_close(buffer: &BufferedRoot) -> Result<()> {
    ALLOWANCE_BYTES.store(FIRST_WRITE_ALLOWANCE_BYTES, Relaxed);
    buffer.ask("closed", 0, &[]).map(drop)
}

/// Waits for room on local storage, or moves the file to the shared file system if there is none.
pub fn before_write(fd: RawFd, bytes: i64) -> Result<()> {
    let alerts = buffer::all().iter().map(BufferedRoot::alerts).sum();
    if ALERTS_SEEN.swap(alerts, Relaxed) != alerts {
        open_descriptors().into_iter().for_each(|fd| _ = put(fd, "room", 0));
    }
    if ALLOWANCE_BYTES.fetch_sub(bytes, Relaxed) < bytes {
        ALLOWANCE_BYTES
            .store(put(fd, "room", bytes)?.unwrap_or(FIRST_WRITE_ALLOWANCE_BYTES), Relaxed);
    }
    Ok(())
}

/// For a call that only the real file can take.
pub fn spill(fd: RawFd) -> Result<()> {
    put(fd, "spill", 0).map(drop)
}

/// Returns the bytes that the coordinator allows, if the file stays local.
fn put(fd: RawFd, verb: &str, bytes: i64) -> Result<Option<i64>> {
    let Some((buffer, name)) = identify(fd) else { return Ok(None) };
    let reply = buffer.ask(verb, bytes, &[Place(&buffer.real, 0, &name)])?;
    if reply.action == Action::Use {
        redirect(&name, &reply.path)?;
    }
    Ok(reply.data.first_chunk().copied().map(i64::from_le_bytes))
}

fn identify(fd: RawFd) -> Option<(&'static BufferedRoot, Vec<u8>)> {
    let mut path = PathBuffer::new();
    read_link(&own_link(fd), &mut path).ok()?;
    buffer::all().iter().find_map(|buffer| Some((buffer, buffer.local_name(&path)?.into())))
}

/// Puts `real` behind each of this process's descriptors on the local file `name`. Those with equal
/// flags and offsets are taken for duplicates, and go on sharing an offset.
fn redirect(name: &[u8], real: &[u8]) -> Result<()> {
    let mut opened = Vec::<((OFlags, u64), OwnedFd)>::new();
    for fd in
        open_descriptors().into_iter().filter(|&fd| identify(fd).is_some_and(|it| it.1 == name))
    {
        let (flags, offset) = (fs::fcntl_getfl(borrow(fd))?, fs::tell(borrow(fd)).unwrap_or(0));
        if opened.iter().all(|it| it.0 != (flags, offset)) {
            let file = fs::open(real, flags | OFlags::CLOEXEC, Mode::empty())?;
            let _ = fs::seek(&file, SeekFrom::Start(offset));
            opened.push(((flags, offset), file));
        }
        let is_private = fcntl_getfd(borrow(fd))?.contains(FdFlags::CLOEXEC);
        // SAFETY: the descriptor is open, and is never dropped here.
        let mut target = std::mem::ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(fd) });
        for (_, file) in opened.iter().filter(|it| it.0 == (flags, offset)) {
            dup3(
                file,
                &mut target,
                if is_private { DupFlags::CLOEXEC } else { DupFlags::empty() },
            )?;
        }
    }
    Ok(())
}
