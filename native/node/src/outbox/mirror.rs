//! Keeps a file on the shared file system equal to a local one, which may still be changing.

use std::fs::{File, FileTimes, Metadata, Permissions};
use std::io::{
    ErrorKind, {self},
};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Mutex;

use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_128;

use crate::objects::catalog::pieces;

const CHUNK_BYTES: u64 = 1 << 20;
/// Two changes with less between them than this are written as one, if that alters nothing.
const SHORT_GAP_BYTES: usize = 8;

#[derive(Deserialize)]
pub struct Copying {
    is_closed: bool,
    /// The job writes to the target too, so its size and times are not ours to set.
    is_spilled: bool,
    /// Another node writes to the target, so only bytes that have changed here may be written.
    merges: bool,
}

pub struct Mirror {
    pub source: File,
    copied: Mutex<Copied>,
}

/// What the target has been given.
#[derive(Default)]
struct Copied {
    target: Option<File>,
    size: u64,
    mode: u32,
    digests: Vec<u128>,
    /// The same bytes on local storage, once the copies merge.
    shadow: Option<File>,
    is_final: bool,
    is_spilled: bool,
}

impl Mirror {
    pub fn new(source: File) -> Self {
        Self { source, copied: Mutex::default() }
    }

    /// Fails if the local folder has been wiped, since the job's later files would go missing.
    pub fn status(&self) -> io::Result<Metadata> {
        let status = self.source.metadata()?;
        if status.nlink() == 0 { Err(ErrorKind::NotFound.into()) } else { Ok(status) }
    }

    pub fn attach(&self, target: &Path) -> io::Result<()> {
        let mut copied = self.copied.lock().expect("a panic aborts");
        let file = File::options().read(true).write(true).open(target)?;
        file.set_len(0)?;
        *copied = Copied { target: Some(file), ..Copied::default() };
        Ok(())
    }

    /// `target` is opened the first time, and may be renamed afterwards.
    pub fn copy(&self, target: &Path, how: &Copying, local: &Path) -> io::Result<()> {
        let copied = &mut *self.copied.lock().expect("a panic aborts");
        if copied.target.is_none() {
            copied.target = Some(File::options().read(true).write(true).open(target)?);
        }
        let status = self.status()?;
        if !copied.is_final {
            let shadow =
                (how.merges && copied.shadow.is_none()).then(|| tempfile::tempfile_in(local));
            self.copy_contents(copied, status.len(), shadow.transpose()?)?;
            copied.is_final = how.is_closed;
        }
        let target = copied.target.as_ref().expect("it was opened above");
        // Writing the pages back moves the mtime on some file systems, so that comes first.
        target.sync_data()?;
        if std::mem::replace(&mut copied.mode, status.mode()) != status.mode() {
            target.set_permissions(Permissions::from_mode(status.mode()))?;
        }
        // The job gets the target only after the first such copy.
        if !std::mem::replace(&mut copied.is_spilled, how.is_spilled) {
            let times = FileTimes::new().set_accessed(status.accessed()?);
            target.set_times(times.set_modified(status.modified()?))?;
        }
        Ok(())
    }

    fn copy_contents(
        &self,
        copied: &mut Copied,
        size: u64,
        new_shadow: Option<File>,
    ) -> io::Result<()> {
        let target = copied.target.as_ref().expect("the caller has opened it");
        if size < copied.size {
            [Some(target), copied.shadow.as_ref()]
                .iter()
                .flatten()
                .try_for_each(|it| it.set_len(size))?;
        }
        copied.digests.resize(size.div_ceil(CHUNK_BYTES) as usize, 0);
        let mut space = vec![0; CHUNK_BYTES as usize];
        for (piece, digest) in pieces(0..size, CHUNK_BYTES).zip(&mut copied.digests) {
            let chunk = read_padded(&self.source, &piece, &mut space)?;
            new_shadow.iter().try_for_each(|it| it.write_all_at(chunk, piece.start))?;
            let is_new_hole = *digest == 0 && chunk.iter().all(|&byte| byte == 0);
            match &copied.shadow {
                _ if std::mem::replace(digest, xxh3_128(chunk)) == *digest || is_new_hole => {}
                Some(shadow) => merge(chunk, &piece, shadow, target)?,
                None => target.write_all_at(chunk, piece.start)?,
            }
        }
        if size > copied.size && target.metadata()?.len() < size {
            target.set_len(size)?;
        }
        copied.size = size;
        copied.shadow = copied.shadow.take().or(new_shadow);
        Ok(())
    }
}

/// Writes the bytes of `chunk` that differ from the shadow's.
fn merge(chunk: &[u8], piece: &Range<u64>, shadow: &File, target: &File) -> io::Result<()> {
    let (mut before, mut theirs) = (vec![0; chunk.len()], vec![0; chunk.len()]);
    let before = read_padded(shadow, piece, &mut before)?;
    let theirs = read_padded(target, piece, &mut theirs)?;
    for run in changed_runs(chunk, before, theirs) {
        target.write_all_at(&chunk[run.clone()], piece.start + run.start as u64)?;
    }
    shadow.write_all_at(chunk, piece.start)
}

fn changed_runs(now: &[u8], before: &[u8], theirs: &[u8]) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    for at in (0..now.len()).filter(|&at| now[at] != before[at]) {
        match runs.last_mut() {
            Some(run)
                if at - run.end < SHORT_GAP_BYTES && now[run.end..at] == theirs[run.end..at] =>
            {
                run.end = at + 1
            }
            _ => runs.push(at..at + 1),
        }
    }
    runs
}

/// What lies past the end of the file reads as zeros.
fn read_padded<'a>(file: &File, piece: &Range<u64>, space: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let (out, mut filled) = (&mut space[..(piece.end - piece.start) as usize], 0);
    while let got @ 1.. = file.read_at(&mut out[filled..], piece.start + filled as u64)? {
        filled += got;
    }
    out[filled..].fill(0);
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_leaves_the_other_nodes_bytes_alone() {
        assert_eq!(changed_runs(b"ab\0c\0d", &[0; 6], b"\0\0\0\0X\0"), [0..4, 5..6]);
    }
}
