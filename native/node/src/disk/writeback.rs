//! Bounds the dirty pages of staging, which count against the job's memory and cannot be dropped.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard};

use stoker_protocol::tuning::DIRTY_MEMORY_PART;

pub struct Writeback {
    window_bytes: u64,
    state: Mutex<DirtyPages>,
    changed: Condvar,
}

#[derive(Default)]
struct DirtyPages {
    names: HashSet<String>,
    waiting_bytes: u64,
    syncing_bytes: u64,
}

impl Writeback {
    pub fn new(memory_bytes: u64) -> Self {
        Self {
            window_bytes: memory_bytes / DIRTY_MEMORY_PART,
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    pub fn note(&self, name: &str, bytes: u64) {
        let mut state = self.lock();
        state.waiting_bytes += bytes;
        state.names.insert(name.into());
        if self.is_due(&state) {
            self.changed.notify_all();
        }
    }

    /// For the fill. The job's own requests never wait for the disk.
    pub fn wait_for_room(&self) {
        let is_full = |it: &mut DirtyPages| it.waiting_bytes + it.syncing_bytes > self.window_bytes;
        drop(self.changed.wait_while(self.lock(), is_full));
    }

    /// Writes back one half of the window while the other fills.
    pub fn run(&self, folder: &Path) -> ! {
        loop {
            let waited = self.changed.wait_while(self.lock(), |state| !self.is_due(state));
            let mut state = waited.expect("a panic aborts");
            state.syncing_bytes = std::mem::take(&mut state.waiting_bytes);
            let names = std::mem::take(&mut state.names);
            drop(state);
            for name in names {
                let _ = File::open(folder.join(name)).and_then(|file| file.sync_data());
            }
            self.lock().syncing_bytes = 0;
            self.changed.notify_all();
        }
    }

    fn is_due(&self, state: &DirtyPages) -> bool {
        state.waiting_bytes > self.window_bytes / 2
    }

    fn lock(&self) -> MutexGuard<'_, DirtyPages> {
        self.state.lock().expect("a panic aborts")
    }
}
