//! Keeps the files that were used last open, since a pack may have more partitions than a process
//! may have descriptors.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard};

use lru::LruCache;
use rustix::process::{Resource, getrlimit};

/// Well below the usual limit on a process's mappings.
const MOST_FILES: u64 = 16_384;

pub struct OpenFiles<T>(Mutex<LruCache<String, Arc<T>>>);

impl<T> OpenFiles<T> {
    /// Takes up to a quarter of the process's descriptors.
    pub fn new() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let count = NonZeroUsize::new(MOST_FILES.min(limit / 4) as usize);
        Self(Mutex::new(LruCache::new(count.unwrap_or(NonZeroUsize::MIN))))
    }

    /// No lock is held during `open`, so two threads may both call it.
    pub fn get<E>(&self, name: &str, open: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        if let Some(known) = self.lock().get(name) {
            return Ok(known.clone());
        }
        let opened = Arc::new(open()?);
        let replaced = self.lock().push(name.into(), opened.clone());
        drop(replaced);
        Ok(opened)
    }

    pub fn close(&self, name: &str) {
        self.lock().pop(name);
    }

    pub fn close_all(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, LruCache<String, Arc<T>>> {
        self.0.lock().expect("a panic aborts")
    }
}
