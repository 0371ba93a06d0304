//! Reads a large cached file: from this node's staged files, then through its agent, and at last
//! from the real file, for as long as that agrees with all that has been read.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use once_cell::race::OnceBox;
use rustix::fd::{BorrowedFd, OwnedFd};
use stoker_protocol::cache::{owned_name, replica_name};
use stoker_protocol::client::Question;
use stoker_protocol::control::Call;
use stoker_protocol::counters::Counter;
use stoker_protocol::frames::{ItemId, MAX_REQUEST_BYTES, Request, Served};
use stoker_protocol::tuning::FIRST_READAHEAD_BYTES;

use super::file::CachedFile;
use super::history::History;
use crate::store::local_copy::LocalCopy;
use crate::store::staged;
use crate::sys::files::{open_in, read_exact_at, zeroed};
use crate::sys::notice_once;
use crate::{Errno, Result};

pub struct LargeFileReader {
    version: ItemId,
    /// By `NAMES`.
    copies: [OnceBox<LocalCopy>; 2],
    /// Where it starts, and its bytes.
    window: Mutex<(u64, Vec<u8>)>,
    next_offset: AtomicU64,
    has_been_served: AtomicBool,
    has_missed: AtomicBool,
    history: History,
    /// The real file was found to have other times, so reads go on only if it agrees with `history`.
    is_outdated: AtomicBool,
    /// The real file is read as without Stoker. It agrees with whatever was served before.
    is_bypassed: AtomicBool,
}

const NAMES: [fn(&ItemId) -> String; 2] = [owned_name, replica_name];

impl LargeFileReader {
    pub fn new(version: ItemId, size: u64) -> Result<Self> {
        let (copies, window, has_been_served, has_missed, is_outdated, is_bypassed) =
            Default::default();
        let (history, next_offset) = (History::new(size)?, u64::MAX.into());
        Ok(Self {
            version,
            copies,
            window,
            next_offset,
            has_been_served,
            has_missed,
            history,
            is_outdated,
            is_bypassed,
        })
    }

    pub fn follows_real(&self, file: &CachedFile, real: BorrowedFd) -> bool {
        self.is_bypassed.load(Relaxed)
            || !file.link.state.is_tracked() && !self.is_unchanged(file, real)
    }

    /// Returns false if the caller is to read the real file.
    pub fn read(
        &self,
        file: &CachedFile,
        real: BorrowedFd,
        offset: u64,
        out: &mut [u8],
    ) -> Result<bool> {
        let is_in_order = self.next_offset.swap(offset + out.len() as u64, Relaxed) == offset;
        let starts = (offset..).step_by(MAX_REQUEST_BYTES as usize);
        for (at, piece) in starts.zip(out.chunks_mut(MAX_REQUEST_BYTES as usize)) {
            if let Some(counter) = self.read_cached(file, at, piece, is_in_order) {
                self.count(file, counter);
                self.history.note_cached(at, piece);
                // Another thread may have compared the history before that was in it.
                if self.is_outdated.load(SeqCst) {
                    return self.move_to_real(file, real).map(|()| false);
                }
                file.link.counters.add(Counter::CacheBytes, piece.len() as u64);
                continue;
            }
            if self.bypass(file) {
                return Ok(false);
            }
            let read = read_exact_at(real, piece, at)
                .and_then(|()| self.history.note_real(real, at, piece));
            if !self.is_unchanged(file, real) {
                return self.move_to_real(file, real).map(|()| false);
            }
            read?;
            file.link.counters.add(Counter::SharedBytes, piece.len() as u64);
        }
        Ok(true)
    }

    /// This node's whole copy, or `None` if the caller is to map the real file.
    pub fn whole_copy(&self, file: &CachedFile, real: BorrowedFd) -> Result<Option<OwnedFd>> {
        let call = Call::MapCached { version: self.version, path: file.path.clone() };
        let is_whole = file.link.serves() && file.link.client.call(&call).is_some();
        match is_whole.then(|| open_in(&file.link.folder, &owned_name(&self.version))) {
            Some(Ok(copy)) => {
                self.count(file, Counter::LocalReads);
                self.history.note_mapping();
                Ok(Some(copy))
            }
            _ if self.bypass(file) || self.is_unchanged(file, real) => Ok(None),
            _ => self.move_to_real(file, real).map(|()| None),
        }
    }

    /// For a real file whose times have moved. Fails if it could then mix two versions.
    #[cold]
    fn move_to_real(&self, file: &CachedFile, real: BorrowedFd) -> Result<()> {
        self.is_outdated.store(true, SeqCst);
        let read_again = |offset, out: &mut [u8]| {
            self.read_local(file, offset, out).or_else(|| self.ask(file, offset, out).map(drop))
        };
        if !file.follows_real(real) && !self.history.agrees_with(real, read_again) {
            return Err(refuse_mixture(file));
        }
        self.is_bypassed.store(true, Relaxed);
        Ok(())
    }

    fn read_cached(
        &self,
        file: &CachedFile,
        offset: u64,
        out: &mut [u8],
        is_in_order: bool,
    ) -> Option<Counter> {
        if !file.link.serves() {
            return None;
        }
        if self.read_local(file, offset, out).is_some() {
            return Some(Counter::LocalReads);
        }
        // Never waits: after a fork, the thread that holds the lock may be gone.
        let window = self.window.try_lock().ok();
        let Some(mut window) =
            window.filter(|_| is_in_order && (out.len() as u64) < FIRST_READAHEAD_BYTES)
        else {
            return self.ask(file, offset, out);
        };
        let (start, bytes) = &mut *window;
        if offset < *start || offset + out.len() as u64 > *start + bytes.len() as u64 {
            let mut fetched =
                zeroed(FIRST_READAHEAD_BYTES.min(file.status.size - offset) as usize).ok()?;
            self.ask(file, offset, &mut fetched)?;
            (*start, *bytes) = (offset, fetched);
        }
        out.copy_from_slice(&bytes[(offset - *start) as usize..][..out.len()]);
        Some(Counter::RemoteReads)
    }

    fn read_local(&self, file: &CachedFile, offset: u64, out: &mut [u8]) -> Option<()> {
        (0..NAMES.len()).find_map(|copy| self.read_copy(file, copy, offset, out))
    }

    fn read_copy(&self, file: &CachedFile, copy: usize, offset: u64, out: &mut [u8]) -> Option<()> {
        let open = || open_in(&file.link.folder, &NAMES[copy](&self.version));
        let map = || LocalCopy::map(&open()?, file.status.size).map(Box::new);
        let (local, range) =
            (self.copies[copy].get_or_try_init(map).ok()?, offset..offset + out.len() as u64);
        let by_call = |out: &mut [u8]| open().and_then(|it| read_exact_at(it, out, offset)).is_ok();
        match local.bytes(range.clone()) {
            Some(mapped) => staged::copy(mapped, out, file.link.counters, by_call),
            None => (local.trailer.has(&range) && by_call(out)).then_some(())?,
        }
        Some(())
    }

    fn ask(&self, file: &CachedFile, offset: u64, out: &mut [u8]) -> Option<Counter> {
        let question = Question::for_bytes(Request::READ_CACHED, self.version, offset, out);
        let question = Question { body: &file.path, ..question };
        let is_remote = file.link.ask_here(question, out)? == Served::PassedThrough;
        Some(if is_remote { Counter::RemoteReads } else { Counter::LocalReads })
    }

    /// Counts each open file once, on its first use.
    fn count(&self, file: &CachedFile, counter: Counter) {
        if !self.has_been_served.load(Relaxed) && !self.has_been_served.swap(true, Relaxed) {
            file.link.count_read(counter);
        }
    }

    /// Counts the first miss. Leaves the file to the kernel, unless some has come from the cache.
    fn bypass(&self, file: &CachedFile) -> bool {
        if !self.has_missed.swap(true, Relaxed) {
            file.link.count_bypass(file.status.size);
        }
        let is_untouched = !self.has_been_served.load(Relaxed);
        self.is_bypassed.fetch_or(is_untouched, Relaxed);
        is_untouched
    }

    fn is_unchanged(&self, file: &CachedFile, real: BorrowedFd) -> bool {
        rustix::fs::fstat(real)
            .is_ok_and(|now| file.link.state.version(&now.into()) == self.version)
    }
}

/// Says why, since programs seldom show more than "Stale file handle".
fn refuse_mixture(file: &CachedFile) -> Errno {
    let path = String::from_utf8_lossy(&file.path);
    notice_once!(
        "{path} was changed from outside the job while it was open. Open it again, or rerun the job."
    );
    Errno::STALE
}
