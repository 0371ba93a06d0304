//! Undoes the compression around a tar, which may be several streams with padding between them.

use std::io::{
    BufRead, ErrorKind, Read, {self},
};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use liblzma::bufread::XzDecoder;
use liblzma::stream::Stream;

use super::input::Lookahead;

const MAGIC_BYTES: usize = 8;
/// The largest that `zstd --long` writes.
const ZSTD_WINDOW_LOG: u32 = 31;

#[derive(Clone, Copy)]
enum Magic {
    Gzip,
    Bzip2,
    /// Also its forerunner, LZMA.
    Xz,
    Zstd,
    Lz4,
    /// A frame of zstd or LZ4 that holds no data, with its whole length.
    Skippable(u64),
}

fn magic(start: &[u8]) -> Option<Magic> {
    Some(match *start {
        [0x1f, 0x8b, ..] => Magic::Gzip,
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, ..] => Magic::Bzip2,
        [0xfd, b'7', b'z', b'X', b'Z', ..] | [0x5d, 0, 0, ..] => Magic::Xz,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Magic::Zstd,
        [0x04, 0x22, 0x4d, 0x18, ..] => Magic::Lz4,
        [0x50..=0x5f, 0x2a, 0x4d, 0x18, a, b, c, d, ..] => {
            Magic::Skippable(8 + u64::from(u32::from_le_bytes([a, b, c, d])))
        }
        _ => return None,
    })
}

pub fn is_compressed(start: &[u8]) -> bool {
    magic(start).is_some()
}

/// Owns the input while it decodes one stream.
enum StreamDecoder<'a> {
    Between(Lookahead<'a>),
    Gzip(Box<GzDecoder<Lookahead<'a>>>),
    Bzip2(BzDecoder<Lookahead<'a>>),
    Xz(XzDecoder<Lookahead<'a>>),
    Zstd(zstd::Decoder<'static, Lookahead<'a>>),
    Lz4(lz4::Decoder<Lookahead<'a>>),
    Ended,
}

pub struct Decompressor<'a> {
    state: StreamDecoder<'a>,
    /// Whether the last stream was followed by something other than zeros.
    pub found_trailing_data: bool,
}

impl<'a> Decompressor<'a> {
    pub fn new(input: Lookahead<'a>) -> Self {
        Self { state: StreamDecoder::Between(input), found_trailing_data: false }
    }

    fn next_stream(&mut self, mut input: Lookahead<'a>) -> io::Result<StreamDecoder<'a>> {
        while let zeros @ 1.. = input.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
            input.consume(zeros);
        }
        Ok(match magic(input.peek(MAGIC_BYTES)?) {
            Some(Magic::Gzip) => StreamDecoder::Gzip(GzDecoder::new(input).into()),
            Some(Magic::Bzip2) => StreamDecoder::Bzip2(BzDecoder::new(input)),
            Some(Magic::Xz) => StreamDecoder::Xz(XzDecoder::new_stream(
                input,
                Stream::new_auto_decoder(u64::MAX, 0)?,
            )),
            Some(Magic::Zstd) => {
                let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                StreamDecoder::Zstd(decoder)
            }
            Some(Magic::Lz4) => StreamDecoder::Lz4(lz4::Decoder::new(input)?),
            Some(Magic::Skippable(length)) => {
                io::copy(&mut input.by_ref().take(length), &mut io::sink())?;
                StreamDecoder::Between(input)
            }
            None => {
                self.found_trailing_data = !input.fill_buf()?.is_empty();
                StreamDecoder::Ended
            }
        })
    }
}

impl Read for Decompressor<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = match &mut self.state {
                StreamDecoder::Between(_) | StreamDecoder::Ended => 0,
                StreamDecoder::Gzip(decoder) => decoder.read(out)?,
                StreamDecoder::Bzip2(decoder) => decoder.read(out)?,
                StreamDecoder::Xz(decoder) => decoder.read(out)?,
                StreamDecoder::Zstd(decoder) => decoder.read(out)?,
                StreamDecoder::Lz4(decoder) => decoder.read(out)?,
            };
            if length > 0 || out.is_empty() {
                return Ok(length);
            }
            let input = match std::mem::replace(&mut self.state, StreamDecoder::Ended) {
                StreamDecoder::Ended => return Ok(0),
                StreamDecoder::Between(input) => input,
                StreamDecoder::Gzip(decoder) => decoder.into_inner(),
                StreamDecoder::Bzip2(decoder) => decoder.into_inner(),
                StreamDecoder::Xz(decoder) => decoder.into_inner(),
                StreamDecoder::Zstd(decoder) => decoder.finish(),
                StreamDecoder::Lz4(decoder) => match decoder.finish() {
                    (input, Ok(())) => input,
                    (_, Err(_)) => return Err(ErrorKind::UnexpectedEof.into()),
                },
            };
            self.state = self.next_stream(input)?;
        }
    }
}
