//! Chooses a codec for each band of file sizes. Only sizes decide, never timings, so the same
//! input always gives the same pack.

use std::path::PathBuf;

use rayon::prelude::*;
use stoker_format::codec::{Codec, Encoder, Method};
use stoker_format::tree::Tree;
use stoker_format::{EntryId, Kind, Partition};

use super::pipeline::Loader;
use crate::error::{Error, Result};
use crate::source::Piece;
use crate::source::archive::Archives;

const BANDS: usize = Partition::BANDS.len();
const SAMPLE_BYTES_PER_BAND: usize = 1 << 20;
const SAMPLE_PIECES_PER_BAND: usize = 1024;
const DICTIONARY_BYTES: usize = 32 << 10;
const LEAST_PIECES_FOR_DICTIONARY: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    Auto,
    Fixed(Method),
}

impl Request {
    pub fn needs_sample(self) -> bool {
        matches!(self, Self::Auto | Self::Fixed(Method::Zstd(_)))
    }

    pub fn parse(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        text.parse().map(Self::Fixed).map_err(Error)
    }
}

/// Some blocks from each band.
#[derive(Default)]
pub struct Sample {
    pieces: [Vec<Piece>; BANDS],
    bytes: [usize; BANDS],
    /// The size of all files in the first band, sampled or not.
    tiny_bytes: u64,
}

fn band(file_bytes: u64) -> usize {
    Partition::band_of(file_bytes) as usize - 1
}

impl Sample {
    fn wants(&self, file_bytes: u64) -> bool {
        let band = band(file_bytes);
        self.bytes[band] < SAMPLE_BYTES_PER_BAND && self.pieces[band].len() < SAMPLE_PIECES_PER_BAND
    }

    fn count(&mut self, file_bytes: u64) {
        self.tiny_bytes += if band(file_bytes) == 0 { file_bytes } else { 0 };
    }

    fn add(&mut self, piece: Piece) {
        self.bytes[band(piece.file_bytes)] += piece.length();
        self.pieces[band(piece.file_bytes)].push(piece);
    }

    fn load(&self, band: usize) -> Result<Vec<Vec<u8>>> {
        let load = |loader: &mut Loader, piece| Ok(loader.load(piece)?.to_vec());
        self.pieces[band].par_iter().map_init(Loader::default, load).collect()
    }
}

/// Takes the middle block of files drawn with a fixed seed.
pub fn sample<P: Iterator<Item = Piece>>(tree: &Tree, pieces: impl Fn(EntryId) -> P) -> Sample {
    let mut files: Vec<_> = (0..tree.entries.len() as EntryId).collect();
    files.retain(|&id| tree.entry(id).kind() == Kind::File);
    fastrand::Rng::with_seed(0).shuffle(&mut files);
    let mut sample = Sample::default();
    for id in files {
        let file = tree.entry(id);
        sample.count(file.size);
        if sample.wants(file.size) {
            let middle = pieces(id).nth(file.block_count().saturating_sub(1) as usize / 2);
            middle.into_iter().for_each(|piece| sample.add(piece));
        }
    }
    sample
}

/// Archives cannot be drawn from at random, so this takes what comes first.
pub fn sample_archives(paths: &[PathBuf]) -> Result<Sample> {
    const SEARCHED_BYTES: usize = 64 << 20;
    let (mut sample, mut seen_bytes) = (Sample::default(), 0);
    Archives::read(paths, &[], &mut |piece| {
        seen_bytes += piece.length();
        sample.count(piece.file_bytes);
        if sample.wants(piece.file_bytes) {
            sample.add(piece);
        }
        Ok(seen_bytes < SEARCHED_BYTES)
    })?;
    Ok(sample)
}

pub struct Choice {
    methods: [Method; BANDS],
    /// For the first band, or empty.
    pub dictionary: Vec<u8>,
}

impl Choice {
    pub fn make(request: Request, sample: &Sample) -> Result<Self> {
        let fixed = match request {
            Request::Fixed(method) => method,
            Request::Auto => AUTO_SMALL,
        };
        let mut choice = Self { methods: [fixed; BANDS], dictionary: Vec::new() };
        if !request.needs_sample() {
            return Ok(choice);
        }
        let tiny = sample.load(0)?;
        // A dictionary is judged on blocks that it has not seen.
        let (training, trial) = tiny.split_at(tiny.len() * 3 / 4);
        let trial = if training.len() < LEAST_PIECES_FOR_DICTIONARY { &tiny[..] } else { trial };
        choice.dictionary = dictionary(fixed, training, trial, sample.tiny_bytes)?;
        if request == Request::Auto {
            choice.methods[0] = best_method(trial, &choice.dictionary)?;
            for band in 1..BANDS {
                choice.methods[band] = best_method(&sample.load(band)?, &[])?;
            }
            if choice.methods[0] != AUTO_SMALL {
                choice.dictionary.clear();
            }
        }
        Ok(choice)
    }

    pub fn encoders(&self) -> Result<Encoders> {
        let dictionary = |band| if band == 0 { &self.dictionary[..] } else { &[] };
        let each = (0..BANDS).map(|band| Encoder::new(self.methods[band], dictionary(band)));
        each.collect::<std::io::Result<_>>().map(Encoders).map_err(compressor_failed)
    }
}

/// One thread's encoder for each band.
pub struct Encoders(Vec<Encoder>);

impl Encoders {
    pub fn encode<'a>(&'a mut self, file_bytes: u64, block: &'a [u8]) -> Result<(&'a [u8], Codec)> {
        let encoder = &mut self.0[band(file_bytes)];
        let codec = encoder.codec;
        let stored = encoder.encode(block).map_err(compressor_failed)?;
        Ok((stored, if stored.len() < block.len() { codec } else { Codec::None }))
    }
}

fn compressor_failed(error: std::io::Error) -> Error {
    Error(format!("the compressor failed: {error}. Try a lower level or another codec."))
}

const AUTO_FAST: Method = Method::Lz4Hc(4);
const AUTO_SMALL: Method = Method::Zstd(3);

/// Each step to a slower decoder must pay: 10% for LZ4, and a further 25% for zstd.
fn best_method(blocks: &[Vec<u8>], dictionary: &[u8]) -> Result<Method> {
    let fast = stored_share(AUTO_FAST, &[], blocks)?;
    let (method, share) = if fast <= 0.9 { (AUTO_FAST, fast) } else { (Method::None, 1.0) };
    Ok(if stored_share(AUTO_SMALL, dictionary, blocks)? <= 0.75 * share {
        AUTO_SMALL
    } else {
        method
    })
}

/// Empty unless it saves 5% of the tiny files' stored size, its own size included.
fn dictionary(
    method: Method,
    training: &[Vec<u8>],
    trial: &[Vec<u8>],
    tiny_bytes: u64,
) -> Result<Vec<u8>> {
    if training.len() < LEAST_PIECES_FOR_DICTIONARY {
        return Ok(Vec::new());
    }
    // Training fails on samples with nothing to learn from.
    let trained = zstd::dict::from_samples(training, DICTIONARY_BYTES).unwrap_or_default();
    let with = stored_share(method, &trained, trial)? + trained.len() as f64 / tiny_bytes as f64;
    Ok(if with <= 0.95 * stored_share(method, &[], trial)? { trained } else { Vec::new() })
}

fn stored_share(method: Method, dictionary: &[u8], blocks: &[Vec<u8>]) -> Result<f64> {
    let mut encoder = Encoder::new(method, dictionary).map_err(compressor_failed)?;
    let lengths = blocks.iter().map(|block| encoder.encode(block).map(<[u8]>::len));
    let stored = lengths.sum::<std::io::Result<usize>>().map_err(compressor_failed)?;
    let raw: usize = blocks.iter().map(Vec::len).sum();
    Ok(if raw == 0 { 1.0 } else { stored as f64 / raw as f64 })
}
