//! Fetches ahead of a job that reads in order: a cached file, or a partition of one file or many.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use stoker_protocol::frames::{ItemId, Request};
use stoker_protocol::trailer::CHUNK_BYTES;
use stoker_protocol::tuning::{LARGEST_READAHEAD_BYTES, MOST_READAHEAD_STREAMS, READAHEAD_PART};

use super::catalog::{Item, pieces};
use super::store::Store;
use crate::disk::staged_file::PIECE_BYTES;

#[derive(Default)]
pub struct Readahead {
    state: Mutex<Streams>,
    has_work: Condvar,
}

#[derive(Default)]
struct Streams {
    /// Oldest first.
    streams: VecDeque<Stream>,
    /// An item, and a piece of it.
    wanted: VecDeque<(Arc<Item>, Range<u64>)>,
}

/// Misses that followed each other.
struct Stream {
    item: ItemId,
    start: u64,
    /// From the last miss to the end of what has been asked for.
    ahead: Range<u64>,
}

impl Readahead {
    pub fn note_miss(&self, item: &Arc<Item>, bytes: &Range<u64>) {
        let mut state = self.lock();
        let ahead = state.advance(item.id, bytes);
        if !ahead.is_empty() {
            state.wanted.extend(pieces(ahead, PIECE_BYTES).map(|piece| (item.clone(), piece)));
            self.has_work.notify_all();
        }
    }

    pub fn work(&self, store: &Store) -> ! {
        loop {
            let waited = self.has_work.wait_while(self.lock(), |state| state.wanted.is_empty());
            let next = waited.expect("a panic aborts").wanted.pop_front();
            let (item, bytes) = next.expect("it is not empty");
            for part in store.parts(&item, &bytes) {
                let is_staged = part.role.is_some()
                    && store.demand.urgently(|| store.stage(&part, Request::READ)).is_ok();
                // No fill would bring a dataset's file to its holder.
                if !is_staged && item.file().is_some() {
                    store.stage_at_supplier(&part);
                }
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Streams> {
        self.state.lock().expect("a panic aborts")
    }
}

impl Streams {
    /// Returns what to fetch beyond `miss`, which grows with what has been read in order.
    fn advance(&mut self, item: ItemId, miss: &Range<u64>) -> Range<u64> {
        let follows =
            |it: &Stream| it.item == item && (it.ahead.start..=it.ahead.end).contains(&miss.start);
        let known = self.streams.iter().position(follows).and_then(|at| self.streams.remove(at));
        let fetched_to = miss.end.next_multiple_of(CHUNK_BYTES);
        let (start, from) =
            known.map_or((miss.start, fetched_to), |it| (it.start, fetched_to.max(it.ahead.end)));
        let run_bytes = if start == miss.start { 0 } else { miss.end - start };
        let window = LARGEST_READAHEAD_BYTES.min(run_bytes / READAHEAD_PART);
        let to = from.max(fetched_to + window / CHUNK_BYTES * CHUNK_BYTES);
        if self.streams.len() == MOST_READAHEAD_STREAMS {
            self.streams.pop_front();
        }
        self.streams.push_back(Stream { item, start, ahead: miss.start..to });
        from..to
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The misses of a reader of 100 kB at each of `offsets`, and the bytes fetched ahead for it.
    fn simulate(offsets: impl Iterator<Item = u64>) -> (u64, u64) {
        let (mut state, mut fetched, mut misses) =
            (Streams::default(), Vec::<Range<u64>>::new(), 0);
        for file in offsets.map(|offset| offset..offset + 100_000) {
            if !fetched.iter().any(|ahead| ahead.contains(&file.end)) {
                misses += 1;
                fetched.push(state.advance([0; 16], &file));
            }
        }
        (misses, fetched.iter().map(|ahead| ahead.end - ahead.start).sum())
    }

    #[test]
    fn only_a_reader_in_order_gets_read_ahead() {
        assert!(simulate((0..2000).map(|n| n * 100_000)).0 < 30);
        let mut rng = fastrand::Rng::with_seed(0);
        let (misses, ahead_bytes) = simulate((0..2000).map(|_| rng.u64(..100_000) * 100_000));
        assert!(ahead_bytes < misses * 100_000 / 50);
    }

    #[test]
    fn a_reader_that_jumps_wastes_at_most_half_of_what_it_reads() {
        for run in 1..200 {
            let (misses, ahead_bytes) = simulate((0..run).map(|n| n * 100_000));
            assert!(
                misses * 100_000 + ahead_bytes <= run * 150_000 + 100_000 * misses / 2,
                "{run}"
            );
        }
    }
}
