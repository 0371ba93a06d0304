//! Chooses a codec for each band of file sizes. Only sizes decide, never timings, so the same
//! input always gives the same pack.

use rayon::prelude::*;
use stoker_format::codec::{Codec, Encoder, Method};
use stoker_format::tree::Tree;
use stoker_format::{EntryId, Partition};

use super::pipeline::Loader;
use crate::error::{Error, Result};
use crate::source::Piece;

const BANDS: usize = Partition::BANDS.len();
const SAMPLE_BYTES_PER_BAND: usize = 1 << 20;
const SAMPLE_PIECES_PER_BAND: usize = 1024;
const DICTIONARY_BYTES: usize = 32 << 10;
const LEAST_PIECES_FOR_DICTIONARY: usize = 64;

/// The value of `--codec`.
#[derive(Clone, Copy, PartialEq)]
pub enum CodecOption {
    Auto,
    Fixed(Method),
}

impl CodecOption {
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
        if piece.is_usually_mapped {
            return;
        }
        self.bytes[band(piece.file_bytes)] += piece.length();
        self.pieces[band(piece.file_bytes)].push(piece);
    }

    fn load(&self, band: usize) -> Result<Vec<Vec<u8>>> {
        let load = |loader: &mut Loader, piece| Ok(loader.load(piece)?.to_vec());
        self.pieces[band].par_iter().map_init(Loader::default, load).collect()
    }
}

/// Samples a folder: the middle block of some of `files`, drawn with a fixed seed.
pub fn sample_files<P: Iterator<Item = Piece>>(
    tree: &Tree,
    files: &[EntryId],
    pieces: impl Fn(EntryId) -> P,
) -> Sample {
    let mut files = files.to_vec();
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

/// Samples archives, which cannot be drawn from at random, from the pieces that came first.
pub fn sample_first(pieces: &[Piece]) -> Sample {
    let mut sample = Sample::default();
    for piece in pieces {
        sample.count(piece.file_bytes);
        if sample.wants(piece.file_bytes) {
            sample.add(piece.clone());
        }
    }
    sample
}

/// The compressor for each band of file sizes.
pub struct CodecChoice {
    methods: [Method; BANDS],
    /// For the first band, or empty.
    pub dictionary: Vec<u8>,
    leaves_mapped_raw: bool,
}

impl CodecChoice {
    /// A pack has one dictionary, so a repack must go on with `old_dictionary` if it is given.
    pub fn make(
        option: CodecOption,
        sample: &Sample,
        old_dictionary: Option<&[u8]>,
    ) -> Result<Self> {
        let fixed = match option {
            CodecOption::Fixed(method) => method,
            CodecOption::Auto => AUTO_SMALL,
        };
        let mut choice = Self {
            methods: [fixed; BANDS],
            dictionary: Vec::new(),
            leaves_mapped_raw: option == CodecOption::Auto,
        };
        if !option.needs_sample() {
            return Ok(choice);
        }
        let tiny = sample.load(0)?;
        // A dictionary is judged on blocks that it has not seen.
        let (training, trial) = tiny.split_at(tiny.len() * 3 / 4);
        let trial = if training.len() < LEAST_PIECES_FOR_DICTIONARY { &tiny[..] } else { trial };
        choice.dictionary = match old_dictionary {
            Some(old) => old.to_vec(),
            None => train_dictionary(fixed, training, trial, sample.tiny_bytes)?,
        };
        if option == CodecOption::Auto {
            choice.methods[0] = best_method(trial, &choice.dictionary)?;
            for band in 1..BANDS {
                choice.methods[band] = best_method(&sample.load(band)?, &[])?;
            }
            if choice.methods[0] != AUTO_SMALL && old_dictionary.is_none() {
                choice.dictionary.clear();
            }
        }
        Ok(choice)
    }

    pub fn encoders(&self) -> Result<Encoders> {
        let dictionary = |band| if band == 0 { &self.dictionary[..] } else { &[] };
        let each = (0..BANDS).map(|band| Encoder::new(self.methods[band], dictionary(band)));
        let by_band = each.collect::<std::io::Result<_>>().map_err(compressor_failed)?;
        Ok(Encoders { by_band, leaves_mapped_raw: self.leaves_mapped_raw })
    }
}

/// One thread's encoder for each band.
pub struct Encoders {
    by_band: Vec<Encoder>,
    leaves_mapped_raw: bool,
}

impl Encoders {
    /// Gives the bytes to store for a piece, and the codec that reads them.
    pub fn encode<'a>(&'a mut self, piece: &Piece, block: &'a [u8]) -> Result<(&'a [u8], Codec)> {
        if piece.is_usually_mapped && self.leaves_mapped_raw {
            return Ok((block, Codec::None));
        }
        let encoder = &mut self.by_band[band(piece.file_bytes)];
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

/// Picks the method for `auto`. Each step to a slower decoder must pay: 10% for LZ4, and a further 25% for zstd.
fn best_method(blocks: &[Vec<u8>], dictionary: &[u8]) -> Result<Method> {
    let fast = stored_share(AUTO_FAST, &[], blocks)?;
    let (method, share) = if fast <= 0.9 { (AUTO_FAST, fast) } else { (Method::None, 1.0) };
    Ok(if stored_share(AUTO_SMALL, dictionary, blocks)? <= 0.75 * share {
        AUTO_SMALL
    } else {
        method
    })
}

/// Trains a dictionary, and drops it unless it saves 5% of the tiny files' stored size, its own size included.
fn train_dictionary(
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
