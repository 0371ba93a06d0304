//! What an agent reports to `stoker run` (src/stoker/store/stats.py).

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use stoker_staging::client::DOWN;
use stoker_staging::counters::{self, Counter};
use stoker_staging::routes::NOBODY;

use super::cache::Cache;
use super::catalog::{Catalog, Item, Segment, total_bytes};
use super::store::Store;

/// What the whole job cannot stage. Every node reports the same.
pub fn shortfall(catalog: &Catalog) -> Value {
    let segments = catalog.partitions().iter().flat_map(|item| catalog.segments_of(item));
    let unplaced = segments.filter(|segment| segment.route[0] == NOBODY);
    json!({
        "needed_bytes": total_bytes(&catalog.items),
        "unplaced_bytes": unplaced.map(Segment::length).sum::<u64>(),
        "nodes_needed": catalog.nodes_needed,
    })
}

pub fn count(store: &Store, cache: Option<&Cache>, counters: &File) -> Value {
    let mut cells = [0; counters::FILE_BYTES];
    let _ = counters.read_exact_at(&mut cells, 0);
    let total = |counter| counters::total(&cells, counter);
    if total(Counter::DamagedReplies) > 0 {
        store.peers.warn_of_damage();
    }
    // The fill may have found a peer gone only because it stopped a moment sooner.
    if total(Counter::Failovers) > 0 {
        store.peers.report(&store.peers.in_state(DOWN));
    }
    let catalog = &store.catalog;
    let present_bytes = |item: &Item| {
        let staged = catalog
            .held(item)
            .next()
            .and_then(|_| store.inventory.existing(&item.name, item.length))?;
        Some(catalog.held(item).map(|segment| staged.present_bytes(&segment.bytes)).sum::<u64>())
    };
    let staged_bytes: u64 = catalog.items.iter().filter_map(present_bytes).sum();
    let planned_bytes: u64 = catalog.items.iter().map(|item| catalog.held_bytes(item)).sum();
    let mut stats = json!({
        "staged_bytes": staged_bytes + cache.map_or(0, Cache::staged_bytes),
        "complete": staged_bytes == planned_bytes,
        "reused_bytes": store.reused_bytes.load(Relaxed),
        "shared_bytes": store.shared_bytes.load(Relaxed) + total(Counter::SharedBytes)
            + total(Counter::FirstHandBytes),
        "local_reads": total(Counter::LocalReads),
        "remote_reads": total(Counter::RemoteReads),
        "shared_reads": total(Counter::SharedReads),
        "waited_reads": total(Counter::WaitedReads),
    });
    if let Some(cache) = cache {
        let mut cached = cache.statistics(total(Counter::FirstHandBytes));
        cached["reads"] = total(Counter::CacheReads).into();
        cached["bypasses"] = total(Counter::CacheBypasses).into();
        cached["read_bytes"] = total(Counter::CacheBytes).into();
        stats["cached"] = cached;
    }
    stats
}
