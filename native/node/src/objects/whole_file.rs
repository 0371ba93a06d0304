//! Stages all of a file before it is mapped, unless the job would wait too long for that.

use std::ops::Range;
use std::path::Path;

use stoker_protocol::tuning::{
    MAPPING_WAIT_BYTES_PER_NODE, MOST_NODES_FOR_MAPPING_WAIT, SHORT_MAPPING_WAIT_BYTES,
};

use super::catalog::pieces;
use super::parallel::in_parallel;
use super::store::Store;
use crate::disk::staged_file::PIECE_BYTES;

/// How much of a file's start `is_weights` needs.
pub const START_BYTES: usize = 16;
pub const NOT_YET: &str = "is not staged yet. With --stage-first the job would wait for it";

const WEIGHTS: [&str; 9] =
    ["safetensors", "pt", "pth", "ckpt", "distcp", "gguf", "ggml", "tflite", "onnx"];

/// Why a file did not get onto this node.
#[derive(Clone, Copy)]
pub enum Obstacle {
    NoRoom,
    TooLarge,
    Damaged,
}

/// Whether to wait for a file that may be read only in part, after `waited_bytes` of other such files.
pub fn is_worth_waiting_for(missing_bytes: u64, waited_bytes: u64, nodes: usize) -> bool {
    let most_bytes = MAPPING_WAIT_BYTES_PER_NODE * MOST_NODES_FOR_MAPPING_WAIT.min(nodes as u64);
    missing_bytes <= SHORT_MAPPING_WAIT_BYTES || waited_bytes + missing_bytes <= most_bytes
}

/// Weights are read whole. The nameless blobs of Hugging Face's cache are told by their start.
pub fn is_weights(path: &Path, read_start: impl FnOnce() -> Option<[u8; START_BYTES]>) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    match name.rsplit_once('.') {
        Some((stem, "bin")) => stem.contains("model") || stem.contains("weight"),
        Some((_, extension)) => WEIGHTS.contains(&extension),
        None => read_start().is_some_and(|start| {
            let magics: [&[u8]; 2] = [b"GGUF", b"PK\x03\x04"];
            start[4..].starts_with(b"\0\0\0\0{\"") || magics.iter().any(|m| start.starts_with(m))
        }),
    }
}

/// Stages each piece of `size` bytes, from `first` on and round to it.
pub fn stage(
    store: &Store,
    size: u64,
    first: u64,
    stage_piece: impl Fn(Range<u64>) -> Result<(), Obstacle> + Sync,
) -> Result<(), Obstacle> {
    let all = pieces(first..size, PIECE_BYTES).chain(pieces(0..first, PIECE_BYTES));
    store.demand.urgently(|| {
        in_parallel(all, |piece| {
            store.inventory.writeback.wait_for_room();
            stage_piece(piece)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_nodes_wait_for_more_but_none_for_a_huge_file_or_a_thousand_shards() {
        let waits =
            |mb: u64, waited_mb: u64, nodes| is_worth_waiting_for(mb << 20, waited_mb << 20, nodes);
        assert_eq!(
            [waits(1000, 0, 2), waits(1000, 0, 8), waits(50_000, 0, 512)],
            [false, true, false]
        );
        assert_eq!(
            [waits(100, 400, 2), waits(100, 500, 2), waits(10, 500_000, 2)],
            [true, false, true]
        );
    }
}
