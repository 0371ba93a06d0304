//! Read-through: lets readers fetch small files first-hand while nearly all that the job reads is new.
//!
//! Asking a file's owner then saves nothing, and adds a hop to a read that the job is waiting for.
//! So the reader opens the real file itself, and its deposit reaches the owner later, in a batch.
//! Each owner sees an even sample of the job's reads, and so notices when files start to repeat.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use stoker_protocol::client::{Question, Reply};
use stoker_protocol::datasets::spool::{
    Deposit, LARGEST_DEPOSIT_BYTES, Spool, {self},
};
use stoker_protocol::datasets::state::CheckTime;
use stoker_protocol::frames::{MAX_REQUEST_BYTES, Request};
use stoker_protocol::statistics::Switch;
use stoker_protocol::tuning::{
    DEPOSIT_BATCH_BYTES, DEPOSIT_BATCH_TIMEOUT, NEW_FILES_FOR_READ_THROUGH, NEW_FILES_PER_REPEAT,
    PEER_TIMEOUT, SHORT_TICK, TICK, WAIT_SMOOTHING, WALKED_FILES_PER_S,
};

use super::Datasets;
use crate::disk::inventory::Inventory;

const _: () = assert!(DEPOSIT_BATCH_BYTES + LARGEST_DEPOSIT_BYTES <= MAX_REQUEST_BYTES as usize);

#[derive(Default)]
pub struct Deposits {
    /// `None` on a node with little room.
    spool: Option<&'static Spool>,
    /// Rises with each new file that this node owns, and falls with each repeat.
    novelty: AtomicU64,
    /// Since the last tick.
    new_files: AtomicU64,
    /// Some node's readers have been fetching files first-hand.
    has_any: AtomicBool,
    job_has_ended: AtomicBool,
}

/// What is on its way to one owner.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    begun: Option<Instant>,
}

impl Deposits {
    pub fn new(inventory: &Inventory, has_room: bool) -> Self {
        let bytes = size_of::<Spool>();
        let fits = has_room && inventory.spare_bytes() > 8 * bytes as u64;
        // SAFETY: a spool is made of `AtomicU64`.
        let share = || unsafe { inventory.folder.share(spool::FILE_NAME, bytes) }.ok();
        let words = (fits && inventory.take_room(bytes as u64)).then(share).flatten();
        Self { spool: words.and_then(Spool::in_words), ..Self::default() }
    }

    pub fn room_bytes(&self) -> u64 {
        self.spool.map_or(0, |spool| size_of_val(spool) as u64)
    }

    pub fn note_read(&self, is_new: bool) {
        self.new_files.fetch_add(is_new.into(), Relaxed);
        _ = self.novelty.fetch_update(Relaxed, Relaxed, |novelty| match is_new {
            true => Some(NEW_FILES_FOR_READ_THROUGH.min(novelty + 1)),
            false => Some(novelty.saturating_sub(NEW_FILES_PER_REPEAT)),
        });
    }

    /// A reader that outruns the fill gains nothing from it, however short its waits are. So each
    /// new file counts for at least as long as the fill would take over it.
    fn take_waiting(&self, waited_us: &AtomicU64) -> Duration {
        let filling = Duration::from_secs(self.new_files.swap(0, Relaxed)) / WALKED_FILES_PER_S;
        filling.max(Duration::from_micros(waited_us.swap(0, Relaxed)))
    }

    /// After the job, returns when the deposits of all nodes are likely to have reached their owners.
    pub fn settle(&self) {
        self.job_has_ended.store(true, Relaxed);
        if self.has_any.load(Relaxed) {
            std::thread::sleep(TICK);
        }
    }

    /// Readers would not know what the fill has fetched, so it waits meanwhile.
    pub fn wait_until_closed(&self) {
        while self.spool.is_some_and(Spool::is_open) {
            std::thread::sleep(TICK);
        }
    }
}

/// A job with less than one read in flight leaves gaps, and gains more from the fill.
fn should_be_open(is_open: bool, novelty: u64, reads_in_flight: f64) -> bool {
    let share = if is_open { 0.5 } else { 1.0 };
    novelty as f64 >= share * NEW_FILES_FOR_READ_THROUGH as f64 && reads_in_flight >= share
}

impl Datasets {
    pub(super) fn forward_deposits(&'static self) {
        let Some(spool) = self.deposits.spool else { return };
        let mut batches = Vec::from_iter((0..self.store.peers.count()).map(|_| Batch::default()));
        let (mut last_tick, mut last_taken) = (Instant::now(), Instant::now());
        let mut reads_in_flight = 0.0;
        loop {
            spool.takes_replicas.store(self.takes_replicas().into(), Relaxed);
            let is_busy = spool.is_open() || spool.waiting_bytes() > 0;
            std::thread::sleep(if is_busy { SHORT_TICK } else { TICK });
            while self.take_deposit(spool, &mut batches).is_some() {
                last_taken = Instant::now();
            }
            if spool.waiting_bytes() == 0 {
                last_taken = Instant::now();
            } else if last_taken.elapsed() > PEER_TIMEOUT {
                spool.discard();
            }
            for (node, batch) in (0..).zip(&mut batches) {
                let is_held = spool.is_open()
                    && node != self.node
                    && !self.deposits.job_has_ended.load(Relaxed);
                if batch
                    .begun
                    .is_some_and(|begun| !is_held || begun.elapsed() > DEPOSIT_BATCH_TIMEOUT)
                {
                    self.send_batch(node, batch);
                }
            }
            let tick = std::mem::replace(&mut last_tick, Instant::now()).elapsed();
            let waited = self.deposits.take_waiting(&spool.waited_us);
            reads_in_flight = (WAIT_SMOOTHING.mul_f64(reads_in_flight) + waited)
                .div_duration_f64(WAIT_SMOOTHING + tick);
            let novelty = self.deposits.novelty.load(Relaxed);
            let is_open = should_be_open(spool.is_open(), novelty, reads_in_flight);
            if is_open != spool.is_open() {
                let switch = if is_open { Switch::ReadThroughOn } else { Switch::ReadThroughOff };
                let reason = format_args!(
                    "{novelty} new files in a row, and {reads_in_flight:.1} reads in flight"
                );
                self.store.events.switch(switch, reason);
                spool.set_open(is_open);
            }
        }
    }

    /// `sent` is the time on the sender's clock. What was read before a folder moved keeps its stamp.
    pub(super) fn accept_deposits(&'static self, batch: &[u8], sent: u64) {
        let now = self.horizon().now;
        self.deposits.has_any.store(true, Relaxed);
        for deposit in Deposit::all_in(batch) {
            self.keep_deposit(&deposit, deposit.made.flipped(CheckTime(sent)).flipped(now));
        }
    }

    fn take_deposit(&'static self, spool: &Spool, batches: &mut [Batch]) -> Option<()> {
        let mut node = self.node;
        spool.take(|wanted| {
            node = Some(wanted).filter(|it| self.owners.contains(it)).unwrap_or(node);
            &mut batches[node as usize].bytes
        })?;
        let batch = &mut batches[node as usize];
        batch.begun.get_or_insert_with(Instant::now);
        if batch.bytes.len() >= DEPOSIT_BATCH_BYTES {
            self.send_batch(node, batch);
        }
        Some(())
    }

    fn send_batch(&'static self, node: u32, batch: &mut Batch) {
        let offset = self.horizon().now.0;
        if node == self.node {
            self.accept_deposits(&batch.bytes, offset);
        } else {
            let question = Question {
                verb: Request::DEPOSIT,
                offset,
                body: &batch.bytes,
                ..Question::default()
            };
            self.store.peers.ask(node, question, Reply::Exactly(&mut []));
        }
        batch.bytes.clear();
        batch.begun = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the spool is open after each of a job's reads.
    fn states(reads: impl Iterator<Item = bool>, reads_in_flight: f64) -> Vec<bool> {
        let deposits = Deposits::default();
        let step = |is_open: &mut bool, is_new| {
            deposits.note_read(is_new);
            *is_open = should_be_open(*is_open, deposits.novelty.load(Relaxed), reads_in_flight);
            Some(*is_open)
        };
        reads.scan(false, step).collect()
    }

    #[test]
    fn the_spool_is_open_for_the_first_epoch_of_a_starved_job() {
        let open = states((0..2000).map(|read| read < 1000), 4.0);
        assert!(open[200..1000].iter().all(|&it| it) && !open[1005..].contains(&true));
    }

    #[test]
    fn a_lone_reader_that_outruns_the_fill_counts_as_starved() {
        let deposits = Deposits::default();
        let reads_in_flight = |files_per_s| {
            (0..files_per_s).for_each(|_| deposits.note_read(true));
            deposits.take_waiting(&800_000.into()).as_secs_f64()
        };
        assert_eq!([15_000, 1000].map(reads_in_flight), [3.0, 0.8]);
    }

    #[test]
    fn it_stays_closed_if_two_nodes_read_the_same_files_or_the_job_leaves_gaps() {
        assert!(!states((0..2000).map(|read| read % 2 == 0), 4.0).contains(&true));
        assert!(!states((0..2000).map(|_| true), 0.9).contains(&true));
    }
}
