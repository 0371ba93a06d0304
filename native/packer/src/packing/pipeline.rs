//! Reads and encodes pieces on many threads and writes them in the order they were queued, so
//! that the pack's bytes do not depend on the number of threads.

use std::fs::File;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, OnceLock};

use indicatif::ProgressBar;
use stoker_format::EntryId;
use stoker_format::codec::Codec;
use stoker_format::layout::BLOCK_BYTES;
use xxhash_rust::xxh3::xxh3_64;

use super::choice::{CodecChoice, Encoders};
use super::partitions::{Block, PartitionWriter};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::source::{Data, Piece};

const BATCH_BYTES: usize = 1 << 20;
const BATCH_PIECES: usize = 256;

struct Encoded {
    bytes: Vec<u8>,
    /// Each with its stored length, checksum and codec.
    pieces: Vec<(Piece, usize, u64, Codec)>,
}

type Task = (Vec<Piece>, SyncSender<Result<Encoded>>);

/// Where the source puts its pieces. It blocks while the encoders are behind.
pub struct Queue {
    batch: Vec<Piece>,
    batch_bytes: usize,
    tasks: SyncSender<Task>,
    results: SyncSender<Receiver<Result<Encoded>>>,
}

impl Queue {
    pub fn push(&mut self, piece: Piece) -> Result<()> {
        self.batch_bytes += piece.length();
        self.batch.push(piece);
        if self.batch_bytes >= BATCH_BYTES || self.batch.len() >= BATCH_PIECES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let (done, result) = sync_channel(1);
        self.batch_bytes = 0;
        let task = (std::mem::take(&mut self.batch), done);
        let queued = self.results.send(result).is_ok() && self.tasks.send(task).is_ok();
        // Users see the writer's error instead.
        queued.then_some(()).ok_or_else(|| Error("the writer has stopped".into()))
    }
}

/// Encodes and writes all that `produce` queues. It runs on a thread of its own, and must set
/// `choice` before it queues anything.
pub fn run<T: Send>(
    choice: &OnceLock<CodecChoice>,
    writer: &mut PartitionWriter,
    bar: &ProgressBar,
    produce: impl FnOnce(&mut Queue) -> Result<T> + Send,
) -> Result<T> {
    let threads = rayon::current_num_threads();
    let (tasks, waiting) = sync_channel::<Task>(4 * threads);
    let (results, in_order) = sync_channel(4 * threads);
    let waiting = Mutex::new(waiting);
    let next_task = || waiting.lock().ok()?.recv().ok();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(move || {
                let (mut loader, mut encoders) = (Loader::default(), None);
                while let Some((batch, done)) = next_task() {
                    let encoders = encoders.get_or_insert_with(|| choice.wait().encoders());
                    let _ = done.send(match encoders {
                        Ok(encoders) => encode(batch, &mut loader, encoders),
                        Err(error) => Err(Error(error.0.clone())),
                    });
                }
            });
        }
        let producer = scope.spawn(|| {
            let mut queue = Queue { batch: Vec::new(), batch_bytes: 0, tasks, results };
            produce(&mut queue).and_then(|made| queue.flush().map(|()| made))
        });
        for result in in_order {
            interrupt::check()?;
            let encoded = result.recv().expect("workers answer every task")?;
            let mut rest = &encoded.bytes[..];
            for &(ref piece, length, checksum, codec) in &encoded.pieces {
                let stored = rest.split_off(..length).expect("the lengths add up");
                writer.add(piece, &Block { stored, checksum, codec })?;
            }
            bar.inc(encoded.pieces.iter().map(|(piece, ..)| piece.length() as u64).sum());
        }
        producer.join().expect("a panic aborts")
    })
}

fn encode(batch: Vec<Piece>, loader: &mut Loader, encoders: &mut Encoders) -> Result<Encoded> {
    let bytes = Vec::with_capacity(batch.iter().map(Piece::length).sum());
    let mut encoded = Encoded { bytes, pieces: Vec::with_capacity(batch.len()) };
    for piece in batch {
        let (stored, codec) = encoders.encode(&piece, loader.load(&piece)?)?;
        encoded.bytes.extend_from_slice(stored);
        let (length, checksum) = (stored.len(), xxh3_64(stored));
        encoded.pieces.push((piece, length, checksum, codec));
    }
    Ok(encoded)
}

/// Fetches pieces' bytes, keeping the last file open.
#[derive(Default)]
pub struct Loader {
    open: Option<(EntryId, File)>,
    buffer: Vec<u8>,
}

impl Loader {
    pub fn load<'a>(&'a mut self, piece: &'a Piece) -> Result<&'a [u8]> {
        let listed = match &piece.data {
            Data::OnDisk(listed) => listed,
            Data::Loaded(bytes) => return Ok(bytes),
        };
        let file = match self.open.take() {
            Some((id, file)) if id == piece.id => file,
            _ => listed.open()?,
        };
        self.buffer.resize(BLOCK_BYTES as usize, 0);
        let block = &mut self.buffer[..piece.length()];
        listed.read(&self.open.insert((piece.id, file)).1, piece.offset, block)?;
        Ok(block)
    }
}
