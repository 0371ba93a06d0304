//! The frames in which readers and agents ask an agent for data. A request may be followed by a
//! body. A reply is a 4-byte header and then the bytes.

use bytemuck::{Pod, Zeroable};

pub type Token = [u8; 16];
/// Names something that can be staged. For a partition it is the digest.
pub type ItemId = [u8; 16];

pub type Verb = u16;

pub const MAX_REQUEST_BYTES: u32 = 2 << 20;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Request {
    pub token: Token,
    pub item: ItemId,
    pub offset: u64,
    pub length: u32,
    pub body_bytes: u32,
    /// Who is to answer. Any other agent relays the request.
    pub node: u32,
    pub verb: Verb,
    /// How many agents it has passed through.
    pub hops: u16,
}

impl Request {
    /// Bytes of one route, for which the job is waiting. The agent fetches those that it lacks. For
    /// a dataset's large file, the body is its `Status` and its path, and between agents the reply
    /// ends in a checksum.
    pub const READ: Verb = 1;
    /// The same for the background fill, which gives way to the job.
    pub const FILL: Verb = 2;
    /// `length` zeros, at once. It shows whether the agent lives, and how fast its link is.
    pub const PROBE: Verb = 3;
    /// The body is a `control::Call`, and the reply its `Answer`.
    pub const CALL: Verb = 4;
    /// Has the bytes staged as for `FILL`, and sends none.
    pub const STAGE: Verb = 5;
    /// Checks a run of blocks from the block `offset` of a file in the shared pack `item`. The body
    /// is the file's entry.
    pub const VERIFY: Verb = 6;
    /// Bytes of a buffered file that this node holds. `item` starts with its operation's id.
    pub const READ_UNDRAINED: Verb = 7;

    // The rest have the absolute path of something in a dataset as their body.
    /// From a reader. Returns once the node's `names` have the path's record.
    pub const LOOK_UP: Verb = 16;
    /// To the owner of the path's folder: the `Finding`s for it, and any others that the asker
    /// lacks. It has `offset` of them, at the folder's version `item`. A `length` of 0 asks for none.
    pub const FIND: Verb = 17;
    /// To a folder's owner: its version. Unless `length` is 0, a folder of up to so many entries is
    /// swept first.
    pub const CHECK_FOLDER: Verb = 18;
    /// A folder's version, and its listing from `offset`. Unless `length` is 0, a folder with more
    /// entries than that is not listed for this.
    pub const LIST: Verb = 19;
    /// The `Finding` for what the path leads to, with its contents if it is a small file.
    pub const OPEN_SMALL: Verb = 20;
    /// The same for a walk, without the contents.
    pub const VISIT: Verb = 21;
    /// The inode that the record of the key in `item` has, to its owner. The byte after the key is 1
    /// for a folder's. There is no body.
    pub const RECALL: Verb = 22;
    /// Gives an owner a batch of deposits, in place of a path. `offset` is the sender's time.
    pub const DEPOSIT: Verb = 23;

    /// Whether the job is waiting for the reply, and can get the bytes elsewhere.
    pub fn is_urgent(&self) -> bool {
        use Request as R;
        matches!(self.verb, R::READ | R::FIND | R::CHECK_FOLDER | R::OPEN_SMALL | R::RECALL)
    }
}

/// How the agent came by the bytes of its reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Served {
    Staged,
    /// It has staged them just now.
    Fetched,
    /// It cannot hold them.
    PassedThrough,
}

/// The header of a reply without bytes, which the agent could not get.
pub const UNAVAILABLE: u32 = u32::MAX;
const LENGTH_BITS: u32 = 24;

impl Served {
    pub fn header(self, length: u32) -> u32 {
        (self as u32) << LENGTH_BITS | length
    }

    /// With the length that `header` announces.
    pub fn from_header(header: u32) -> Option<(Self, usize)> {
        let all = [Self::Staged, Self::Fetched, Self::PassedThrough];
        let length = header & ((1 << LENGTH_BITS) - 1);
        Some((*all.get((header >> LENGTH_BITS) as usize)?, length as usize))
    }
}
