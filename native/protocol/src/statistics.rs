//! What an agent counts. `--stats` and `stoker status --json` show these keys as they are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeStatistics {
    pub host: String,
    pub stage_s: f64,
    /// Whether it staged all of its share.
    pub complete: bool,
    pub cache: Option<PageCache>,
    /// Why `cache` is not cold.
    pub cache_reason: Option<String>,
    /// What the node may stage.
    pub room_bytes: u64,
    pub staged_bytes: u64,
    /// The part of `staged_bytes` that another run had staged already.
    pub reused_bytes: u64,
    /// What Stoker read there from the shared file system, staging included.
    pub shared_bytes: u64,
    /// What the job read or mapped there by way of any node's copy.
    pub served_bytes: u64,
    /// What went round Stoker. Each such file counts with its whole size.
    pub unserved_bytes: u64,
    pub bypassed_bytes: Bypasses,
    /// How often the job called sbatch or salloc.
    pub submissions: u64,
    /// What it still holds for `--buffer`.
    pub backlog_bytes: u64,
    /// Reads from its own copy, from another node, and from the shared pack.
    pub local_reads: u64,
    pub remote_reads: u64,
    pub shared_reads: u64,
    /// Reads that had to wait for staging.
    pub waited_reads: u64,
    /// Reads of its own copy that were left to the kernel, since the pages were not in memory.
    pub cold_reads: u64,
    /// The hosts that this node has given up for now.
    pub unreachable: Vec<String>,
    pub switches: BTreeMap<Switch, u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached: Option<CacheStatistics>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buffer: Option<BufferStatistics>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BufferStatistics {
    pub buffered_files: u64,
    pub buffered_bytes: u64,
    /// What went to the folder without being buffered.
    pub straight_bytes: u64,
    /// The calls that changed something.
    pub changes: u64,
    /// The time that it copied, and the time that its processes waited for the backlog.
    pub drain_s: f64,
    pub waited_s: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CacheStatistics {
    pub reads: u64,
    /// Reads that were left to the real file, wholly or in part.
    pub bypasses: u64,
    pub read_bytes: u64,
    pub mapped_bytes: u64,
    /// Loads of a large library with an overlay. What the job read of the real file is not counted.
    pub overlays: u64,
    /// What the cache read from the shared file system.
    pub fetched_bytes: u64,
    /// The part of that which readers fetched themselves.
    pub first_hand_bytes: u64,
    /// Their number and their bytes, for each dataset.
    pub small_files: Vec<[u64; 2]>,
    /// The listings and the `stat` calls that this node has made for the job.
    pub listings: u64,
    pub stats: u64,
    /// Reads of a source's files that its pack lacks, or has in another version.
    pub unpacked_reads: u64,
    pub unpacked_bytes: u64,
    /// The numbers of the datasets whose pack was found to differ from them.
    pub outdated: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packs: Option<PackStatistics>,
}

/// The files that a node has taken from automatic packs, added to them, and left to a later run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PackStatistics {
    pub read_files: u64,
    pub read_bytes: u64,
    pub added_files: u64,
    pub added_bytes: u64,
    pub waiting_files: u64,
}

/// Why bytes came straight from the shared file system. They add up to `unserved_bytes`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bypasses {
    pub shared_pack: u64,
    pub changed: u64,
    pub mapped: u64,
    pub direct: u64,
    pub no_room: u64,
}

/// What the whole job cannot stage. Every node reports the same.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shortfall {
    pub needed_bytes: u64,
    pub unplaced_bytes: u64,
    /// How many nodes like the smallest would hold everything.
    pub nodes_needed: Option<usize>,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PageCache {
    #[default]
    Cold,
    Unverified,
    Warm,
}

/// Every change that an agent makes by itself to how it works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Switch {
    /// Lets its readers fetch new small files themselves.
    ReadThroughOn,
    ReadThroughOff,
    /// Fetches its share of a folder that the job is working through.
    FolderFilled,
    /// Leaves small files to the real folder, since the job changes too many.
    SmallFilesOff,
    /// Was out of touch with the leader, so that its readers used the real files.
    LeaseLapsed,
    /// Gives up its copies of other nodes' stripes, since room is short.
    ReplicasDropped,
    /// After this or the next, it stages nothing more.
    CacheFull,
    DiskFull,
    /// Lets a file be mapped on the shared file system.
    MappedShared,
    /// Lets a file be copied for each mapping.
    MappedCopy,
    /// Gives up another node, until `PeerUp`.
    PeerDown,
    PeerUp,
    /// Sends a reader elsewhere, since too many wait. A higher limit on open files lets more wait.
    RequestShed,
}
