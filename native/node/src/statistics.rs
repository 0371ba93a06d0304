//! Adds up what an agent and its readers have done.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use stoker_protocol::counters::{self, Counter};
use stoker_protocol::routes::NOBODY;
use stoker_protocol::statistics::{Bypasses, CacheStatistics, NodeStatistics, Shortfall};

use crate::datasets::Datasets;
use crate::disk::home::Home;
use crate::objects::catalog::{Catalog, Item, Segment, total_bytes};
use crate::objects::store::Store;
use crate::options::AgentOptions;

pub fn shortfall(catalog: &Catalog) -> Shortfall {
    let segments = catalog.partitions().iter().flat_map(|item| catalog.segments_of(item));
    let unplaced = segments.filter(|segment| segment.route[0] == NOBODY);
    Shortfall {
        needed_bytes: total_bytes(&catalog.items),
        unplaced_bytes: unplaced.map(Segment::length).sum(),
        nodes_needed: catalog.nodes_needed,
    }
}

/// What only readers have seen gets its warning here.
pub fn count(
    store: &Store,
    cache: Option<&Datasets>,
    home: &Home,
    options: &AgentOptions,
) -> NodeStatistics {
    let mut cells = [0; counters::FILE_BYTES];
    let _ = home.counters.read_exact_at(&mut cells, 0);
    let total = |counter| counters::total(&cells, counter);
    if total(Counter::DamagedReplies) > 0 {
        store.peers.warn_of_damage();
    }
    // At a run's end, the fill may have found a peer gone only because it stopped a moment sooner.
    let unreachable = store.peers.unreachable();
    if total(Counter::Failovers) > 0 {
        unreachable.iter().for_each(|host| store.peers.warn_of_loss(host));
    }
    let catalog = &store.catalog;
    let present_bytes = |item: &Arc<Item>| {
        let staged = catalog
            .held(item)
            .next()
            .and_then(|_| store.inventory.existing(&item.name, item.length))?;
        Some(catalog.held(item).map(|segment| staged.present_bytes(&segment.bytes)).sum::<u64>())
    };
    let packed_bytes: u64 = catalog.items.iter().filter_map(present_bytes).sum();
    let planned_bytes: u64 = catalog.items.iter().map(|item| catalog.held_bytes(item)).sum();
    let staged_bytes = packed_bytes + cache.map_or(0, Datasets::staged_bytes);
    let first_hand_bytes = total(Counter::FirstHandBytes);
    let bypassed = Bypasses {
        shared_pack: total(Counter::SharedPackBytes),
        changed: total(Counter::ChangedBytes),
        mapped: total(Counter::MappedRealBytes),
        direct: total(Counter::DirectBytes),
        no_room: total(Counter::NoRoomBytes),
    };
    let Bypasses { shared_pack, changed, mapped, direct, no_room } = bypassed;
    NodeStatistics {
        host: store.events.host.clone(),
        complete: packed_bytes == planned_bytes,
        room_bytes: if home.stages { home.room.bytes } else { 0 },
        staged_bytes: if home.stages { staged_bytes } else { 0 },
        reused_bytes: store.reused_bytes.load(Relaxed),
        shared_bytes: store.shared_bytes.load(Relaxed)
            + total(Counter::SharedBytes)
            + first_hand_bytes,
        served_bytes: total(Counter::PackBytes)
            + total(Counter::CacheBytes)
            + total(Counter::MappedBytes),
        unserved_bytes: shared_pack + changed + mapped + direct + no_room,
        bypassed_bytes: bypassed,
        submissions: total(Counter::Submissions),
        local_reads: total(Counter::LocalReads),
        remote_reads: total(Counter::RemoteReads),
        shared_reads: total(Counter::SharedReads),
        waited_reads: total(Counter::WaitedReads),
        cold_reads: total(Counter::ColdReads),
        unreachable,
        switches: store.events.switches(),
        cached: cache.map(|cache| CacheStatistics {
            reads: total(Counter::CacheReads),
            bypasses: total(Counter::CacheBypasses),
            read_bytes: total(Counter::CacheBytes),
            mapped_bytes: total(Counter::MappedBytes),
            overlays: total(Counter::Overlays),
            fetched_bytes: store.fetched_bytes.load(Relaxed) + first_hand_bytes,
            first_hand_bytes,
            unpacked_reads: total(Counter::UnpackedReads),
            unpacked_bytes: total(Counter::UnpackedBytes),
            ..cache.statistics(options.datasets().count())
        }),
        ..NodeStatistics::default()
    }
}
