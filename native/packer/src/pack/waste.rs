//! Measures what repacking has left behind, to say when `--rebuild` would pay.

use stoker_format::layout::mapping_alignment;

use super::Pack;
use super::settings::Settings;

/// Beyond twice what the data needs, which a fresh pack never exceeds.
const SPARE_PARTITIONS: u64 = 32;

/// The bytes in the index's partitions that belong to no file. Padding does not count.
pub fn unused_bytes(pack: &Pack) -> u64 {
    let (index, mut unused, mut end) = (&pack.index, 0, 0);
    let files = pack.files_in_stored_order().into_iter().map(|id| index.entry(id));
    for file in files.filter(|file| file.size > 0) {
        let start = index.partitions[file.partition as usize].start + u64::from(file.offset);
        let gap = start.saturating_sub(end);
        let is_padding = file.block_count() > 1 && gap < mapping_alignment(file.size);
        unused += if is_padding { 0 } else { gap };
        end = end.max(start + file.stored_bytes);
    }
    unused + index.partition_bytes() - end
}

/// Whether a tenth of the partitions' bytes is unused, or many small partitions have piled up.
pub fn rebuild_pays(pack: &Pack, unused_bytes: u64) -> bool {
    let (index, total) = (&pack.index, pack.index.partition_bytes());
    // Archives are always packed afresh.
    let Some(settings) = Settings::of(index).filter(|_| !index.source.is_empty()) else {
        return false;
    };
    let needed = total.div_ceil(settings.partition_bytes.max(1));
    unused_bytes > total / 10 || index.partitions.len() as u64 > 2 * needed + SPARE_PARTITIONS
}
