//! Runs a few transfers at a time.

use std::sync::Mutex;

use super::pacing::THREADS;

/// Starts the tasks in order. A failure ends the rest.
pub fn in_parallel<T, E: Send>(
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    in_threads(THREADS as usize, tasks, work)
}

pub fn in_threads<T, E: Send>(
    threads: usize,
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let waiting = Mutex::new(Some(tasks));
    let queue = || waiting.lock().expect("a panic aborts");
    let next = || queue().as_mut()?.next();
    let worker = || std::iter::from_fn(next).try_for_each(&work).inspect_err(|_| *queue() = None);
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a panic aborts"))
    })
}
