//! The two loops that the studies time. Python would add more than a small file costs.

use std::fs::{
    File, {self},
};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Value, json};
use stoker_format::blocks::{Reader, Storage, Unreadable};
use stoker_format::codec::Decoder;

use crate::error::{Context, Result, fail, show};
use crate::pack::Pack;

const DECODING_PASSES: usize = 5;

#[derive(clap::Args)]
pub struct Reading {
    /// Holds files named 0, 1, 2 and so on.
    folder: PathBuf,
    #[arg(long)]
    files: usize,
    #[arg(long)]
    seed: u64,
    #[arg(long)]
    max_seconds: f64,
}

/// Opens, reads and closes each file once, in a random order, through libc.
pub fn read_files(options: &Reading) -> Result<Value> {
    let mut paths: Vec<_> =
        (0..options.files).map(|n| options.folder.join(n.to_string())).collect();
    fastrand::Rng::with_seed(options.seed).shuffle(&mut paths);
    let (mut buffer, mut files, mut bytes) = (vec![1; 8 << 20], 0, 0);
    // A preloaded store opens its index on first use.
    File::open(&options.folder).cannot("read", &options.folder)?;
    let start = Instant::now();
    for path in paths.iter().take_while(|_| start.elapsed().as_secs_f64() < options.max_seconds) {
        bytes += read_whole(path, &mut buffer).cannot("read", path)?;
        files += 1;
    }
    Ok(json!({ "files": files, "bytes": bytes, "elapsed_s": start.elapsed().as_secs_f64() }))
}

fn read_whole(path: &Path, buffer: &mut [u8]) -> std::io::Result<usize> {
    let (mut file, mut total) = (File::open(path)?, 0);
    loop {
        match file.read(buffer)? {
            0 => return Ok(total),
            length => total += length,
        }
    }
}

struct InMemory(Vec<Vec<u8>>);

impl Storage for InMemory {
    fn staged(&self, partition: u32) -> Option<&[u8]> {
        self.0.get(partition as usize).map(Vec::as_slice)
    }

    fn read(&self, _: u32, _: u64, _: &mut [u8]) -> std::result::Result<(), Unreadable> {
        Err(Unreadable)
    }
}

/// Each file's stored size, and its median time to decode as from a staged partition.
pub fn decode_files(pack: &Pack) -> Result<Value> {
    let paths = pack.index.partitions.iter().map(|partition| pack.partition_path(partition));
    let storage = paths.map(|path| fs::read(&path).cannot("read", &path)).collect::<Result<_>>()?;
    let decoder = Decoder::new(pack.index.dictionary);
    let reader = Reader { index: &pack.index, decoder: &decoder, storage: &InMemory(storage) };
    let mut files: Vec<_> = pack.index.files().map(|id| (id, [0.0; DECODING_PASSES])).collect();
    let mut buffer = vec![1; stoker_format::layout::BLOCK_BYTES as usize];
    for pass in 0..DECODING_PASSES {
        for (id, seconds) in &mut files {
            let (file, start) = (pack.index.entry(*id), Instant::now());
            for number in 0..file.block_count() {
                if reader.read_block(file, number, &mut buffer[..file.block_bytes(number)]).is_err()
                {
                    fail!("{} is damaged. Pack it again.", show(&pack.folder));
                }
            }
            seconds[pass] = start.elapsed().as_secs_f64();
        }
    }
    let described = files.into_iter().map(|(id, mut seconds)| {
        seconds.sort_by(f64::total_cmp);
        let (file, decode_s) = (pack.index.entry(id), seconds[DECODING_PASSES / 2]);
        json!({ "bytes": file.size, "stored_bytes": file.stored_bytes, "decode_s": decode_s })
    });
    Ok(json!({ "files": described.collect::<Vec<_>>() }))
}
