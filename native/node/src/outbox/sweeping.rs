//! Removes the drafts that killed runs have left in a buffered folder.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use stoker_protocol::datasets::status::{NS_PER_S, wall_clock_ns};
use stoker_protocol::outputs::drafts;
use stoker_protocol::tuning::{ABANDONED_DRAFT_AGE, MOST_ENTRIES_SWEPT};

/// The folders nearest to `root` come first. A younger draft may be another job's.
pub fn remove_abandoned(root: &Path) {
    let oldest_s = wall_clock_ns() / NS_PER_S - ABANDONED_DRAFT_AGE.as_secs() as i64;
    let (mut folders, mut left) = (VecDeque::from([root.to_path_buf()]), MOST_ENTRIES_SWEPT);
    while let Some(folder) = folders.pop_front().filter(|_| left > 0) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(left) {
            left -= 1;
            let name = entry.file_name();
            if name.as_encoded_bytes().starts_with(drafts::PREFIX.as_bytes()) {
                if entry.metadata().is_ok_and(|it| it.ctime() < oldest_s) {
                    let _ = fs::remove_file(entry.path());
                }
            } else if name != ".git" && entry.file_type().is_ok_and(|it| it.is_dir()) {
                folders.push_back(entry.path());
            }
        }
    }
}
