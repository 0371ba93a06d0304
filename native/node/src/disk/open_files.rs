//! Keeps the files that were used last open, since a pack may have more partitions than a process
//! may have descriptors.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard};

use lru::LruCache;
use rustix::process::{Resource, getrlimit};
use stoker_protocol::tuning::MOST_DESCRIPTORS;

pub struct OpenFiles<T>(Mutex<LruCache<String, Arc<T>>>);

/// A third is for the connections that the agent accepts, a sixth for its own idle ones, and an eighth
/// for each of its three `OpenFiles`. The rest is for what is open only while it is used.
pub fn descriptor_budget() -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(MOST_DESCRIPTORS) as usize
}

impl<T> OpenFiles<T> {
    pub fn new() -> Self {
        let count = NonZeroUsize::new(descriptor_budget() / 8);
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
