//! Keeps the background fill out of the job's way. The job may be reading through other nodes, or
//! past Stoker altogether, so the fill also watches its own latency, and shrinks as queues grow.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::staged_file::PIECE_BYTES;

pub const THREADS: u64 = 4;
const LEAST_WINDOW_BYTES: u64 = 256 << 10;
/// The most that one piece of the fill should take, while the job is waiting for data or is not.
const TARGET_UNDER_DEMAND: Duration = Duration::from_millis(8);
const TARGET_WHEN_IDLE: Duration = Duration::from_millis(50);
/// Less demand than this waits for round trips and leaves the link idle, so the fill goes on.
const HOLDING_BYTES: u64 = 64 << 10;
const RECENT: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// Second copies pay only in a long job, so they may take just this share of a node's cores.
const SHARE_FOR_COPIES: f64 = 0.02;

/// What the job is waiting for on this node.
pub struct Demand {
    start: Instant,
    in_flight_bytes: AtomicU64,
    recent_until_ms: AtomicU64,
    /// A reader has mapped the shared pack.
    pub has_faults: AtomicBool,
    /// `stoker run` is waiting for the fill, and no job is running.
    pub is_hurried: AtomicBool,
}

/// The bytes that one of the fill's queues has in flight.
pub struct Pacer<'a> {
    demand: &'a Demand,
    window_bytes: AtomicU64,
    cores: usize,
}

impl Demand {
    pub fn new() -> Self {
        let (in_flight_bytes, recent_until_ms, has_faults, is_hurried) = Default::default();
        Self { start: Instant::now(), in_flight_bytes, recent_until_ms, has_faults, is_hurried }
    }

    /// Holds the fill back while `fetch` runs.
    pub fn urgently<T>(&self, fetch: impl FnOnce() -> T) -> T {
        self.fetching(HOLDING_BYTES, fetch)
    }

    /// As `urgently`, but a few small reads only make the fill more careful.
    pub fn fetching<T>(&self, bytes: u64, fetch: impl FnOnce() -> T) -> T {
        self.in_flight_bytes.fetch_add(bytes, Relaxed);
        let result = fetch();
        self.recent_until_ms.store((self.start.elapsed() + RECENT).as_millis() as u64, Relaxed);
        self.in_flight_bytes.fetch_sub(bytes, Relaxed);
        result
    }

    fn is_recent(&self) -> bool {
        self.start.elapsed().as_millis() < self.recent_until_ms.load(Relaxed).into()
    }
}

impl<'a> Pacer<'a> {
    pub fn new(demand: &'a Demand) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { demand, window_bytes: LEAST_WINDOW_BYTES.into(), cores }
    }

    /// The size of the next piece for the fill's Nth `thread`, or `None` after a pause.
    pub fn turn(&self, thread: u64) -> Option<u64> {
        let window = self.window_bytes.load(Relaxed);
        let pause_ms = match self.demand.is_hurried.load(Relaxed) {
            true => return Some(PIECE_BYTES),
            false if thread * PIECE_BYTES >= window => 20,
            false if self.demand.in_flight_bytes.load(Relaxed) >= HOLDING_BYTES => 1,
            false => return Some(window.min(PIECE_BYTES)),
        };
        std::thread::sleep(Duration::from_millis(pause_ms));
        None
    }

    /// Fetches a piece of a second copy, and then pauses in proportion to the CPU time that took.
    pub fn sparing_cores<T>(&self, fetch: impl FnOnce() -> T) -> T {
        let before = thread_cpu_time();
        let result = fetch();
        let end = Instant::now() + pause_to_spare(self.cores, thread_cpu_time() - before);
        while !self.demand.is_hurried.load(Relaxed) && Instant::now() < end {
            std::thread::sleep(LONGEST_PAUSE.min(end.saturating_duration_since(Instant::now())));
        }
        result
    }

    pub fn after_piece(&self, took: Duration) {
        let (demand, window) = (self.demand, self.window_bytes.load(Relaxed));
        let target = if demand.is_recent() { TARGET_UNDER_DEMAND } else { TARGET_WHEN_IDLE };
        let (window, pause) = match demand.has_faults.load(Relaxed) {
            true => (LEAST_WINDOW_BYTES, pause_beside_faults(took)),
            false => adapt(window, took, target),
        };
        self.window_bytes.store(window, Relaxed);
        if !demand.is_hurried.load(Relaxed) {
            std::thread::sleep(pause);
        }
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn pause_to_spare(cores: usize, cpu_time: Duration) -> Duration {
    let share_for_thread = SHARE_FOR_COPIES * cores as f64 / THREADS as f64;
    cpu_time.div_f64(share_for_thread).saturating_sub(cpu_time)
}

/// Page faults on the shared pack come one at a time, so any queue at all slows them. A quick
/// piece proves no idle link: the file system's client may have read ahead, at the job's cost.
fn pause_beside_faults(took: Duration) -> Duration {
    (60 * took).clamp(2 * LONGEST_PAUSE, 10 * LONGEST_PAUSE)
}

/// The next window, and a pause where the smallest window is still too much.
fn adapt(window: u64, took: Duration, target: Duration) -> (u64, Duration) {
    match took.checked_sub(target) {
        Some(excess) if window == LEAST_WINDOW_BYTES => (window, excess.min(LONGEST_PAUSE)),
        Some(_) => (window / 2, Duration::ZERO),
        None if took < target / 2 => ((2 * window).min(THREADS * PIECE_BYTES), Duration::ZERO),
        None => (window, Duration::ZERO),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled_window(bytes_per_ms: u64, target: Duration) -> u64 {
        let took = |window| Duration::from_micros(1000 * window / bytes_per_ms);
        (0..20).fold(PIECE_BYTES, |window, _| adapt(window, took(window), target).0)
    }

    #[test]
    fn the_window_follows_what_the_link_has_to_spare() {
        assert_eq!(settled_window(5_000_000, TARGET_WHEN_IDLE), THREADS * PIECE_BYTES);
        assert_eq!(settled_window(30_000, TARGET_WHEN_IDLE), 1 << 20);
        assert_eq!(settled_window(30_000, TARGET_UNDER_DEMAND), LEAST_WINDOW_BYTES);
    }

    #[test]
    fn second_copies_are_made_slowly_only_where_cores_are_few() {
        let pause_ms = |cores| pause_to_spare(cores, Duration::from_millis(10)).as_secs_f64() * 1e3;
        assert_eq!([2, 100, 256].map(|cores| pause_ms(cores).round()), [990.0, 10.0, 0.0]);
    }

    #[test]
    fn the_fill_waits_while_the_job_does_unless_for_a_small_read() {
        let demand = Demand::new();
        let pacer = Pacer::new(&demand);
        assert_eq!(demand.urgently(|| pacer.turn(0)), None);
        assert_eq!(demand.fetching(12_000, || pacer.turn(0)), Some(LEAST_WINDOW_BYTES));
        assert_eq!([pacer.turn(0), pacer.turn(1)], [Some(LEAST_WINDOW_BYTES), None]);
    }
}
