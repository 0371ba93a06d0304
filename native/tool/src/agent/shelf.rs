//! What a node can serve. Files stay open, so that serving outlasts their removal.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use stoker_format::peers::Item;

#[derive(Clone)]
pub struct Holding {
    pub file: Arc<File>,
    pub bytes: u64,
    pub is_verified: bool,
}

pub enum Progress {
    More(Holding),
    Waiting,
    /// Not held, and not coming.
    Never,
}

#[derive(Default)]
pub struct Shelf {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// `None` for what failed.
    items: HashMap<Item, Option<Holding>>,
    is_complete: bool,
}

impl Shelf {
    pub fn put(&self, item: Item, holding: Option<Holding>) {
        self.lock().items.insert(item, holding);
        self.changed.notify_all();
    }

    pub fn complete(&self) {
        self.lock().is_complete = true;
        self.changed.notify_all();
    }

    pub fn verified(&self, item: &Item) -> Option<Holding> {
        self.lock().items.get(item)?.clone().filter(|holding| holding.is_verified)
    }

    /// Waits up to `limit` for more than `bytes` of an item that may still be arriving.
    pub fn beyond(&self, item: &Item, bytes: u64, limit: Duration) -> Progress {
        let progress = |state: &State| match state.items.get(item) {
            Some(Some(holding)) if holding.bytes > bytes || holding.is_verified => {
                Progress::More(holding.clone())
            }
            Some(None) => Progress::Never,
            None if state.is_complete => Progress::Never,
            _ => Progress::Waiting,
        };
        let is_waiting = |state: &mut State| matches!(progress(state), Progress::Waiting);
        let waited = self.changed.wait_timeout_while(self.lock(), limit, is_waiting);
        progress(&waited.expect("a panic aborts").0)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic aborts")
    }
}
