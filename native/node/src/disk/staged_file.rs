//! One item's copy on this node: a sparse file that fills chunk by chunk. The agents of all runs
//! that share it claim chunks in its trailer, so that each is fetched once.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use memmap2::{MmapOptions, MmapRaw};
use rustix::thread::futex;
use stoker_protocol::frames::MAX_REQUEST_BYTES;
use stoker_protocol::trailer::*;
use stoker_protocol::tuning::{PEER_TIMEOUT, SOURCE_CLAIM_TIMEOUT, TICK};
use xxhash_rust::xxh3::Xxh3;

/// Writes of this size let the page cache use huge pages, which readers then map.
pub const PIECE_BYTES: u64 = MAX_REQUEST_BYTES as u64;
const CHUNKS_IN_PIECE: usize = (PIECE_BYTES / CHUNK_BYTES) as usize;

pub struct StagedFile {
    pub file: File,
    pub length: u64,
    trailer_map: MmapRaw,
}

impl StagedFile {
    /// `file` is a staged file, or else counts as empty.
    pub fn new(file: File, length: u64) -> io::Result<Self> {
        let (span, found) = (span(length), file.metadata()?.len());
        let trailer_bytes = (span.end - span.start) as usize;
        if found != span.end {
            // Written out now, since a store to a hole on a full disk would end the process.
            file.write_all_at(&vec![ABSENT; trailer_bytes], span.start)?;
            file.set_len(span.end)?;
        }
        let trailer_map =
            MmapOptions::new().offset(span.start).len(trailer_bytes).map_raw(&file)?;
        // Reading around the trailer would fill the cache with small pages of zeros.
        let _ = trailer_map.advise(memmap2::Advice::Random);
        Ok(Self { file, length, trailer_map })
    }

    pub fn trailer(&self) -> Trailer<'_> {
        // SAFETY: `new` mapped that span.
        unsafe { Trailer::new(self.trailer_map.as_ptr(), self.length) }
    }

    /// For a file that has lain unused: it may have changed, and nobody is fetching for it.
    pub fn distrust(&self) {
        self.trailer().set_verified(false);
        let claimed = self.trailer().chunks.iter().filter(|chunk| chunk.load(SeqCst) < PRESENT);
        claimed.for_each(|chunk| chunk.store(ABSENT, SeqCst));
    }

    pub fn forget_contents(&self) {
        self.set(0..self.trailer().chunks.len(), ABSENT);
    }

    pub fn is_whole(&self) -> bool {
        self.trailer().has(&(0..self.length))
    }

    pub fn present_bytes(&self, within: &Range<u64>) -> u64 {
        let present = chunks_of(within).filter(|&chunk| self.state(chunk) >= PRESENT);
        present.map(|chunk| self.bytes_of(&(chunk..chunk + 1))).map(|b| b.end - b.start).sum()
    }

    /// Returns once the chunks of `bytes` are present. `write` puts a missing piece in the file,
    /// and `claim` says where it gets it.
    pub fn fill<E>(
        &self,
        bytes: &Range<u64>,
        claim: u8,
        mut write: impl FnMut(Range<u64>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (trailer, wanted) = (self.trailer(), chunks_of(bytes));
        let mut waiting_since = Instant::now();
        loop {
            let changes = trailer.changes().load(SeqCst);
            let waited = waiting_since.elapsed();
            // An old claim is taken over, since its agent may be dead or waiting for a dead peer.
            let is_free = |state| match state {
                ABSENT => true,
                COMING_FROM_PEER => waited > PEER_TIMEOUT,
                COMING_FROM_SOURCE => waited > SOURCE_CLAIM_TIMEOUT,
                _ => false,
            };
            let take = |&chunk: &usize| {
                let claimed = |state| is_free(state).then_some(claim);
                trailer.chunks[chunk].fetch_update(SeqCst, SeqCst, claimed).is_ok()
            };
            if let Some(first) = wanted.clone().find(take) {
                let limit = wanted.end.min((first + 1).next_multiple_of(CHUNKS_IN_PIECE));
                let piece = first..first + 1 + (first + 1..limit).take_while(take).count();
                let written = write(self.bytes_of(&piece));
                self.set_claimed(piece, if written.is_ok() { PRESENT } else { ABSENT });
                written?;
                waiting_since = Instant::now();
            } else if trailer.has(bytes) {
                return Ok(());
            } else {
                _ = futex::wait(
                    trailer.changes(),
                    futex::Flags::empty(),
                    changes,
                    futex::Timespec::try_from(TICK).ok().as_ref(),
                );
            }
        }
    }

    pub fn digest(&self) -> io::Result<[u8; 16]> {
        // Small enough to stay in the processor's cache between the copy and the sum.
        let (mut digest, mut buffer) = (Xxh3::new(), vec![0; 256 << 10]);
        for offset in (0..self.length).step_by(buffer.len()) {
            let piece = (self.length - offset).min(buffer.len() as u64) as usize;
            self.file.read_exact_at(&mut buffer[..piece], offset)?;
            digest.update(&buffer[..piece]);
        }
        Ok(digest.digest128().to_be_bytes())
    }

    fn state(&self, chunk: usize) -> u8 {
        self.trailer().chunks[chunk].load(SeqCst)
    }

    fn bytes_of(&self, chunks: &Range<usize>) -> Range<u64> {
        chunks.start as u64 * CHUNK_BYTES..self.length.min(chunks.end as u64 * CHUNK_BYTES)
    }

    /// Leaves alone what another, who took the claim over, has made present.
    fn set_claimed(&self, chunks: Range<usize>, state: u8) {
        for chunk in &self.trailer().chunks[chunks] {
            _ = chunk.fetch_update(SeqCst, SeqCst, |old| (old < PRESENT).then_some(state));
        }
        self.wake();
    }

    fn set(&self, chunks: Range<usize>, state: u8) {
        self.trailer().chunks[chunks].iter().for_each(|chunk| chunk.store(state, SeqCst));
        self.wake();
    }

    fn wake(&self) {
        self.trailer().changes().fetch_add(1, SeqCst);
        _ = futex::wake(self.trailer().changes(), futex::Flags::empty(), i32::MAX as u32);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    const LENGTH: u64 = 5_000_000;

    #[test]
    fn overlapping_requests_of_two_agents_fetch_each_byte_once() {
        let file = tempfile::tempfile().unwrap();
        let agents = [(); 2].map(|()| StagedFile::new(file.try_clone().unwrap(), LENGTH).unwrap());
        let fetched = AtomicU64::new(0);
        let count = |piece: Range<u64>| -> Result<(), ()> {
            assert!(piece.end - piece.start <= PIECE_BYTES);
            fetched.fetch_add(piece.end - piece.start, SeqCst);
            std::thread::yield_now();
            Ok(())
        };
        std::thread::scope(|scope| {
            for (seed, staged) in (0..).zip(agents.iter().cycle().take(8)) {
                scope.spawn(move || {
                    let mut rng = fastrand::Rng::with_seed(seed);
                    let random = (0..30).map(|_| rng.u64(..LENGTH - 300_000));
                    let wanted = random.map(|start| start..start + 300_000);
                    for bytes in wanted.chain(std::iter::once(0..LENGTH)) {
                        staged.fill(&bytes, COMING_FROM_SOURCE, count).unwrap();
                        assert!(staged.trailer().has(&bytes));
                    }
                });
            }
        });
        assert_eq!(fetched.load(SeqCst), LENGTH);
    }

    #[test]
    fn a_failed_fetch_leaves_nothing_present_or_claimed() {
        let staged = StagedFile::new(tempfile::tempfile().unwrap(), LENGTH).unwrap();
        assert_eq!(staged.fill(&(0..LENGTH), COMING_FROM_PEER, |_| Err("full")), Err("full"));
        assert!(chunks_of(&(0..LENGTH)).all(|chunk| staged.state(chunk) == ABSENT));
    }

    #[test]
    fn a_file_without_a_trailer_holds_nothing() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(LENGTH).unwrap();
        let staged = StagedFile::new(file, LENGTH).unwrap();
        assert_eq!(staged.present_bytes(&(0..LENGTH)), 0);
    }
}
