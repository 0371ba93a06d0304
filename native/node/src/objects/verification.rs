//! Checks a file in the shared pack before it is mapped there, where no reader sees its bytes. The
//! nodes share the work, so that the file is read once for the job.

use std::collections::HashSet;
use std::sync::Mutex;

use stoker_format::EntryId;
use stoker_format::layout::BLOCK_BYTES;
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::frames::Request;
use stoker_protocol::tuning::BLOCKS_VERIFIED_AT_ONCE;

use super::catalog::pieces;
use super::packed_file::PackedFile;
use super::parallel::in_parallel;
use super::turns::Turns;
use crate::disk::staged_file::PIECE_BYTES;

/// A pack, a file in it, and the first block of a run.
type RunOfBlocks = (usize, EntryId, u64);

#[derive(Default)]
pub struct Verifications {
    turns: Turns<RunOfBlocks>,
    intact: Mutex<HashSet<RunOfBlocks>>,
}

impl Verifications {
    pub fn of_shared(&self, file: PackedFile) -> bool {
        let (store, step) = (file.store, u64::from(BLOCKS_VERIFIED_AT_ONCE));
        let nodes = store.peers.count() as u64;
        let checker = |block: u64| (block / step + u64::from(file.entry.inode)) % nodes;
        let mut firsts = Vec::from_iter((0..file.entry.block_count()).step_by(step as usize));
        firsts.sort_by_key(|&block| checker(block) != store.catalog.node as u64);
        let check = |block| {
            let (item, body) = (file.index.header.pack_id, &file.id.to_le_bytes());
            let question = Question {
                verb: Request::VERIFY,
                item,
                offset: block,
                body,
                ..Question::default()
            };
            let is_confirmed = checker(block) != store.catalog.node as u64
                && store
                    .peers
                    .ask(checker(block) as u32, question, Reply::Exactly(&mut []))
                    .is_some();
            (is_confirmed || self.of_run(file, block)).then_some(()).ok_or(())
        };
        in_parallel(firsts.into_iter(), check).is_ok()
    }

    /// Whether the blocks from `first` on that one node checks are intact.
    pub fn of_run(&self, file: PackedFile, first: u64) -> bool {
        let key = (file.pack, file.entry.inode, first);
        let start = first.saturating_mul(BLOCK_BYTES).min(file.entry.size);
        let end = file.entry.size.min(start + u64::from(BLOCKS_VERIFIED_AT_ONCE) * BLOCK_BYTES);
        let intact = || self.intact.lock().expect("a panic aborts");
        self.turns.take(key, || {
            let is_known = intact().contains(&key);
            is_known
                || pieces(start..end, PIECE_BYTES).all(|piece| file.decode(piece, true).is_ok())
                    && intact().insert(key)
        })
    }
}
