//! Checks every byte of a pack.

use rayon::prelude::*;
use serde_json::Value;

use crate::error::Result;
use crate::pack::Pack;
use crate::progress;

/// Checks each partition as staging does, then decodes each file as a reader does.
pub fn verify(pack: &Pack) -> Result<Value> {
    let bar = progress::bytes_bar("verifying", pack.stored_bytes() + pack.index.header.bytes);
    let count = |bytes: &[u8]| {
        bar.inc(bytes.len() as u64);
        Ok(())
    };
    let partitions = pack.distinct_partitions();
    partitions
        .par_iter()
        .try_for_each(|partition| pack.verify_partition(partition, |bytes| bar.inc(bytes)))?;
    pack.files_in_stored_order()
        .into_par_iter()
        .try_for_each_init(|| pack.contents(), |contents, id| contents.stream(id, count))?;
    Ok(pack.describe())
}
