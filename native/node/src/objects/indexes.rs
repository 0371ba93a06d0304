//! Brings each pack's index to this node, which is all that a job needs to start.

use std::fs::File;

use memmap2::MmapOptions;
use stoker_format::Index;
use stoker_packer::error::{Context, Result};
use stoker_packer::interrupt;
use stoker_packer::pack::index_file::refuse;
use stoker_protocol::frames::Request;
use stoker_protocol::routes::{index_name, routes_name};

use super::catalog::{Item, pieces};
use super::parallel::in_parallel;
use super::store::{Failure, Part, Store};
use crate::disk::staged_file::{PIECE_BYTES, StagedFile};

/// If the disk is full, readers are left to read the shared index.
pub fn stage(store: &Store) -> Result<()> {
    let (catalog, folder) = (&store.catalog, &store.inventory.folder);
    for (pack, item) in catalog.packs.iter().zip(catalog.indexes()) {
        // Without it, readers go straight to the shared pack.
        let _ = folder.write(&routes_name(&pack.id()), &catalog.routes(pack));
        match fetch(store, item).and_then(|()| store.verify(item, |it| check(it, item))) {
            Ok(()) => {
                let link = folder.path.join(index_name(&pack.id()));
                std::os::unix::fs::symlink(&item.name, link).cannot("write in", &folder.path)?
            }
            Err(Failure::DiskFull) => {}
            Err(Failure::Source(error)) => return Err(error),
        }
    }
    Ok(())
}

/// For the rest of the agent's life.
pub fn map(store: &Store, pack: usize) -> Option<Index<'static>> {
    let (item, pack) = (&store.catalog.items[pack], &store.catalog.packs[pack]);
    let file = File::open(store.inventory.folder.path.join(index_name(&pack.id()))).ok()?;
    // SAFETY: the copy is private to this user, and nothing writes to it once it is verified.
    let bytes = unsafe { MmapOptions::new().len(item.length as usize).map(&file) }.ok()?;
    Index::trusted(Box::leak(Box::new(bytes))).ok()
}

fn fetch(store: &Store, item: &Item) -> std::result::Result<(), Failure> {
    let mut segments: Vec<_> = store.catalog.segments_of(item).iter().collect();
    segments.sort_by_key(|segment| segment.role);
    let parts = segments.into_iter().flat_map(|segment| {
        pieces(segment.bytes.clone(), PIECE_BYTES).map(move |piece| (segment, piece))
    });
    in_parallel(parts, |(segment, piece)| {
        interrupt::check().map_err(Failure::Source)?;
        store.stage(&Part::of(item, segment, &piece), Request::FILL).map(drop)
    })
}

/// Through a mapping, which keeps a large index out of the agent's memory.
fn check(staged: &StagedFile, item: &Item) -> Result<()> {
    // SAFETY: the copy is private to this user, and is whole, so nothing changes its bytes.
    let bytes = unsafe { MmapOptions::new().len(item.length as usize).map(&staged.file) };
    let bytes = bytes.cannot("check", &item.source)?;
    Index::verified(&bytes).map(drop).map_err(|error| refuse(&item.source, error))
}
