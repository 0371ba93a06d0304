//! The file in which a node's readers count what they were served, for its agent to add up.

pub const FILE_NAME: &str = "counters";

/// Each process picks a row by its id. A row fills whole cache lines, so processes seldom share one.
pub const ROWS: usize = 256;
pub const COLUMNS: usize = 32;
pub const FILE_BYTES: usize = ROWS * COLUMNS * size_of::<u64>();

/// The kinds of read come from nearest to farthest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    /// Files read from staged partitions.
    LocalReads,
    /// Files read from another node.
    RemoteReads,
    /// Files read from the shared pack.
    SharedReads,
    SharedBytes,
    /// Blocks from another node whose checksum was wrong.
    DamagedReplies,
    /// Of the local and remote reads, those that waited for their bytes to be staged.
    WaitedReads,
    /// Requests that a peer left unanswered.
    Failovers,
    /// Of the local and remote reads, those of a cached folder.
    CacheReads,
    /// Of the shared reads, those that went to the real file in a cached folder.
    CacheBypasses,
    /// What readers got from the cache.
    CacheBytes,
    /// Of those, what they fetched first-hand for it.
    FirstHandBytes,
    /// What readers got from packs by way of any node's copy.
    PackBytes,
    /// What they got from the shared pack.
    SharedPackBytes,
    /// The sizes of the files that they mapped from a node's copy, or gave the kernel to read there.
    MappedBytes,
    /// The files of a pack's source that the pack lacks or has in another version, and their sizes.
    UnpackedReads,
    UnpackedBytes,
    /// The sizes of the files that were left to the kernel, for each reason in `Bypasses`.
    ChangedBytes,
    MappedRealBytes,
    DirectBytes,
    NoRoomBytes,
    /// Calls of sbatch and salloc.
    Submissions,
    /// Reads of a node's copy by a system call, since its pages were not in memory.
    ColdReads,
    /// Loads of a large library from its real file, with an overlay.
    Overlays,
}

pub fn total(file: &[u8], counter: Counter) -> u64 {
    let cells = file.chunks_exact(size_of::<u64>()).skip(counter as usize).step_by(COLUMNS);
    cells.map(bytemuck::pod_read_unaligned::<u64>).sum()
}
