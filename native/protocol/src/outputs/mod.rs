//! What the library, the agents and the sequencer say to each other about buffered folders.
//!
//! ```text
//! library ── OutputCall ──► agent ── AgentLine ──► sequencer
//!         ◄─── Ruling ────        ◄─ SequencerLine ─
//! ```
//!
//! The *backlog* is a list of operations on names that the job has made, and that have not been
//! carried out. Their paths are absolute, have no links, and are as the job saw them at the time.

pub mod drafts;
pub mod page;

use serde::{Deserialize, Serialize};

use crate::frames::Token;

/// An operation's place in the backlog. The first is 1.
pub type Serial = u64;
/// A random number that names an operation, and its draft and local file if it has those.
pub type OperationId = u64;

/// A path, which need not be UTF-8. In JSON each of its bytes is one character.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct RawPath(pub Vec<u8>);

impl From<String> for RawPath {
    fn from(text: String) -> Self {
        Self(text.chars().map(|letter| letter as u8).collect())
    }
}

impl From<RawPath> for String {
    fn from(path: RawPath) -> Self {
        path.0.into_iter().map(char::from).collect()
    }
}

impl From<&[u8]> for RawPath {
    fn from(path: &[u8]) -> Self {
        Self(path.into())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Operation {
    /// Within one folder. A new file is a draft that is renamed.
    Rename {
        from: RawPath,
        to: RawPath,
    },
    Remove {
        path: RawPath,
    },
    /// Gives a real, empty file the contents that a node holds.
    Fill {
        path: RawPath,
    },
}

impl Operation {
    /// The one that it leaves changed comes last.
    pub fn paths(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        let (first, second) = match self {
            Self::Rename { from, to } => (Some(from), to),
            Self::Remove { path } | Self::Fill { path } => (None, path),
        };
        first.into_iter().chain([second]).map(|path| &path.0[..])
    }

    pub fn target(&self) -> &[u8] {
        self.paths().next_back().unwrap_or_default()
    }
}

/// Where the thing that the job sees at a path is to be found now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    /// `None` if the job has removed it.
    pub real: Option<RawPath>,
    /// The last waiting operation on the path or a folder above it, or 0.
    pub serial: Serial,
    pub holder: Option<Holder>,
}

impl Place {
    pub fn untouched(path: &[u8]) -> Self {
        Self { real: Some(path.into()), serial: 0, holder: None }
    }
}

/// The node that has a file's contents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Holder {
    pub node: u32,
    pub id: OperationId,
    pub serial: Serial,
}

/// From the library to an agent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum OutputCall {
    /// For the sequencer. The agent first checks what only this node knows.
    Ask(Query),
    /// The writer of a local file is about to add so many bytes.
    Room { id: OperationId, bytes: u64 },
    /// Brings the real file up to date, for a writer that goes back to it.
    Spill { id: OperationId },
    /// To a file's holder. With `is_read` its draft is made, if it has none yet.
    Status { id: OperationId, is_read: bool },
}

/// Each may be sent twice, if its answer was lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Query {
    Look {
        path: RawPath,
    },
    /// The name under which the job knows a real path.
    Follow {
        real: RawPath,
    },
    /// The names in a folder that waiting operations touch.
    List {
        path: RawPath,
    },
    /// The node has opened the file that it found at this place.
    Opened {
        path: RawPath,
        place: Place,
        inode: u64,
        writes: bool,
    },
    Queue(Box<QueuedChange>),
    /// Takes the contents of the real file that one process has open to its node. `id` is the
    /// draft's if the file is one.
    Hold {
        id: OperationId,
        real: RawPath,
        inode: u64,
        bytes: u64,
    },
    /// What a draft is to replace.
    Target {
        id: OperationId,
    },
    /// Takes back a draft that nothing else depends on.
    Cancel {
        id: OperationId,
        inode: u64,
    },
    /// Until this operation and all before it are done.
    Await {
        serial: Serial,
    },
    /// Until no operation touches the path, or anything above or below it.
    Settle {
        path: RawPath,
    },
    Progress,
}

/// An operation that the job has just made.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueuedChange {
    pub id: OperationId,
    pub operation: Operation,
    /// What the caller saw when it checked that the call may succeed.
    pub seen: Vec<(RawPath, Place)>,
    pub draft: Option<NewDraft>,
}

/// A draft that its maker has open.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewDraft {
    pub real: RawPath,
    pub inode: u64,
    /// The inode of the file that the job has truncated.
    pub replaces: Option<u64>,
    /// That file is large, and stays until the draft has been closed and is durable.
    pub awaits_close: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Ruling {
    Done,
    Queued(Serial),
    /// The call must go to the real folder.
    Refused,
    /// What the caller saw has changed.
    Stale,
    /// Ask again once this operation is done.
    Wait(Serial),
    /// Undrained data has been lost, so nothing may change.
    Failed,
    /// The places of the path and its folders, by their lengths, if they are touched. `last` is 0
    /// without a backlog.
    Seen {
        places: Vec<(usize, Place)>,
        last: Serial,
    },
    Path(Option<RawPath>),
    /// With the real path of each name that is there.
    Listing(Vec<(RawPath, Option<RawPath>)>),
    /// The draft's target, unless an earlier operation touches that, and its place in the backlog.
    Target {
        old: Option<RawPath>,
        serial: Serial,
    },
    Local(LocalStatus),
    Progress {
        has_saved: bool,
        quiet_ms: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LocalStatus {
    /// On its holder.
    pub path: RawPath,
    pub size: u64,
    pub accessed_ns: i64,
    pub modified_ns: i64,
    pub is_open: bool,
}

/// An agent's first line to the sequencer.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Enrolment {
    pub token: Token,
    pub node: u32,
    pub host: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum AgentLine {
    Ask {
        ticket: u64,
        query: Query,
    },
    /// Its processes now ask before each call. They have these inodes open, and may write those
    /// that are marked.
    Raised {
        round: u64,
        open: Vec<(u64, bool)>,
    },
    /// The contents are back in the real file.
    Released {
        id: OperationId,
    },
    /// The operation can be carried out. Its file was closed so long ago.
    Ready {
        id: OperationId,
        bytes: u64,
        age_ms: u64,
    },
    Committed {
        serial: Serial,
    },
    Failed {
        error: String,
    },
    /// The job is ending, so nothing more may wait.
    Close,
    /// The job has written since the last such line. It is sent only for `stoker_resumable`.
    Active {
        has_saved: bool,
    },
}

/// With the last operation that is done, which the agent takes note of first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SequencerLine {
    pub committed: Serial,
    pub directive: Directive,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Directive {
    Answer {
        ticket: u64,
        ruling: Ruling,
    },
    /// A backlog is about to begin.
    Raise {
        round: u64,
    },
    Lower,
    /// Only `committed` is new.
    Wake,
    /// The job is waiting for this node's files, up to this one.
    Hurry {
        serial: Serial,
    },
    /// The job has paused, so copies of the files up to this one no longer slow its save.
    Copy {
        serial: Serial,
    },
    Commit(Vec<(Serial, Operation)>),
    Close,
    /// The backlog is given up. One node is told the real paths of its drafts, to remove them.
    Fail {
        drafts: Vec<RawPath>,
    },
}
