//! Reads a packed file's contents inside the agent, for the copies that mappings and programs need.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

use stoker_format::blocks::{Extent, Reader, Storage, Unreadable, extents};
use stoker_format::codec::Decoder;
use stoker_format::layout::BLOCK_BYTES;
use stoker_format::{Entry, EntryId, Index, Kind};
use stoker_packer::error::as_path;
use stoker_protocol::frames::{ItemId, Request};
use stoker_protocol::trailer::CHUNK_BYTES;

use super::indexes;
use super::placement::Role;
use super::store::{Part, Store};
use super::whole_file::Obstacle;

/// For each pack, its index and decoder, which are opened on first use.
pub struct PackedFiles(Vec<OnceLock<Option<(Index<'static>, Decoder)>>>);

#[derive(Clone, Copy)]
pub struct PackedFile<'a> {
    pub store: &'a Store,
    /// Its number in the catalog.
    pub pack: usize,
    pub index: &'a Index<'a>,
    pub id: EntryId,
    pub entry: &'a Entry,
    /// Whether this node keeps the stored bytes that another node owns.
    pub keeps_stored: bool,
    decoder: &'a Decoder,
}

/// One attempt at the stored bytes of a file.
struct StoredBytes<'a> {
    file: &'a PackedFile<'a>,
    only_shared: bool,
}

impl PackedFiles {
    pub fn new(packs: usize) -> Self {
        Self((0..packs).map(|_| OnceLock::new()).collect())
    }

    /// `None` if there is no such file.
    pub fn get<'a>(
        &'a self,
        store: &'a Store,
        pack_id: &ItemId,
        id: EntryId,
    ) -> Option<PackedFile<'a>> {
        let pack = store.catalog.packs.iter().position(|it| it.index.header.pack_id == *pack_id)?;
        let open = || indexes::map(store, pack).map(|it| (it, Decoder::new(it.dictionary)));
        let (index, decoder) = self.0[pack].get_or_init(open).as_ref()?;
        let entry = index.entries.get(id as usize).filter(|entry| entry.kind() == Kind::File)?;
        Some(PackedFile { store, pack, index, id, entry, keeps_stored: true, decoder })
    }
}

impl<'a> PackedFile<'a> {
    pub fn path(&self) -> PathBuf {
        as_path(&self.index.path(self.id)).into()
    }

    /// The verified contents of `bytes`.
    pub fn read(&self, bytes: Range<u64>) -> Result<Vec<u8>, Obstacle> {
        self.decode(bytes.clone(), false).or_else(|_| self.decode(bytes, true))
    }

    /// One attempt at `read`.
    pub fn decode(&self, bytes: Range<u64>, only_shared: bool) -> Result<Vec<u8>, Obstacle> {
        let storage = &StoredBytes { file: self, only_shared };
        let reader = Reader { index: self.index, decoder: self.decoder, storage };
        let first = bytes.start / BLOCK_BYTES;
        let (start, end) = (first * BLOCK_BYTES, bytes.end.next_multiple_of(BLOCK_BYTES));
        let mut out = vec![0; (end.min(self.entry.size) - start) as usize];
        for (number, block) in (first..).zip(out.chunks_mut(BLOCK_BYTES as usize)) {
            reader.read_block(self.entry, number, block).map_err(|_| Obstacle::Damaged)?;
        }
        out.truncate((bytes.end - start) as usize);
        out.drain(..(bytes.start - start) as usize);
        Ok(out)
    }

    pub fn stored_parts(&self, stored: Range<u64>) -> impl Iterator<Item = Part<'a>> {
        let extents = extents(self.index, self.entry, stored.start, stored.end - stored.start);
        extents.flat_map(|Extent { partition, bytes }| {
            self.parts(partition, bytes.start as u64..bytes.end as u64)
        })
    }

    fn parts(&self, partition: u32, bytes: Range<u64>) -> impl Iterator<Item = Part<'a>> {
        let item = self.store.catalog.item(&self.index.partitions[partition as usize].digest);
        item.map(|item| self.store.parts(item, &bytes)).unwrap_or_default().into_iter()
    }
}

impl Storage for StoredBytes<'_> {
    fn read(&self, partition: u32, offset: u64, out: &mut [u8]) -> Result<(), Unreadable> {
        let PackedFile { store, keeps_stored, .. } = *self.file;
        for part in self.file.parts(partition, offset..offset + out.len() as u64) {
            let out = &mut out[(part.bytes.start - offset) as usize..][..part.length() as usize];
            // A block's row is one of many in its chunk.
            let keeps =
                keeps_stored || part.role == Some(Role::Owner) || part.length() < CHUNK_BYTES;
            let got = match self.only_shared {
                true => store.fetch(&part.past_peers(), Request::READ),
                false => store.get(&part, Request::READ, keeps),
            };
            out.copy_from_slice(&got.map_err(|_| Unreadable)?);
        }
        Ok(())
    }
}
