//! Lets one thread at a time work on each key, so that ranks which want one thing cause one fetch.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{Condvar, Mutex};

#[derive(Default)]
pub struct Turns<K> {
    /// With the number of threads that wait.
    taken: Mutex<(HashSet<K>, usize)>,
    freed: Condvar,
}

impl<K: Clone + Eq + Hash> Turns<K> {
    pub fn take<T>(&self, key: K, work: impl FnOnce() -> T) -> T {
        let mut taken = self.taken.lock().expect("a panic aborts");
        taken.1 += 1;
        while !taken.0.insert(key.clone()) {
            taken = self.freed.wait(taken).expect("a panic aborts");
        }
        taken.1 -= 1;
        drop(taken);
        let result = work();
        let mut taken = self.taken.lock().expect("a panic aborts");
        taken.0.remove(&key);
        if taken.1 > 0 {
            self.freed.notify_all();
        }
        result
    }
}
