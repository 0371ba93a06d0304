//! Fetches ahead of a job that reads in order: a cached file, or a partition of one file or many.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard};

use stoker_protocol::frames::Request;
use stoker_protocol::trailer::CHUNK_BYTES;
use stoker_protocol::tuning::{
    FIRST_READAHEAD_BYTES, LARGEST_READAHEAD_BYTES, MOST_READAHEAD_STREAMS,
};

use super::catalog::pieces;
use super::store::Store;
use crate::disk::staged_file::PIECE_BYTES;

/// `I` names what is read.
#[derive(Default)]
pub struct Readahead<I> {
    state: Mutex<Streams<I>>,
    has_work: Condvar,
}

#[derive(Default)]
struct Streams<I> {
    /// Oldest first.
    streams: VecDeque<Stream<I>>,
    /// An item, and a piece of it.
    wanted: VecDeque<(I, Range<u64>)>,
}

/// Misses that followed each other.
struct Stream<I> {
    item: I,
    /// From the last miss to the end of what has been asked for.
    ahead: Range<u64>,
    window_bytes: u64,
}

impl<I: Copy + PartialEq> Readahead<I> {
    pub fn note_miss(&self, item: I, bytes: &Range<u64>) {
        let mut state = self.lock();
        let ahead = state.advance(item, bytes);
        if !ahead.is_empty() {
            state.wanted.extend(pieces(ahead, PIECE_BYTES).map(|piece| (item, piece)));
            self.has_work.notify_all();
        }
    }

    /// Waits for a piece to fetch.
    pub fn next(&self) -> (I, Range<u64>) {
        let waited = self.has_work.wait_while(self.lock(), |state| state.wanted.is_empty());
        waited.expect("a panic aborts").wanted.pop_front().expect("it is not empty")
    }

    fn lock(&self) -> MutexGuard<'_, Streams<I>> {
        self.state.lock().expect("a panic aborts")
    }
}

/// For partitions, by their number among the catalog's items.
impl Readahead<usize> {
    pub fn work(&self, store: &Store) -> ! {
        loop {
            let (item, bytes) = self.next();
            let touched = store.catalog.segments_at(&store.catalog.items[item], &bytes);
            for segment in touched.iter().filter(|segment| segment.role.is_some()) {
                let part = segment.overlap(&bytes);
                _ = store.demand.urgently(|| store.stage(segment, &part, Request::READ));
            }
        }
    }
}

impl<I: Copy + PartialEq> Streams<I> {
    /// Returns what to fetch beyond `miss`. The window doubles with each miss that is in order.
    fn advance(&mut self, item: I, miss: &Range<u64>) -> Range<u64> {
        let follows = |it: &Stream<I>| {
            it.item == item && (it.ahead.start..=it.ahead.end).contains(&miss.start)
        };
        let known = self.streams.iter().position(follows).and_then(|at| self.streams.remove(at));
        let fetched_to = miss.end.next_multiple_of(CHUNK_BYTES);
        let (from, window_bytes) = known.map_or((fetched_to, 0), |stream| {
            let window =
                (2 * stream.window_bytes).clamp(FIRST_READAHEAD_BYTES, LARGEST_READAHEAD_BYTES);
            (fetched_to.max(stream.ahead.end), window)
        });
        let to = from.max(fetched_to + window_bytes);
        if self.streams.len() == MOST_READAHEAD_STREAMS {
            self.streams.pop_front();
        }
        self.streams.push_back(Stream { item, ahead: miss.start..to, window_bytes });
        from..to
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The misses of a reader of files of 100 kB at `offsets`, and the bytes fetched ahead for it.
    fn simulate(offsets: impl Iterator<Item = u64>) -> (u64, u64) {
        let (mut state, mut fetched, mut misses) =
            (Streams::default(), Vec::<Range<u64>>::new(), 0);
        for file in offsets.map(|offset| offset..offset + 100_000) {
            if !fetched.iter().any(|ahead| ahead.contains(&file.end)) {
                misses += 1;
                fetched.push(state.advance(0, &file));
            }
        }
        (misses, fetched.iter().map(|ahead| ahead.end - ahead.start).sum())
    }

    #[test]
    fn only_a_reader_in_order_gets_read_ahead() {
        assert!(simulate((0..2000).map(|n| n * 100_000)).0 < 25);
        let mut rng = fastrand::Rng::with_seed(0);
        let (misses, ahead_bytes) = simulate((0..2000).map(|_| rng.u64(..100_000) * 100_000));
        assert!(ahead_bytes < misses * 100_000 / 50);
    }
}
