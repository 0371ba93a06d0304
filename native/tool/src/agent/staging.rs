//! Stages one node's share of the packs.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use bytemuck::cast_slice;
use serde::Serialize;
use stoker_format::layout::{INDEX_NAME, hex};
use stoker_format::peers::{Item, index_name, routes_name};
use stoker_format::{Index, Partition};

use super::Options;
use super::placement::{self, Placement};
use super::shelf::Shelf;
use super::transfer::{Failure, Transfers, Wanted};
use crate::error::{Context, Error, Result, fail, show};
use crate::evict::{self, Report};
use crate::index_file::refuse;
use crate::pack;

/// For each of the two sources: the shared pack, and peers.
const PARALLEL_TRANSFERS: usize = 4;

/// What the whole job could not stage. Every node reports the same.
#[derive(Default, Serialize)]
pub struct Shortfall {
    needed_bytes: u64,
    unplaced_bytes: u64,
    nodes_needed: Option<usize>,
}

#[derive(Default)]
pub struct Staged {
    pub shortfall: Shortfall,
    pub copies: Vec<PathBuf>,
    /// Of the shared partitions that this node reads, before it did.
    pub eviction: Option<Report>,
}

struct Listed<'a> {
    folder: &'a Path,
    id: &'a str,
    partitions: Vec<Partition>,
}

pub fn stage(options: &Options, node: usize, transfers: &Transfers) -> Result<Staged> {
    let (packs, index_bytes) = stage_indexes(options, node, transfers)?;
    // Sorted by class. Identical partitions share a file, in one pack or in several.
    let mut homes = BTreeMap::new();
    let mut partitions: Vec<_> = packs.iter().flat_map(|pack| &pack.partitions).copied().collect();
    partitions.sort_by_key(|partition| partition.class);
    let mut seen = HashSet::new();
    partitions.retain(|partition| seen.insert(partition.digest));
    for pack in &packs {
        homes.extend(pack.partitions.iter().map(|partition| (partition.digest, pack.folder)));
    }
    let shared_path = |partition: &Partition| homes[&partition.digest].join(partition.file_name());

    let room = |bytes: u64| if options.partitions { bytes.saturating_sub(index_bytes) } else { 0 };
    let rooms: Vec<_> = transfers.plan.nodes.iter().map(|node| room(node.room_bytes)).collect();
    let placement = placement::place(&partitions, &rooms);
    write_routes(&packs, &partitions, &placement, node, transfers)?;

    let (mut from_shared, mut from_peers, mut unplaced) = (Vec::new(), Vec::new(), Vec::new());
    for (number, partition) in partitions.iter().enumerate() {
        let holders = placement.holders(number);
        match holders.contains(&node).then(|| placement::supplier(&holders, node, number)) {
            Some(None) => from_shared.push((*partition, None)),
            Some(supplier) => from_peers.push((*partition, supplier)),
            None if holders.is_empty() => unplaced.push(*partition),
            None => {}
        }
    }
    let will_read = from_shared.iter().map(|(partition, _)| partition).chain(&unplaced);
    let eviction = options.cold.then(|| evict::evict_all(will_read.map(shared_path).collect()));

    let own: Vec<_> =
        from_shared.iter().chain(&from_peers).map(|(partition, _)| *partition).collect();
    let names: HashSet<_> = own.iter().map(Partition::file_name).collect();
    if options.partitions {
        transfers.kept.shrink(&names, rooms[node] - placement::total(&own));
    }
    let obtain = |&(partition, supplier): &(Partition, Option<usize>)| {
        stage_partition(&partition, shared_path(&partition), supplier, options.keep, transfers)
            // Peers must not go on waiting for what this node will now never fetch.
            .inspect_err(|_| transfers.shelf.into_iter().for_each(Shelf::complete))
    };
    // Each list is in the same order on every node, so no two nodes wait for each other.
    let outcomes = std::thread::scope(|scope| {
        let shared = scope.spawn(|| in_parallel(&from_shared, obtain));
        [in_parallel(&from_peers, obtain), shared.join().expect("a panic aborts")]
    });
    outcomes.into_iter().rev().collect::<Result<()>>()?;

    let local_names = names.into_iter().chain(packs.iter().map(|pack| index_name(pack.id)));
    Ok(Staged {
        shortfall: Shortfall {
            needed_bytes: index_bytes + placement::total(&partitions),
            unplaced_bytes: placement::total(&unplaced),
            nodes_needed: placement::nodes_needed(&partitions, *rooms.iter().min().unwrap_or(&0)),
        },
        copies: local_names.map(|name| transfers.folder.path.join(name)).collect(),
        eviction: eviction.transpose()?,
    })
}

fn stage_indexes<'a>(
    options: &'a Options,
    node: usize,
    transfers: &Transfers,
) -> Result<(Vec<Listed<'a>>, u64)> {
    let everyone: Vec<_> = (0..transfers.plan.nodes.len()).collect();
    let (mut packs, mut total_bytes) = (Vec::<Listed>::new(), 0);
    for ((folder, id), &length) in
        options.packs.iter().zip(&options.pack_id).zip(&options.index_bytes)
    {
        if packs.iter().any(|pack| pack.id == id) {
            continue;
        }
        let (shared, found) = (folder.join(INDEX_NAME), Mutex::new(Vec::new()));
        let verify = |file: &File, _| {
            *found.lock().expect("a panic aborts") = partitions_of(file, &shared, id)?;
            Ok(())
        };
        let item = u128::from_str_radix(id, 16).unwrap_or_default().to_be_bytes();
        let (name, supplier) = (index_name(id), placement::supplier(&everyone, node, 0));
        let wanted =
            Wanted { item, name, length, shared: shared.clone(), supplier, verify: &verify };
        transfers
            .obtain(&wanted)
            .map_err(|(Failure::Local(error) | Failure::Source(error))| error)?;
        let partitions = found.into_inner().expect("a panic aborts");
        if node == 0 {
            pack::check_lengths(folder, &partitions)?;
        }
        packs.push(Listed { folder, id, partitions });
        total_bytes += length;
    }
    Ok((packs, total_bytes))
}

/// Verifies a staged index through a mapping, which keeps a large one out of the agent's memory.
fn partitions_of(copy: &File, shared: &Path, id: &str) -> Result<Vec<Partition>> {
    // SAFETY: the copy is private to this user, and nothing writes to it any more.
    let bytes = unsafe { memmap2::Mmap::map(copy) }.cannot("check", shared)?;
    let index = Index::verified(&bytes).map_err(|error| refuse(shared, error))?;
    if hex(&index.header.pack_id) != id {
        fail!("{} was repacked while this run was starting. Run it again.", show(shared));
    }
    Ok(index.partitions.to_vec())
}

fn stage_partition(
    partition: &Partition,
    shared: PathBuf,
    supplier: Option<usize>,
    keep: bool,
    transfers: &Transfers,
) -> Result<()> {
    let verify = |_: &File, digest: Item| pack::check_digest(&shared, partition, digest);
    let (item, name, length) = (partition.digest, partition.file_name(), partition.length.into());
    let wanted = Wanted { item, name, length, shared: shared.clone(), supplier, verify: &verify };
    match transfers.obtain(&wanted) {
        Err(Failure::Source(error)) => return Err(error),
        Err(Failure::Local(Error(cause))) => {
            transfers
                .voice
                .warn("disk", &format!("{cause} What is missing will be read from elsewhere."));
        }
        Ok(())
            if keep
                && !transfers
                    .kept
                    .keep(&wanted.name, &transfers.folder.path.join(&wanted.name)) =>
        {
            transfers
                .voice
                .warn("keep", "partitions cannot be kept: the local folder takes no hard links.");
        }
        Ok(()) => {}
    }
    Ok(())
}

fn write_routes(
    packs: &[Listed],
    partitions: &[Partition],
    placement: &Placement,
    node: usize,
    transfers: &Transfers,
) -> Result<()> {
    let numbers: BTreeMap<_, _> = partitions.iter().map(|p| p.digest).zip(0..).collect();
    packs.iter().filter(|_| transfers.shelf.is_some()).try_for_each(|pack| {
        let route = |partition: &Partition| placement.route(node, numbers[&partition.digest]);
        let routes: Vec<_> = pack.partitions.iter().map(route).collect();
        transfers.folder.write(&routes_name(pack.id), cast_slice(&routes)).map(drop)
    })
}

/// Starts the tasks in order, a few at a time. A failure ends the rest.
fn in_parallel<T: Sync>(tasks: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let waiting = Mutex::new(tasks.iter());
    let queue = || waiting.lock().expect("a panic aborts");
    let next = || queue().next();
    let worker =
        || std::iter::from_fn(next).try_for_each(&work).inspect_err(|_| *queue() = [].iter());
    std::thread::scope(|scope| {
        let workers: Vec<_> =
            (0..PARALLEL_TRANSFERS.min(tasks.len())).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a panic aborts"))
    })
}
