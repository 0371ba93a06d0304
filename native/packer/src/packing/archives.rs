//! Writes a pack's partitions from archives.

use super::choice::{
    CodecChoice, {self},
};
use super::partitions::PartitionWriter;
use super::pipeline::{
    Queue, {self},
};
use super::reuse::Reused;
use super::{Packer, WrittenSource};
use crate::access::Survey;
use crate::error::Result;
use crate::progress;
use crate::source::Piece;
use crate::source::archive::{
    ReadOptions, {self},
};

/// How much of the start of archives is held in memory to choose the codecs from.
const SAMPLED_ARCHIVE_BYTES: usize = 64 << 20;

impl Packer<'_> {
    /// Reads the archives once, so that they may be pipes.
    pub(super) fn write_archives(
        &self,
        survey: &Survey,
        writer: &mut PartitionWriter,
    ) -> Result<WrittenSource> {
        self.output.admit(survey.readers())?;
        let options = ReadOptions {
            broadcast: &self.options.settings.broadcast,
            exclusions: &self.exclusions,
            nested: self.options.nested,
            allow_loss: self.options.allow_loss,
            digests_all: self.guard().is_some(),
            scratch: self.output.draft_folder(),
        };
        let choose_and_queue = |first: &mut Vec<Piece>, queue: &mut Queue| {
            if self.choice.get().is_none() {
                let choice = CodecChoice::make(self.codec, &choice::sample_first(first), None)?;
                self.choice.get_or_init(|| choice);
            }
            first.drain(..).try_for_each(|piece| queue.push(piece))
        };
        let (tree, digests) =
            pipeline::run(&self.choice, writer, &progress::byte_counter("packing"), |queue| {
                let (mut held, mut seen_bytes) = (Vec::new(), 0);
                let merged = archive::read(&self.options.sources, &options, &mut |piece| {
                    seen_bytes += piece.length() + size_of::<Piece>();
                    held.push(piece);
                    if self.codec.needs_sample() && seen_bytes < SAMPLED_ARCHIVE_BYTES {
                        return Ok(());
                    }
                    choose_and_queue(&mut held, queue)
                })?;
                choose_and_queue(&mut held, queue).map(|()| merged)
            })?;
        self.check_broadcast(&tree)?;
        Ok(WrittenSource {
            tree,
            reused: Reused::default(),
            fingerprints: None,
            digests: Some(digests),
            scrubbed_bytes: 0,
        })
    }
}
