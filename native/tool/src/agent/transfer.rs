//! Brings one index or partition into the run's folder, verified: from what an earlier run kept,
//! from a peer, or from the shared pack.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use stoker_format::peers::Item;
use xxhash_rust::xxh3::Xxh3;

use super::client;
use super::folder::Folder;
use super::kept::Kept;
use super::messages::{Plan, Voice};
use super::shelf::{Holding, Shelf};
use crate::error::{Context, Error, Result};
use crate::interrupt;

/// Writes of this size let the page cache use huge pages, which readers then map.
const PIECE_BYTES: usize = 2 << 20;

pub struct Wanted<'a> {
    pub item: Item,
    pub name: String,
    pub length: u64,
    pub shared: PathBuf,
    pub supplier: Option<usize>,
    /// Judges a whole copy, given with the digest of its bytes.
    pub verify: &'a (dyn Fn(&File, Item) -> Result<()> + Sync),
}

pub enum Failure {
    /// This node's disk. The run can go on without the copy.
    Local(Error),
    Source(Error),
}

pub struct Transfers<'a> {
    pub folder: &'a Folder,
    pub kept: &'a Kept,
    pub plan: &'a Plan,
    pub voice: &'a Voice,
    /// Absent on a node that has no peers.
    pub shelf: Option<&'a Shelf>,
    pub tally: &'a Tally,
}

#[derive(Default)]
pub struct Tally {
    pub staged_bytes: AtomicU64,
    pub shared_bytes: AtomicU64,
    pub reused_bytes: AtomicU64,
}

impl Transfers<'_> {
    pub fn obtain(&self, wanted: &Wanted) -> std::result::Result<(), Failure> {
        let got = self.reuse(wanted).map_or_else(|| self.fetch(wanted), Ok);
        let holding = |file| Holding { file, bytes: wanted.length, is_verified: true };
        self.offer(wanted, got.as_ref().ok().cloned().map(holding));
        got.map(|_| _ = self.tally.staged_bytes.fetch_add(wanted.length, Relaxed))
    }

    fn reuse(&self, wanted: &Wanted) -> Option<Arc<File>> {
        let draft = self.folder.path.join(draft_name(wanted));
        self.kept.lend(&wanted.name, &draft).then_some(())?;
        let intact = File::open(&draft).ok().filter(|file| {
            let digest = pump(file, wanted, |_| Ok(()));
            digest.is_ok_and(|digest| (wanted.verify)(file, digest).is_ok())
                && file.metadata().is_ok_and(|status| status.len() == wanted.length)
                && fs::rename(&draft, self.folder.path.join(&wanted.name)).is_ok()
        });
        if intact.is_some() {
            self.tally.reused_bytes.fetch_add(wanted.length, Relaxed);
        } else if interrupt::check().is_ok() {
            self.voice.warn("kept", "a kept partition was damaged, and is staged again.");
            self.kept.discard(&wanted.name);
        }
        let _ = fs::remove_file(draft);
        intact.map(Arc::new)
    }

    fn fetch(&self, wanted: &Wanted) -> std::result::Result<Arc<File>, Failure> {
        let peer = wanted.supplier.map(|supplier| &self.plan.nodes[supplier]);
        if let Some((host, address)) = peer.and_then(|peer| Some((&peer.host, peer.address?))) {
            let download = client::download(address, self.plan.token, wanted.item);
            let download = download.cannot("reach", host).map_err(Failure::Source);
            match download.and_then(|download| self.write(wanted, download)) {
                Err(Failure::Source(_)) if interrupt::check().is_ok() => {
                    let text =
                        format!("{host} did not pass on its data; staging from the shared pack.");
                    self.voice.warn(&format!("supplier {host}"), &text);
                }
                done => return done,
            }
        }
        let file = File::open(&wanted.shared).cannot("read", &wanted.shared);
        let mut source = file.map_err(Failure::Source)?.take(wanted.length);
        let written = self.write(wanted, &mut source);
        self.tally.shared_bytes.fetch_add(wanted.length - source.limit(), Relaxed);
        written
    }

    /// The copy has its name only once it is verified.
    fn write(&self, wanted: &Wanted, source: impl Read) -> std::result::Result<Arc<File>, Failure> {
        let draft = self.folder.path.join(draft_name(wanted));
        let file = Arc::new(self.folder.write(&draft_name(wanted), &[]).map_err(Failure::Local)?);
        let mut bytes = 0;
        let digest = pump(source, wanted, |piece| {
            (&*file).write_all(piece).cannot("write in", &self.folder.path)?;
            bytes += piece.len() as u64;
            self.voice.written_bytes.fetch_add(piece.len() as u64, Relaxed);
            self.offer(wanted, Some(Holding { file: file.clone(), bytes, is_verified: false }));
            Ok(())
        });
        let verified =
            digest.and_then(|digest| (wanted.verify)(&file, digest).map_err(Failure::Source));
        let name =
            || fs::rename(&draft, self.folder.path.join(&wanted.name)).cannot("write", &draft);
        let named = verified.and_then(|()| name().map_err(Failure::Local));
        named.inspect_err(|_| _ = fs::remove_file(&draft)).map(|()| file)
    }

    fn offer(&self, wanted: &Wanted, holding: Option<Holding>) {
        self.shelf.inspect(|shelf| shelf.put(wanted.item, holding));
    }
}

fn draft_name(wanted: &Wanted) -> String {
    format!("{}.draft", wanted.name)
}

/// Passes the item to `take` piece by piece, and returns its digest.
fn pump(
    mut source: impl Read,
    wanted: &Wanted,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> std::result::Result<Item, Failure> {
    let (mut digest, mut left) = (Xxh3::new(), wanted.length as usize);
    let mut buffer = vec![0; PIECE_BYTES.min(left)];
    while left > 0 {
        interrupt::check().map_err(Failure::Source)?;
        let piece = &mut buffer[..PIECE_BYTES.min(left)];
        source.read_exact(piece).cannot("read", &wanted.shared).map_err(Failure::Source)?;
        digest.update(piece);
        take(piece).map_err(Failure::Local)?;
        left -= piece.len();
    }
    Ok(digest.digest128().to_be_bytes())
}
