//! What an agent counts. docs/staging.md explains each key, since `--stats` shows them as they are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeStatistics {
    pub host: String,
    pub stage_s: f64,
    pub complete: bool,
    pub cache: Option<PageCache>,
    pub cache_reason: Option<String>,
    pub room_bytes: u64,
    pub staged_bytes: u64,
    pub reused_bytes: u64,
    pub shared_bytes: u64,
    pub served_bytes: u64,
    pub unserved_bytes: u64,
    pub bypassed_bytes: Bypasses,
    pub submissions: u64,
    pub backlog_bytes: u64,
    pub local_reads: u64,
    pub remote_reads: u64,
    pub shared_reads: u64,
    pub waited_reads: u64,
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
    pub straight_bytes: u64,
    pub changes: u64,
    pub drain_s: f64,
    pub waited_s: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CacheStatistics {
    pub reads: u64,
    pub bypasses: u64,
    pub read_bytes: u64,
    pub mapped_bytes: u64,
    pub fetched_bytes: u64,
    pub first_hand_bytes: u64,
    /// Their number and their bytes, for each dataset.
    pub small_files: Vec<[u64; 2]>,
    /// The listings and the `stat` calls that this node has made for the job.
    pub listings: u64,
    pub stats: u64,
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
    ReadThroughOn,
    ReadThroughOff,
    FolderFilled,
    SmallFilesOff,
    LeaseLapsed,
    ReplicasDropped,
    CacheFull,
    DiskFull,
    MappedShared,
    MappedCopy,
    PeerDown,
    PeerUp,
    RequestShed,
}
