//! Stages what this node is to hold and the job has not asked for yet, and verifies whole copies.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use stoker_packer::error::{Context, Error};
use stoker_packer::{interrupt, pack};
use stoker_protocol::frames::Request;
use stoker_protocol::tuning::TRANSFER_THREADS;

use super::catalog::{Item, Segment};
use super::pacing::Pacer;
use super::placement::Role;
use super::store::{Failure, Part, Store};
use crate::disk::staged_file::StagedFile;

type FillQueue<'a> = Mutex<VecDeque<(&'a Segment, Range<u64>)>>;

struct Fill<'a> {
    store: &'a Store,
    /// The names of the files that a thread has begun to verify.
    verifying: Mutex<HashSet<&'a str>>,
    first_error: Mutex<Option<Error>>,
}

/// Returns the first failure of the shared pack. What can be staged is, all the same.
pub fn run(store: &Store) -> Option<Error> {
    let catalog = &store.catalog;
    // These would go when the runs that have them end.
    let on_node = store.inventory.folder.node_share.files();
    let is_wanted =
        |item: &&Arc<Item>| on_node.contains_key(&item.name) && catalog.held_bytes(item) > 0;
    catalog.partitions().iter().filter(is_wanted).for_each(|item| _ = store.file(item));

    let is_hurried = store.demand.is_hurried.load(Relaxed);
    let filled = catalog.partitions().iter().filter(|item| !item.is_on_demand() || is_hurried);
    let mut held: Vec<_> = filled.flat_map(|item| catalog.held(item)).collect();
    held.sort_by_key(|segment| segment.role);
    // Each node starts elsewhere, so that they do not all ask one owner at a time.
    for copies in
        held.chunk_by_mut(|a, b| a.role == b.role).filter(|it| it[0].role != Some(Role::Owner))
    {
        copies.rotate_left(catalog.node * copies.len() / store.peers.count());
    }
    let (owned, others) = held.split_at(held.partition_point(|it| it.role == Some(Role::Owner)));
    let fill = Fill { store, verifying: Mutex::default(), first_error: Mutex::default() };
    std::thread::scope(|scope| {
        // Beside a job, one copy of everything comes before any second one.
        if is_hurried {
            scope.spawn(|| fill.stage_all(owned));
        } else {
            fill.stage_all(owned);
        }
        fill.stage_all(others);
    });
    fill.first_error.into_inner().expect("a panic aborts")
}

impl<'a> Fill<'a> {
    fn stage_all(&self, segments: &[&'a Segment]) {
        if segments.is_empty() {
            return;
        }
        let queue = Mutex::new(segments.iter().map(|&it| (it, it.bytes.clone())).collect());
        let (queue, pacer) = (&queue, &Pacer::new(&self.store.demand));
        std::thread::scope(|scope| {
            (0..TRANSFER_THREADS as u64)
                .for_each(|thread| _ = scope.spawn(move || self.work(queue, pacer, thread)));
        });
    }

    fn work(&self, queue: &FillQueue<'a>, pacer: &Pacer, thread: u64) {
        let inventory = &self.store.inventory;
        let is_empty = || queue.lock().expect("a panic aborts").is_empty();
        while !is_empty() && !inventory.is_full() && interrupt::check().is_ok() {
            let Some((segment, piece)) = pacer.turn(thread).and_then(|bytes| take(queue, bytes))
            else {
                continue;
            };
            inventory.writeback.wait_for_room();
            if let Err(Failure::Source(error)) = self.stage(segment, &piece, pacer) {
                self.first_error.lock().expect("a panic aborts").get_or_insert(error);
            }
        }
    }

    fn stage(&self, segment: &Segment, piece: &Range<u64>, pacer: &Pacer) -> Result<(), Failure> {
        let item = &self.store.catalog.items[segment.item];
        let staged = self.store.file(item)?;
        if !staged.trailer().has(piece) {
            let fetch = || {
                let start = Instant::now();
                let staged = self.store.stage(&Part::of(item, segment, piece), Request::FILL);
                staged.map(|_| pacer.after_piece(start.elapsed()))
            };
            if segment.role == Some(Role::Owner) { fetch() } else { pacer.sparing_cores(fetch) }?;
        }
        let is_first = || self.verifying.lock().expect("a panic aborts").insert(&item.name);
        match item.partition() {
            Some(partition) if staged.is_whole() && is_first() => {
                let digest = |it: &StagedFile| it.digest().cannot("check", &item.source);
                self.store
                    .verify(item, |it| pack::check_digest(&item.source, &partition, digest(it)?))
            }
            _ => Ok(()),
        }
    }
}

/// Up to the next multiple of `bytes`.
fn take<'a>(queue: &FillQueue<'a>, bytes: u64) -> Option<(&'a Segment, Range<u64>)> {
    let mut queue = queue.lock().expect("a panic aborts");
    let (segment, rest) = queue.pop_front()?;
    let end = rest.end.min((rest.start + 1).next_multiple_of(bytes));
    if end < rest.end {
        queue.push_front((segment, end..rest.end));
    }
    Some((segment, rest.start..end))
}
