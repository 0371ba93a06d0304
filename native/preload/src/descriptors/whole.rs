//! Has this node's agent put all of a served file in one place, for the kernel to map or read.

use rustix::fd::OwnedFd;
use stoker_protocol::control::{Answer, Call, ServedFile};
use stoker_protocol::counters::Counter;
use stoker_protocol::mapping::{MapSource, packed_version, whole_name};

use super::file::OpenFile;
use crate::store::datasets::file::{LargeFileReader, LiveContents};
use crate::store::datasets::link::DatasetLink;
use crate::sys::files::open_in;
use crate::{Errno, Result};

/// Returns when the file is ready. `None` if no agent answers, or if the file is a small one.
pub fn prepare(file: &OpenFile, is_read: bool) -> Option<MapSource> {
    let (client, served) = match file.packed() {
        Some(node) => {
            let (pack, has_source) = (node.pack.index.header.pack_id, file.live().is_some());
            let served = ServedFile::Packed { pack, entry: node.id, has_source };
            (&node.pack.partitions.agent.as_ref()?.client, served)
        }
        None => large(file).map(|(link, large)| (&link.client, large.as_served()))?,
    };
    match client.call(&Call::Map { file: served, is_read })? {
        Answer::Mapped(source) => Some(source),
        Answer::Done | Answer::Output(_) | Answer::Grant(_) | Answer::Overlay(_) => None,
    }
}

/// After an answer of `MapSource::Whole`.
pub fn open(file: &OpenFile) -> Result<OwnedFd> {
    let (folder, version) = match file.packed() {
        Some(node) => (
            &node.pack.partitions.agent.as_ref().ok_or(Errno::NOENT)?.folder,
            packed_version(node.entry()),
        ),
        None => {
            large(file).map(|(link, large)| (&link.folder, large.version)).ok_or(Errno::NOENT)?
        }
    };
    open_in(folder, &whole_name(&version))
}

/// For `bytes` that the kernel is to take from the node's copy.
pub fn count(file: &OpenFile, bytes: u64) {
    if let Some(node) = file.packed() {
        file.contents.count(node, || Counter::LocalReads.into());
        node.pack.partitions.counters.add(Counter::MappedBytes, bytes);
    } else if let Some((link, large)) = large(file) {
        large.count(link, Counter::LocalReads);
        link.counters.add(Counter::MappedBytes, bytes);
    }
}

pub fn large(file: &OpenFile) -> Option<(&'static DatasetLink, &LargeFileReader)> {
    let live = file.live()?;
    let LiveContents::Large(large) = live.contents()? else { return None };
    Some((live.dataset.link()?, large))
}
