//! The ring through which a node's readers hand its agent small files: those that they have read
//! first-hand, which the agent sends on to their owners in batches, and replicas for it to keep.
//!
//! A deposit may be lost or spoiled by a reader that is killed or stopped. Its receiver verifies it,
//! and a file that it lacks is merely fetched again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::names::Finding;
use super::state::CheckTime;
use crate::tuning::{SMALL_FILE_BYTES, SPOOL_BYTES};

pub const FILE_NAME: &str = "cache-spool";
const LONGEST_PATH: usize = 4096;
const HEADER_BYTES: usize = size_of::<DepositHeader>();
const LARGEST_FINDING_BYTES: usize = size_of::<Finding>() + SMALL_FILE_BYTES as usize;
pub const LARGEST_DEPOSIT_BYTES: usize = HEADER_BYTES + LONGEST_PATH + LARGEST_FINDING_BYTES;
const WORD_BYTES: usize = size_of::<u64>();

#[repr(C)]
pub struct Spool {
    /// Whether readers should read first-hand.
    is_open: AtomicU64,
    /// Whether the node has room for replicas.
    pub takes_replicas: AtomicU64,
    /// How long readers have waited for small files, in all.
    pub waited_us: AtomicU64,
    /// The bytes that were ever claimed, and those of them that the agent has taken.
    head: AtomicU64,
    tail: AtomicU64,
    /// A deposit that starts near the ring's end runs on past it.
    ring: [AtomicU64; (SPOOL_BYTES + LARGEST_DEPOSIT_BYTES) / WORD_BYTES],
}

/// The path and the finding follow, padded to a word.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DepositHeader {
    /// The `head` after this deposit. It is written last.
    end: u64,
    made: CheckTime,
    node: u32,
    path_bytes: u32,
    finding_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Deposit<'a> {
    /// Who is to keep it.
    pub node: u32,
    /// When its finding had the age that it gives.
    pub made: CheckTime,
    pub path: &'a [u8],
    /// With the contents.
    pub finding: &'a [u8],
}

impl DepositHeader {
    fn deposit_bytes(&self) -> Option<usize> {
        let (path_bytes, finding_bytes) = (self.path_bytes as usize, self.finding_bytes as usize);
        (path_bytes <= LONGEST_PATH && finding_bytes <= LARGEST_FINDING_BYTES)
            .then(|| (HEADER_BYTES + path_bytes + finding_bytes).next_multiple_of(WORD_BYTES))
    }
}

impl<'a> Deposit<'a> {
    /// Those that `Spool::take` gave, laid end to end. Their findings are still to be verified.
    pub fn all_in(mut batch: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let header: DepositHeader = bytemuck::pod_read_unaligned(batch.get(..HEADER_BYTES)?);
            let bytes = batch.split_off(..header.deposit_bytes()?)?;
            let (path, rest) = bytes[HEADER_BYTES..].split_at(header.path_bytes as usize);
            let finding = &rest[..header.finding_bytes as usize];
            Some(Self { node: header.node, made: header.made, path, finding })
        })
    }
}

impl Spool {
    /// `None` unless `words` are as many as a spool has.
    pub fn in_words(words: &[AtomicU64]) -> Option<&Self> {
        // SAFETY: a spool is nothing but that many words.
        (size_of_val(words) == size_of::<Self>()).then(|| unsafe { &*words.as_ptr().cast() })
    }

    pub fn set_open(&self, is_open: bool) {
        self.is_open.store(is_open.into(), SeqCst);
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(SeqCst) != 0
    }

    /// A spool that its agent cannot keep empty sends readers back to the owners.
    pub fn wants_deposits(&self) -> bool {
        self.is_open() && self.waiting_bytes() <= SPOOL_BYTES as u64 / 2
    }

    pub fn wants_replicas(&self) -> bool {
        self.takes_replicas.load(SeqCst) != 0 && self.waiting_bytes() <= SPOOL_BYTES as u64 / 4
    }

    pub fn waiting_bytes(&self) -> u64 {
        let tail = self.tail.load(SeqCst);
        self.head.load(SeqCst) - tail
    }

    /// `None` if there is no room.
    pub fn put(&self, Deposit { node, made, path, finding }: Deposit) -> Option<()> {
        let (path_bytes, finding_bytes) = (path.len() as u32, finding.len() as u64);
        let header = DepositHeader { end: 0, made, node, path_bytes, finding_bytes };
        let length = header.deposit_bytes()? as u64;
        let claim = |head| {
            Some(head + length).filter(|&end| end <= self.tail.load(SeqCst) + SPOOL_BYTES as u64)
        };
        let start = self.head.fetch_update(SeqCst, SeqCst, claim).ok()?;
        let words = self.words_from(start);
        let mut to = words[1..].as_ptr().cast::<u8>().cast_mut();
        for part in [&bytes_of(&header)[WORD_BYTES..], path, finding] {
            // SAFETY: `words` hold the largest deposit, and this process has claimed these.
            unsafe {
                to.copy_from_nonoverlapping(part.as_ptr(), part.len());
                to = to.add(part.len());
            }
        }
        words[0].store(start + length, SeqCst);
        Some(())
    }

    /// Appends the oldest deposit to the batch for its node. `None` unless one is complete.
    pub fn take<'a>(&self, batch_for: impl FnOnce(u32) -> &'a mut Vec<u8>) -> Option<()> {
        let start = self.tail.load(SeqCst);
        let words = self.words_from(start);
        let end = words[0].load(SeqCst);
        (start < end && end <= self.head.load(SeqCst)).then_some(())?;
        // SAFETY: `words` hold the largest deposit, and any bytes are a header.
        let header = unsafe { words.as_ptr().cast::<DepositHeader>().read() };
        let length = header.deposit_bytes().filter(|&length| start + length as u64 == end)?;
        // SAFETY: as above. Nobody claims these bytes until the tail has moved.
        let bytes = unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), length) };
        batch_for(header.node).extend_from_slice(bytes);
        self.tail.store(end, SeqCst);
        Some(())
    }

    /// Gives up all that waits, for when a reader has died in the middle of a deposit.
    pub fn discard(&self) {
        self.tail.store(self.head.load(SeqCst), SeqCst);
    }

    fn words_from(&self, position: u64) -> &[AtomicU64] {
        &self.ring[(position % SPOOL_BYTES as u64) as usize / WORD_BYTES..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::datasets::names::Facts;

    fn spool() -> &'static Spool {
        let words = (0..size_of::<Spool>() / WORD_BYTES).map(|_| AtomicU64::new(0));
        Spool::in_words(Vec::from_iter(words).leak()).unwrap()
    }

    fn put(spool: &Spool, number: u64) -> Option<()> {
        let (path, size) = (number.to_string().into_bytes(), 1 + number * 7919 % 300_000);
        let contents = vec![number as u8; size as usize];
        let (made, mut finding) = (CheckTime(0), Vec::new());
        Finding::append(Facts::zeroed(), made, 0, &contents, &mut finding);
        spool.put(Deposit { node: 0, made, path: &path, finding: &finding })
    }

    fn take_all(spool: &Spool) -> Vec<u8> {
        let mut batch = Vec::new();
        while spool.take(|_| &mut batch).is_some() {}
        batch
    }

    fn numbers(batch: &[u8]) -> Vec<u64> {
        let intact =
            Deposit::all_in(batch).filter(|it| Finding::take(&mut { it.finding }).is_some());
        intact.map(|it| str::from_utf8(it.path).unwrap().parse().unwrap()).collect()
    }

    #[test]
    fn concurrent_deposits_come_out_whole_over_many_laps() {
        let (spool, mut taken) = (spool(), Vec::new());
        std::thread::scope(|scope| {
            let deposit_all = |first: u64| {
                for number in (first..400).step_by(4) {
                    while put(spool, number).is_none() {
                        std::thread::yield_now();
                    }
                }
            };
            let readers = [0, 1, 2, 3].map(|first| scope.spawn(move || deposit_all(first)));
            while !readers.iter().all(|reader| reader.is_finished()) {
                taken.extend(numbers(&take_all(spool)));
            }
        });
        taken.extend(numbers(&take_all(spool)));
        taken.sort();
        assert_eq!(taken, Vec::from_iter(0..400));
    }

    #[test]
    fn a_deposit_that_was_never_finished_holds_the_rest_until_they_are_discarded() {
        let spool = spool();
        spool.head.fetch_add(1024, SeqCst);
        put(spool, 1);
        assert!(take_all(spool).is_empty());
        spool.discard();
        put(spool, 2);
        assert_eq!(numbers(&take_all(spool)), [2]);
    }

    #[test]
    fn a_spoiled_deposit_is_left_out() {
        let spool = spool();
        (1..=2).for_each(|number| put(spool, number).unwrap());
        let batch = take_all(spool);
        for at in [HEADER_BYTES + 1, HEADER_BYTES + 100, HEADER_BYTES + 1000] {
            let mut spoiled = batch.clone();
            spoiled[at] ^= 1;
            assert_eq!(numbers(&spoiled), [2]);
        }
    }
}
