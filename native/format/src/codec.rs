//! Compresses and decompresses one block.

use std::io::{
    Read, {self},
};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Mutex;

use liblzma::stream::{Action, Check, Filters, LzmaOptions, Status, Stream};
use lz4::block::CompressionMode;
use zstd::zstd_safe::{DCtx, DDict};

use crate::layout::BLOCK_BYTES;

/// How stored bytes are decoded. The numbers are part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Lz4 = 1,
    Zstd = 2,
    ZstdDictionary = 3,
    Brotli = 4,
    Xz = 5,
}

impl Codec {
    pub fn from_id(id: u8) -> Option<Self> {
        use Codec::*;
        [None, Lz4, Zstd, ZstdDictionary, Brotli, Xz].get(usize::from(id)).copied()
    }

    pub fn name(self) -> &'static str {
        ["none", "lz4", "zstd", "zstd-dictionary", "brotli", "xz"][self as usize]
    }
}

/// A compressor and its level, as typed after `--codec`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    None,
    Lz4(i32),
    Lz4Hc(i32),
    Zstd(i32),
    Brotli(i32),
    Xz(i32),
}

impl FromStr for Method {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, level) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let level_in = |range: RangeInclusive<i32>, default| {
            let (low, high) = (range.start(), range.end());
            let level = level.map_or(Some(default), |level| level.trim().parse().ok());
            level.filter(|level| range.contains(level)).ok_or_else(|| {
                format!("codec {text:?} has no such level. Use {name}:{low} to {name}:{high}.")
            })
        };
        match name.trim().to_ascii_lowercase().as_str() {
            "none" if level.is_none() => Ok(Self::None),
            "lz4" => level_in(1..=64, 1).map(Self::Lz4),
            "lz4hc" => level_in(1..=12, 9).map(Self::Lz4Hc),
            "zstd" => level_in(1..=22, 3).map(Self::Zstd),
            "brotli" => level_in(0..=11, 9).map(Self::Brotli),
            "xz" => level_in(0..=9, 6).map(Self::Xz),
            _ => Err(format!(
                "there is no codec {text:?}. Use auto, none, lz4, lz4hc, zstd, brotli or xz."
            )),
        }
    }
}

pub struct Encoder {
    method: Method,
    zstd: zstd::bulk::Compressor<'static>,
    scratch: Vec<u8>,
    pub codec: Codec,
}

impl Encoder {
    /// Only zstd uses `dictionary`, which may be empty.
    pub fn new(method: Method, dictionary: &[u8]) -> io::Result<Self> {
        let mut zstd = zstd::bulk::Compressor::default();
        let codec = match method {
            Method::None => Codec::None,
            Method::Lz4(_) | Method::Lz4Hc(_) => Codec::Lz4,
            Method::Brotli(_) => Codec::Brotli,
            Method::Xz(_) => Codec::Xz,
            Method::Zstd(level) => {
                zstd.set_dictionary(level, dictionary)?;
                zstd.include_dictid(false)?;
                if dictionary.is_empty() { Codec::Zstd } else { Codec::ZstdDictionary }
            }
        };
        Ok(Self { method, zstd, codec, scratch: vec![0; 2 * BLOCK_BYTES as usize] })
    }

    /// The bytes to store: `block` itself unless compression saves a 32nd of it, because a
    /// smaller gain does not pay for decoding on every read.
    pub fn encode<'a>(&'a mut self, block: &'a [u8]) -> io::Result<&'a [u8]> {
        let out = &mut self.scratch[..];
        let lz4 = |mode, out| lz4::block::compress_to_buffer(block, Some(mode), false, out);
        let length = match self.method {
            Method::None => return Ok(block),
            Method::Lz4(speed) => lz4(CompressionMode::FAST(speed), out)?,
            Method::Lz4Hc(level) => lz4(CompressionMode::HIGHCOMPRESSION(level), out)?,
            Method::Zstd(_) => self.zstd.compress_to_buffer(block, out)?,
            Method::Brotli(quality) => {
                let lgwin = BLOCK_BYTES.ilog2() as i32;
                let (size_hint, rest) = (block.len(), Default::default());
                let options =
                    brotli::enc::BrotliEncoderParams { quality, lgwin, size_hint, ..rest };
                brotli::BrotliCompress(&mut &*block, &mut &mut *out, &options)?
            }
            Method::Xz(preset) => {
                let mut options = LzmaOptions::new_preset(preset as u32)?;
                options.dict_size(block.len().max(4096) as u32);
                let stream =
                    Stream::new_stream_encoder(Filters::new().lzma2(&options), Check::None);
                run_xz(stream?, block, out)?
            }
        };
        Ok(if length < block.len() - block.len() / 32 { &self.scratch[..length] } else { block })
    }
}

fn run_xz(mut stream: Stream, input: &[u8], out: &mut [u8]) -> io::Result<usize> {
    match stream.process(input, out, Action::Finish)? {
        Status::StreamEnd => Ok(stream.total_out() as usize),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

pub struct Decoder {
    dictionary: Option<DDict<'static>>,
    run_brotli: fn(&mut dyn FnMut()),
}

/// A zstd context that threads take turns with, in a cache line of its own.
#[repr(align(64))]
struct SharedContext(Mutex<Option<DCtx<'static>>>);

static ZSTD_CONTEXTS: [SharedContext; 64] = [const { SharedContext(Mutex::new(None)) }; _];

impl Decoder {
    pub fn new(dictionary: &[u8]) -> Self {
        let given = Some(dictionary).filter(|bytes| !bytes.is_empty());
        Self { dictionary: given.and_then(DDict::try_create), run_brotli: |decode| decode() }
    }

    /// Has `run_brotli` call brotli's decoder, which takes 17 KiB of stack. The others take little.
    pub fn with_brotli_stack(self, run_brotli: fn(&mut dyn FnMut())) -> Self {
        Self { run_brotli, ..self }
    }

    /// Whether `stored` decodes to exactly the length of `out`.
    pub fn decode(&self, codec: Codec, stored: &[u8], out: &mut [u8]) -> bool {
        const XZ_MEMORY_BYTES: u64 = 16 << 20;
        let wanted = out.len();
        let length = match codec {
            Codec::None => None,
            Codec::Lz4 => lz4::block::decompress_to_buffer(stored, Some(wanted as i32), out).ok(),
            Codec::Zstd => with_zstd(|context| context.decompress(out, stored).ok()),
            Codec::ZstdDictionary => with_zstd(|context| {
                context.decompress_using_ddict(out, stored, self.dictionary.as_ref()?).ok()
            }),
            Codec::Brotli => {
                let mut is_whole = false;
                (self.run_brotli)(&mut || {
                    is_whole = brotli::Decompressor::new(stored, 4096).read_exact(out).is_ok();
                });
                is_whole.then_some(wanted)
            }
            Codec::Xz => Stream::new_stream_decoder(XZ_MEMORY_BYTES, 0)
                .ok()
                .and_then(|stream| run_xz(stream, stored, out).ok()),
        };
        length == Some(wanted)
    }
}

/// Lends an idle context, or a new one. It never waits, since a signal handler may call it.
fn with_zstd(decode: impl FnOnce(&mut DCtx<'static>) -> Option<usize>) -> Option<usize> {
    let mut idle = ZSTD_CONTEXTS.iter().find_map(|shared| shared.0.try_lock().ok());
    let mut context = idle.as_mut().and_then(|slot| slot.take()).or_else(DCtx::try_create)?;
    let length = decode(&mut context);
    if let Some(mut slot) = idle {
        *slot = Some(context);
    }
    length
}
