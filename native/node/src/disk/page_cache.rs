//! Looks at and empties one file's page cache, without root.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use memmap2::MmapOptions;
use rustix::fs::{Advice, fadvise};

const WINDOW_BYTES: u64 = 1 << 30;
/// The kernel passes over a page that is busy for a moment. On tmpfs none ever goes, so a command
/// waits only so often in all.
const PAUSE: Duration = Duration::from_millis(10);
static PAUSES_LEFT: AtomicU32 = AtomicU32::new(50);

/// Counts among the file's first `most_bytes`. `None` where the kernel will not tell: for a file
/// that the caller neither owns nor can write.
pub fn resident_bytes(file: &File, most_bytes: u64) -> io::Result<Option<u64>> {
    let length = file.metadata()?.len().min(most_bytes);
    let page_bytes = rustix::param::page_size() as u64;
    // mincore then calls every page resident, even one that is far past the end of the file.
    let beyond = length.next_multiple_of(WINDOW_BYTES) + WINDOW_BYTES;
    if length > 0 && !matches!(resident_pages(file, beyond, page_bytes), Ok(0)) {
        return Ok(None);
    }
    let mut pages = 0;
    for offset in (0..length).step_by(WINDOW_BYTES as usize) {
        pages += resident_pages(file, offset, WINDOW_BYTES.min(length - offset))?;
    }
    Ok(Some(length.min(pages * page_bytes)))
}

fn resident_pages(file: &File, offset: u64, length: u64) -> io::Result<u64> {
    let map = MmapOptions::new().offset(offset).len(length as usize).map_raw_read_only(file)?;
    let mut pages = vec![0u8; map.len().div_ceil(rustix::param::page_size())];
    // SAFETY: the mapping is live, and `pages` has one byte for each of its pages.
    if unsafe { libc::mincore(map.as_mut_ptr().cast(), map.len(), pages.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(pages.iter().filter(|&&page| page & 1 == 1).count() as u64)
}

/// Returns what is still resident afterwards, among the first `most_bytes`.
pub fn drop_pages(file: &File, most_bytes: u64) -> io::Result<Option<u64>> {
    fadvise(file, 0, None, Advice::DontNeed)?;
    let left = resident_bytes(file, most_bytes)?;
    if left == Some(0) {
        return Ok(left);
    }
    // Dirty pages stay until they are written. A read-only file system may refuse to sync.
    let _ = file.sync_data();
    loop {
        fadvise(file, 0, None, Advice::DontNeed)?;
        let left = resident_bytes(file, most_bytes)?;
        let take_pause =
            || PAUSES_LEFT.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)).is_ok();
        if left.unwrap_or(0) == 0 || !take_pause() {
            return Ok(left);
        }
        std::thread::sleep(PAUSE);
    }
}
