//! Every control message of a run. Each is one line of JSON, and an unknown one is an error.
//!
//! ```text
//! library ── Call ──► agent ── Report ──► leader ── Event ──► stoker run
//!        ◄── Answer ──      ◄── Order ───        ◄─ RunStep ─
//! ```

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::frames::{ItemId, Token};
use crate::mapping::MapSource;
use crate::outputs::{OutputCall, Ruling};
use crate::statistics::{NodeStatistics, Shortfall};
use crate::tree::Overlay;

/// A path or an argument, which need not be UTF-8.
pub type OsBytes = Vec<u8>;

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("every message has a form in JSON");
    line.push(b'\n');
    line
}

pub fn decode<T: DeserializeOwned>(line: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(line)
}

/// From the library to its node's agent. A refusal is a reply without bytes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    /// Makes a file ready for the kernel: for `mmap`, or for a descriptor that `is_read` past libc.
    Map { file: ServedFile, is_read: bool },
    /// Makes a packed file a real one in the node's tree, for `exec` or `dlopen`.
    Place { pack: ItemId, entry: u32 },
    /// The same for a cached environment's file, whose path has no links. A process that is to `dlopen`
    /// it gives its `pid`, and the answer may then be an overlay instead.
    PlaceCached { version: ItemId, path: OsBytes, pid: Option<i32> },
    /// This process is about to end. It has loaded a library whose overlay `is_watched`.
    NoteWorkingSet { pid: i32 },
    /// From an agent to the first that has room, which keeps the automatic packs for the run.
    Packs(KeeperCall),
    /// The job is making this change: an `announcement`, or `ANY_PATH`.
    Announce { change: u64 },
    /// About a buffered folder.
    Output(OutputCall),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum KeeperCall {
    /// Asks to write an increment of up to so many bytes.
    Reserve { bytes: u64 },
    /// Ends a reservation.
    Release { reserved_bytes: u64, stored_bytes: u64 },
    /// The caller can do without its part of a dataset's increment, which has so many positions.
    Retire { dataset: usize, increment: String, positions: u64 },
}

/// The answer to `KeeperCall::Reserve`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// Other runs may have added to the packs since a grant of an earlier `term`.
    Room {
        bytes: u64,
        term: u64,
    },
    /// Another run is writing.
    Later,
    Refused,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ServedFile {
    Packed {
        pack: ItemId,
        entry: u32,
        has_source: bool,
    },
    /// As the body of a request for its bytes describes it.
    Large {
        version: ItemId,
        description: OsBytes,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Done,
    Mapped(MapSource),
    Overlay(Overlay),
    Output(Ruling),
    Grant(Grant),
}

/// All that an agent gets on its standard input, whose end tells it to stop. That keeps the token
/// out of command lines and the environment.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Invitation {
    pub token: Token,
    pub group: usize,
    /// The leader's, on the fastest network.
    pub address: IpAddr,
    pub port: u16,
}

/// An agent's first line to the leader.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Join {
    pub token: Token,
    pub group: usize,
    pub host: String,
}

/// From an agent to the leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Report {
    Hello(Box<Hello>),
    /// It has the indexes.
    Ready(Shortfall),
    /// It has obeyed `Finish`, `Evict` or `Persist`.
    Obeyed,
    /// Asks for a lease, at that time of the agent's own clock.
    Heartbeat {
        asked_ms: u64,
        written_bytes: u64,
        /// How many samples it checks in its paced sweep.
        samples: u64,
    },
    /// Users see one warning on each topic, however many nodes give it.
    Warning {
        topic: String,
        text: String,
    },
    /// Passes on a `Call::Announce`.
    Change {
        change: u64,
    },
    /// The run must stop, since a pack's files are gone from its source, or undrained data is lost.
    Stop {
        error: String,
    },
    /// A line for the job's log.
    Notice {
        text: String,
    },
    /// From the agent that has the sequencer. While anything waits, its loss is a loss of data.
    Backlog {
        is_waiting: bool,
    },
    Applied {
        round: u64,
    },
    Status(Box<NodeStatistics>),
    /// It has cleaned up, and ends.
    Done(Box<NodeStatistics>),
    Failed {
        error: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hello {
    pub host: String,
    pub address: SocketAddr,
    /// Where it would run the sequencer, if the run has buffered folders.
    pub sequencer: Option<SocketAddr>,
    pub stages: bool,
    pub room_bytes: u64,
    pub room_rule: String,
    /// What tells each dataset from another at the same path on another node.
    pub datasets: Vec<Option<String>>,
    /// The numbers of the cached folders that are Python environments.
    pub environments: Vec<usize>,
    /// The agent's, without the host's name that ends it.
    pub folder: OsBytes,
    pub extracted: Option<OsBytes>,
}

/// From the leader to an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Order {
    Start(Plan),
    /// Complete the fill at full speed.
    Finish,
    /// Drop the staged files from the page cache.
    Evict,
    /// The job has ended, so the automatic packs are to be completed.
    Persist,
    /// Slurm has warned `stoker run` that the job is about to end.
    StopBuffering,
    SendStatus,
    /// Answers a heartbeat. It follows every `Apply` that was sent before it, so an agent that has a
    /// lease has missed none.
    Lease {
        asked_ms: u64,
        /// Of all nodes.
        samples: u64,
    },
    /// Stop serving what these changes touch, and answer.
    Apply {
        round: u64,
        changes: Vec<u64>,
        is_tracked: bool,
    },
    /// No node serves this agent's `Change` any more. After the last, no change need be reported.
    Confirm {
        change: u64,
        is_last: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub nodes: Vec<PlannedNode>,
    pub launch: LaunchTerms,
    /// Whether these nodes check whole packs. A host beside the job checks only what it reads.
    pub sweeps: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlannedNode {
    pub host: String,
    pub address: SocketAddr,
    pub room_bytes: u64,
}

/// What `stoker run` decides once it has heard from every node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaunchTerms {
    /// Files that were changed after this are not cached.
    pub launched_ns: u64,
    /// The numbers of the datasets that are the same on every node.
    pub datasets: Vec<usize>,
    /// The numbers of the cached folders that are served as environments.
    pub environments: Vec<usize>,
    /// If the run has buffered folders.
    pub buffering: Option<Buffering>,
    /// If the cached folders have automatic packs.
    pub packs: Option<PackTerms>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PackTerms {
    pub folder: OsBytes,
    pub limit_bytes: u64,
    /// What the free space and the quotas allowed at the launch. Without it, the packs are only read.
    pub free_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Buffering {
    pub sequencer: SocketAddr,
    /// Of all groups.
    pub agents: usize,
}

/// The first line from `stoker run` to the leader. The end of its input ends the run.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunRequest {
    /// The first stages. A second serves this host, if it is outside the allocation.
    pub groups: Vec<AgentGroup>,
    /// Whether any agent is on another host.
    pub is_remote: bool,
    /// Where a firewall lets the nodes reach this host.
    pub ports: Option<RangeInclusive<u16>>,
    pub interface: Option<String>,
    pub label: RunLabel,
}

/// What tells a run from the user's others.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunLabel {
    /// Slurm's id.
    pub job: Option<String>,
    /// As squeue shows it, such as `1234_5` for a task of an array.
    pub job_name: Option<String>,
    /// What it mounts, caches and buffers, as options.
    pub folders: Vec<String>,
}

/// Agents that serve each other, and the command that starts them.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentGroup {
    pub command: Vec<OsBytes>,
    pub count: usize,
}

/// What `stoker run` asks for after that.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum RunStep {
    Start(LaunchTerms),
    Finish,
    Evict,
    Persist,
    StopBuffering,
}

/// From the leader to `stoker run` (src/stoker/store/leader.py).
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Event {
    /// By group, in the order of the plan.
    Joined(Vec<Vec<Hello>>),
    Ready(Shortfall),
    /// Of the first node, while all obey `Finish`.
    Progress {
        host: String,
        written_bytes: u64,
    },
    Obeyed {},
    Failed(String),
    /// It may come at any time, and is the run's error whatever the command's status.
    Stopped(String),
    Summary(Vec<GroupSummary>),
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupSummary {
    pub nodes: Vec<NodeStatistics>,
    /// Hosts whose agent died or fell silent, and so has not cleaned up.
    pub lost: Vec<String>,
}

/// The leader's one line to `stoker status`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunStatus {
    pub label: RunLabel,
    pub phase: RunPhase,
    pub elapsed_s: f64,
    pub node_count: usize,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunPhase {
    Starting,
    Staging,
    Running,
    Ending,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeStatus {
    pub host: String,
    pub is_lost: bool,
    /// Since its last message.
    pub silent_s: f64,
    pub warnings: Vec<String>,
    /// `None` if it has not answered, or is still starting.
    pub statistics: Option<NodeStatistics>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_message_or_field_is_an_error() {
        assert!(matches!(decode(&encode(&Order::Evict)), Ok(Order::Evict)));
        for line in
            [r#""defrost""#, r#"{"lease": {"asked_ms": 1, "samples": 0, "for_ms": 2}}"#, "{}", ""]
        {
            assert!(decode::<Order>(line.as_bytes()).is_err(), "{line}");
        }
    }
}
