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
    /// Bytes of one route, for which the job is waiting. The agent fetches those that it lacks.
    pub const READ: Verb = 1;
    /// The same for the background fill, which gives way to the job.
    pub const FILL: Verb = 2;
    /// `length` zeros, at once. It shows whether the agent lives, and how fast its link is.
    pub const PROBE: Verb = 3;
    /// The body is a `control::Call`, and the reply its `Answer`.
    pub const CALL: Verb = 4;

    // The rest are about cached files, and have a path as their body.
    /// Its `Record`, and then its contents if it is small. The path's owner fetches them.
    pub const OPEN_CACHED: Verb = 16;
    /// The same for a walk, without the contents.
    pub const VISIT_CACHED: Verb = 17;
    /// Its `Record`, if the owner has one already.
    pub const STAT_CACHED: Verb = 18;
    /// Bytes of the version `item` of a large file, for a reader on the agent's own node.
    pub const READ_CACHED: Verb = 19;
    /// The same within one stripe, from its owner, and followed by their checksum.
    pub const FETCH_CACHED: Verb = 20;
    /// Has the stripe's owner fetch those bytes, and send none.
    pub const STAGE_CACHED: Verb = 21;
    /// Gives an owner a batch of deposits, in place of a path.
    pub const DEPOSIT_CACHED: Verb = 22;

    /// Whether the job is waiting for the reply, and can get the bytes elsewhere.
    pub fn is_urgent(&self) -> bool {
        use Request as R;
        matches!(self.verb, R::READ | R::OPEN_CACHED | R::STAT_CACHED | R::FETCH_CACHED)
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
