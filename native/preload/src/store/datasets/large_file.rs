//! Reads a large file of a dataset: from this node's staged files, or else through its agent.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use once_cell::race::OnceBox;
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::control::ServedFile;
use stoker_protocol::counters::Counter;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::datasets::{describe, owned_name, replica_name};
use stoker_protocol::frames::{ItemId, MAX_REQUEST_BYTES, Request, Served};
use stoker_protocol::tuning::{READAHEAD_PART, READER_WINDOW_BYTES};

use super::link::DatasetLink;
use crate::store::local_copy::LocalCopy;
use crate::store::staged;
use crate::sys::files::{open_in, read_exact_at, zeroed};

#[derive(Default)]
pub struct LargeFileReader {
    pub version: ItemId,
    size: u64,
    description: Vec<u8>,
    /// By `NAMES`.
    copies: [OnceBox<LocalCopy>; 2],
    /// Where it starts, and its bytes.
    window: Mutex<(u64, Vec<u8>)>,
    /// Where the reads that followed each other began, and where they end.
    run: [AtomicU64; 2],
    /// The piece that the agent last failed to give, counted from 1. It is not asked for that again.
    refused: AtomicU64,
    has_been_served: AtomicBool,
}

const NAMES: [fn(&ItemId) -> String; 2] = [owned_name, replica_name];
const PIECE_BYTES: u64 = MAX_REQUEST_BYTES as u64;

impl LargeFileReader {
    pub fn new(link: &DatasetLink, absolute: &[u8], status: &Status) -> Self {
        let (version, description) = (link.state.version(status), describe(status, absolute));
        Self { version, size: status.size, description, ..Self::default() }
    }

    pub fn as_served(&self) -> ServedFile {
        ServedFile::Large { version: self.version, description: self.description.clone() }
    }

    /// `None` if the caller is to read the real file.
    pub fn read(&self, link: &DatasetLink, offset: u64, out: &mut [u8]) -> Option<()> {
        let [run_start, run_end] = &self.run;
        if run_end.swap(offset + out.len() as u64, Relaxed) != offset {
            run_start.store(offset, Relaxed);
        }
        let ahead_bytes = offset.saturating_sub(run_start.load(Relaxed)) / READAHEAD_PART;
        let (length, starts) = (out.len() as u64, (offset..).step_by(PIECE_BYTES as usize));
        for (at, piece) in starts.zip(out.chunks_mut(PIECE_BYTES as usize)) {
            let Some(counter) = self.read_piece(link, at, piece, ahead_bytes) else {
                match self.refused.swap(1 + at / PIECE_BYTES, Relaxed) {
                    0 => link.count_bypass(Counter::NoRoomBytes, length),
                    _ => link.counters.add(Counter::NoRoomBytes, length),
                }
                return None;
            };
            self.count(link, counter);
        }
        link.counters.add(Counter::CacheBytes, length);
        Some(())
    }

    /// Counts each open file once, on its first use.
    pub fn count(&self, link: &DatasetLink, counter: Counter) {
        if !self.has_been_served.load(Relaxed) && !self.has_been_served.swap(true, Relaxed) {
            link.count_read(counter);
        }
    }

    fn read_piece(
        &self,
        link: &DatasetLink,
        offset: u64,
        out: &mut [u8],
        ahead_bytes: u64,
    ) -> Option<Counter> {
        if (0..NAMES.len()).any(|copy| self.read_copy(link, copy, offset, out).is_some()) {
            return Some(Counter::LocalReads);
        }
        (self.refused.load(Relaxed) != 1 + offset / PIECE_BYTES).then_some(())?;
        let wanted =
            (out.len() as u64 + ahead_bytes).min(READER_WINDOW_BYTES).min(self.size - offset);
        // Never waits: after a fork, the thread that holds the lock may be gone.
        let Ok(mut window) = self.window.try_lock() else { return self.ask(link, offset, out) };
        let (start, bytes) = &mut *window;
        let mut counter = Counter::RemoteReads;
        if offset < *start || offset + out.len() as u64 > *start + bytes.len() as u64 {
            if wanted <= out.len() as u64 {
                drop(window);
                return self.ask(link, offset, out);
            }
            let mut fetched = zeroed(wanted as usize).ok()?;
            counter = self.ask(link, offset, &mut fetched)?;
            (*start, *bytes) = (offset, fetched);
        }
        out.copy_from_slice(&bytes[(offset - *start) as usize..][..out.len()]);
        Some(counter)
    }

    fn read_copy(
        &self,
        link: &DatasetLink,
        copy: usize,
        offset: u64,
        out: &mut [u8],
    ) -> Option<()> {
        let open = || open_in(&link.folder, &NAMES[copy](&self.version));
        let map = || LocalCopy::map(&open()?, self.size).map(Box::new);
        let (local, range) =
            (self.copies[copy].get_or_try_init(map).ok()?, offset..offset + out.len() as u64);
        let by_call = |out: &mut [u8]| open().and_then(|it| read_exact_at(it, out, offset)).is_ok();
        match local.bytes(range.clone()) {
            Some(mapped) => staged::copy(mapped, out, link.counters, by_call),
            None => (local.trailer.has(&range) && by_call(out)).then_some(())?,
        }
        Some(())
    }

    fn ask(&self, link: &DatasetLink, offset: u64, out: &mut [u8]) -> Option<Counter> {
        let question = Question::for_bytes(Request::READ, self.version, offset, out);
        let question = Question { body: &self.description, ..question };
        let served = link.client.ask(link.client.own_node, question, Reply::Exactly(out))?;
        Some(if served == Served::PassedThrough {
            Counter::RemoteReads
        } else {
            Counter::LocalReads
        })
    }
}
