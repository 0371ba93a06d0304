//! Keeps a file on the shared file system equal to a local one, which may still be changing.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use xxhash_rust::xxh3::xxh3_64;

use crate::objects::catalog::pieces;

const CHUNK_BYTES: u64 = 1 << 20;
/// Only pages that have changed are written again, since other nodes may be writing beside them.
const PAGE_BYTES: usize = 4096;

/// What the target has been given.
#[derive(Default)]
pub struct Mirror {
    size: u64,
    digests: Vec<u64>,
}

impl Mirror {
    /// After a failure it must not be used again.
    pub fn update(&mut self, source: &File, target: &File) -> io::Result<()> {
        let size = source.metadata()?.len();
        if size < self.size {
            target.set_len(size)?;
        }
        self.digests.resize((size as usize).div_ceil(PAGE_BYTES), 0);
        let mut space = vec![0; CHUNK_BYTES as usize];
        let known = self.digests.chunks_mut(CHUNK_BYTES as usize / PAGE_BYTES);
        for (piece, digests) in pieces(0..size, CHUNK_BYTES).zip(known) {
            let chunk = &mut space[..(piece.end - piece.start) as usize];
            let is_hole = seek(source, SeekFrom::Data(piece.start))
                .map_or_else(|error| error == Errno::NXIO, |at| at >= piece.end);
            if is_hole && digests.iter().all(|&it| it == 0) {
                continue;
            }
            read_padded(source, piece.start, chunk)?;
            let pages = chunk.chunks(PAGE_BYTES).map(xxh3_64).zip(digests);
            let changed =
                Vec::from_iter(pages.map(|(now, was)| std::mem::replace(was, now) != now));
            let mut start = 0;
            for run in changed.chunk_by(PartialEq::eq) {
                let end = chunk.len().min(start + run.len() * PAGE_BYTES);
                if run[0] {
                    target.write_all_at(&chunk[start..end], piece.start + start as u64)?;
                }
                start = end;
            }
        }
        if size > self.size && target.metadata()?.len() < size {
            target.set_len(size)?;
        }
        self.size = size;
        target.sync_all()
    }
}

/// What lies past the end of the file reads as zeros.
fn read_padded(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    let mut filled = 0;
    while let got @ 1.. = file.read_at(&mut out[filled..], offset + filled as u64)? {
        filled += got;
    }
    out[filled..].fill(0);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_leaves_the_pages_of_other_nodes_alone() {
        let [source, target] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let mut mirror = Mirror::default();
        source.write_all_at(&[1; 3 * PAGE_BYTES], 0).unwrap();
        mirror.update(&source, &target).unwrap();
        target.write_all_at(b"theirs", PAGE_BYTES as u64).unwrap();
        source.write_all_at(b"ours", 0).unwrap();
        mirror.update(&source, &target).unwrap();
        let mut found = [0; PAGE_BYTES + 6];
        target.read_exact_at(&mut found, 0).unwrap();
        assert!(found.starts_with(b"ours") && found.ends_with(b"theirs"));
    }
}
