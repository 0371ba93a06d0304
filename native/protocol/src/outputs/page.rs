//! The page through which an agent and its node's processes learn of a backlog without a message.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::datasets::state::now_ms;
use crate::tuning::RAISE_TIMEOUT;

/// In the node's buffer folder, which also has the agent's `peers` and `health`.
pub const FILE_NAME: &str = "page";
/// The `node` of a host beside the job, which cannot read from the job's nodes.
pub const BESIDE: u64 = u64::MAX;

/// Flags are 0 or 1.
#[repr(C)]
pub struct OutputPage {
    /// Every call in a buffered folder must ask the sequencer.
    pub is_raised: AtomicU64,
    /// No file may be buffered any more.
    pub is_closed: AtomicU64,
    /// Whether this node has local storage for files.
    pub can_hold: AtomicU64,
    /// Whether a file server's clock dates the files.
    pub is_networked: AtomicU64,
    pub node: AtomicU64,
    /// Part of the name of each of this run's drafts.
    pub run: AtomicU64,
    /// When the agent last showed that it is running.
    pub alive_ms: AtomicU64,
    /// The last operation that this node knows to be done.
    pub committed: AtomicU64,
    /// How often writers have been told to ask whether their file is still local.
    pub alerts: AtomicU64,
    // The processes count the rest.
    pub queued: AtomicU64,
    pub changes: AtomicU64,
    /// Files that were written anew, and the inodes of the latest. One that is closed is progress.
    pub saves: AtomicU64,
    pub saved_inodes: [AtomicU64; 8],
    pub straight_bytes: AtomicU64,
    pub waited_ms: AtomicU64,
}

impl OutputPage {
    pub fn in_words(words: &'static [AtomicU64]) -> Option<&'static Self> {
        // SAFETY: a page is made of `AtomicU64`, and there are enough of them.
        (size_of_val(words) == size_of::<Self>()).then(|| unsafe { &*words.as_ptr().cast() })
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.is_raised.load(SeqCst) != 0
    }

    /// `inode` is 0 for a file that has been renamed into place.
    pub fn note_save(&self, inode: u64) {
        let number = self.saves.fetch_add(1, SeqCst) as usize;
        self.saved_inodes[number % self.saved_inodes.len()].store(inode, SeqCst);
    }

    /// Whether it is worth asking the agent to begin a backlog.
    pub fn may_buffer(&self) -> bool {
        let silent_ms = now_ms().saturating_sub(self.alive_ms.load(SeqCst));
        self.can_hold.load(SeqCst) != 0
            && self.is_closed.load(SeqCst) == 0
            && silent_ms < RAISE_TIMEOUT.as_millis() as u64
    }
}
