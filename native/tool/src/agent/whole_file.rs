//! Stages all of a file before it is mapped, unless the job would wait too long for that.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::catalog::pieces;
use super::pacing::THREADS;
use super::parallel::in_parallel;
use super::staged_file::PIECE_BYTES;
use super::store::Store;

/// How much of a file's start `is_weights` needs.
pub const START_BYTES: usize = 16;
pub const NOT_YET: &str = "is not staged yet. With --stage-first the job would wait for it";

const TIME_TO_ESTIMATE: Duration = Duration::from_millis(100);
const WEIGHTS: [&str; 9] =
    ["safetensors", "pt", "pth", "ckpt", "distcp", "gguf", "ggml", "tflite", "onnx"];

/// Why a file did not get onto this node.
#[derive(Clone, Copy)]
pub enum Obstacle {
    NoRoom,
    TooSlow,
    Damaged,
}

/// For a file that may be read only in part. The more nodes would each fault it in for themselves,
/// the more a wait can save.
pub fn longest_wait(store: &Store) -> Duration {
    Duration::from_secs((2 * nodes(store)).clamp(3, 16).into())
}

/// The first pieces are often slow, and giving up wrongly has every node read the whole file. So
/// the more nodes there are, the further past `limit` an early estimate must be.
fn is_too_slow(waited: Duration, share: f64, limit: Duration, nodes: u32) -> bool {
    let sure_after = TIME_TO_ESTIMATE + Duration::from_millis(500) * (nodes.clamp(2, 8) - 2);
    let margin = || sure_after.div_duration_f64(waited).max(1.0);
    limit < TIME_TO_ESTIMATE
        || waited > TIME_TO_ESTIMATE
            && share < 0.5
            && waited.div_f64(share) > limit.mul_f64(margin())
}

fn nodes(store: &Store) -> u32 {
    store.peers.client.health.len() as u32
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

/// Stages each piece of `size` bytes, from `first` on and round to it. It gives up as soon as it can
/// tell that this would take longer than `limit`.
pub fn stage(
    store: &Store,
    size: u64,
    first: u64,
    limit: Option<Duration>,
    stage_piece: impl Fn(Range<u64>) -> Result<(), Obstacle> + Sync,
) -> Result<(), Obstacle> {
    let (start, begun_bytes) = (Instant::now(), AtomicU64::new(0));
    let share = |begun_bytes: u64| begun_bytes.max(THREADS * PIECE_BYTES) as f64 / size as f64;
    let all = pieces(first..size, PIECE_BYTES).chain(pieces(0..first, PIECE_BYTES));
    store.demand.urgently(|| {
        in_parallel(all, |piece| {
            store.inventory.writeback.wait_for_room();
            let begun_bytes = begun_bytes.fetch_add(piece.end - piece.start, Relaxed);
            match limit.is_some_and(|limit| {
                is_too_slow(start.elapsed(), share(begun_bytes), limit, nodes(store))
            }) {
                true => Err(Obstacle::TooSlow),
                false => stage_piece(piece),
            }
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_nodes_sit_out_a_slow_start_but_not_a_huge_file() {
        let gives_up = |waited_s, share, nodes| {
            is_too_slow(Duration::from_secs(waited_s), share, Duration::from_secs(10), nodes)
        };
        assert_eq!([gives_up(1, 0.06, 2), gives_up(1, 0.06, 8)], [true, false]);
        assert_eq!([gives_up(1, 0.01, 8), gives_up(4, 0.24, 8)], [true, true]);
    }
}
