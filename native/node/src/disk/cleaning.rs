//! Removes what earlier runs left on this node.

use std::ffi::OsStr;
use std::path::Path;

use serde::Serialize;
use stoker_packer::error::Result;

use super::kept::Kept;
use super::node_share::NodeShare;
use super::{buffer_folder, local_folder, run_folder};
use crate::events::host;

#[derive(Serialize)]
pub struct Cleaned {
    host: String,
    kept_bytes: u64,
    leftovers: usize,
}

/// Removes what killed runs left, and unless `spare_kept`, what runs kept.
pub fn clean(local: &OsStr, spare_kept: bool) -> Result<Cleaned> {
    let (host, mut kept_bytes) = (host(), 0);
    let local = local_folder::resolve(local)?;
    if let Some(kept) = local.as_ref().filter(|_| !spare_kept).map(|it| Kept::new(it, &host)) {
        kept_bytes = kept.bytes();
        kept.clear();
    }
    // An agent that stepped aside had its folder in one of the fallbacks.
    let fallbacks = local_folder::fallbacks().filter(|_| spare_kept);
    let leftovers = local.into_iter().chain(fallbacks).map(|it| tidy(&it, &host)).sum();
    Ok(Cleaned { host, kept_bytes, leftovers })
}

/// Removes what killed runs left, and what has been kept too long. Returns the number of runs.
pub(super) fn tidy(local: &Path, host: &str) -> usize {
    let (share, runs) = (NodeShare::new(local, host), run_folder::reclaim(local, host));
    buffer_folder::reclaim(local, host);
    share.kept.expire();
    share.sweep();
    runs
}
