//! Groups what has become durable into saves, for the job's log.

use std::time::Duration;

use indicatif::DecimalBytes;
use stoker_protocol::datasets::below;
use stoker_protocol::outputs::Operation;

use super::log::{BacklogEntry, lineage};

#[derive(Default)]
pub struct DurableSave {
    /// The file, or the innermost folder that holds all of its large files.
    path: Vec<u8>,
    files: usize,
    bytes: u64,
    /// When the job made its last operation.
    pub made_at: Duration,
}

impl DurableSave {
    pub fn add(&mut self, entry: &BacklogEntry) {
        self.made_at = self.made_at.max(entry.made_at);
        let target = entry.operation.target();
        if entry.bytes > 0 {
            let shared = lineage(target).filter(|it| below(it, &self.path).is_some()).last();
            self.path = if self.files == 0 { target } else { shared.unwrap_or(b"/") }.into();
            (self.files, self.bytes) = (self.files + 1, self.bytes + entry.bytes);
        } else if let Operation::Rename { from, .. } = &entry.operation
            && below(&from.0, &self.path).is_some()
        {
            self.path = [target, &self.path[from.0.len()..]].concat();
        }
    }

    /// `None` if nothing in it was buffered.
    pub fn line(self, now: Duration) -> Option<String> {
        let (path, size) = (String::from_utf8_lossy(&self.path), DecimalBytes(self.bytes));
        let contents = match self.files {
            0 => return None,
            1 => size.to_string(),
            files => format!("{files} large files, {size}"),
        };
        let delay_s = now.saturating_sub(self.made_at).as_secs_f64();
        Some(format!("{path} ({contents}) is durable, {delay_s:.1} s after it was saved."))
    }
}
