//! Keeps the background fill out of the job's way. The job may be reading through other nodes, or
//! past Stoker altogether, so the fill also watches its own latency, and shrinks as queues grow.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use stoker_protocol::tuning::{
    CORES_FOR_SECOND_COPIES, DEMAND_THAT_HOLDS_FILL_BYTES, DEMAND_TIMEOUT,
    FILL_LATENCY_UNDER_DEMAND, FILL_LATENCY_WHEN_IDLE, FILL_PAUSE_BESIDE_FAULTS,
    LEAST_FILL_WINDOW_BYTES, PAGE_FAULT_TIMEOUT, SHORT_TICK, TICK, TRANSFER_THREADS,
};

use crate::disk::staged_file::PIECE_BYTES;

/// What the job is waiting for on this node.
pub struct Demand {
    start: Instant,
    in_flight_bytes: AtomicU64,
    recent_until_ms: AtomicU64,
    faults_until_ms: AtomicU64,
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
        let (in_flight_bytes, recent_until_ms, faults_until_ms, is_hurried) = Default::default();
        Self {
            start: Instant::now(),
            in_flight_bytes,
            recent_until_ms,
            faults_until_ms,
            is_hurried,
        }
    }

    /// Holds the fill back while `fetch` runs.
    pub fn urgently<T>(&self, fetch: impl FnOnce() -> T) -> T {
        self.fetching(DEMAND_THAT_HOLDS_FILL_BYTES, fetch)
    }

    /// As `urgently`, but a few small reads only make the fill more careful.
    pub fn fetching<T>(&self, bytes: u64, fetch: impl FnOnce() -> T) -> T {
        self.in_flight_bytes.fetch_add(bytes, Relaxed);
        let result = fetch();
        self.recent_until_ms.store(self.after_ms(DEMAND_TIMEOUT), Relaxed);
        self.in_flight_bytes.fetch_sub(bytes, Relaxed);
        result
    }

    /// A reader has mapped a shared file, whose page faults no agent sees.
    pub fn expect_faults(&self) {
        self.faults_until_ms.store(self.after_ms(PAGE_FAULT_TIMEOUT), Relaxed);
    }

    fn lasts(&self, until_ms: &AtomicU64) -> bool {
        self.after_ms(Duration::ZERO) < until_ms.load(Relaxed)
    }

    fn after_ms(&self, delay: Duration) -> u64 {
        (self.start.elapsed() + delay).as_millis() as u64
    }
}

impl<'a> Pacer<'a> {
    pub fn new(demand: &'a Demand) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { demand, window_bytes: LEAST_FILL_WINDOW_BYTES.into(), cores }
    }

    /// The size of the next piece for the fill's Nth `thread`, or `None` after a pause.
    pub fn turn(&self, thread: u64) -> Option<u64> {
        let window = self.window_bytes.load(Relaxed);
        let pause = match self.demand.is_hurried.load(Relaxed) {
            true => return Some(PIECE_BYTES),
            false if thread * PIECE_BYTES >= window => SHORT_TICK,
            false if self.demand.in_flight_bytes.load(Relaxed) >= DEMAND_THAT_HOLDS_FILL_BYTES => {
                SHORT_TICK / 20
            }
            false => return Some(window.min(PIECE_BYTES)),
        };
        std::thread::sleep(pause);
        None
    }

    /// Fetches a piece of a second copy, and then pauses in proportion to the CPU time that took.
    pub fn sparing_cores<T>(&self, fetch: impl FnOnce() -> T) -> T {
        let before = thread_cpu_time();
        let result = fetch();
        let end = Instant::now() + pause_to_spare(self.cores, thread_cpu_time() - before);
        while !self.demand.is_hurried.load(Relaxed) && Instant::now() < end {
            std::thread::sleep(TICK.min(end.saturating_duration_since(Instant::now())));
        }
        result
    }

    pub fn after_piece(&self, took: Duration) {
        let (demand, window) = (self.demand, self.window_bytes.load(Relaxed));
        let target = if demand.lasts(&demand.recent_until_ms) {
            FILL_LATENCY_UNDER_DEMAND
        } else {
            FILL_LATENCY_WHEN_IDLE
        };
        let (window, pause) = match demand.lasts(&demand.faults_until_ms) {
            true => (LEAST_FILL_WINDOW_BYTES, pause_beside_faults(took)),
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
    let share_for_thread = CORES_FOR_SECOND_COPIES * cores as f64 / TRANSFER_THREADS as f64;
    cpu_time.div_f64(share_for_thread).saturating_sub(cpu_time)
}

/// Page faults on the shared pack come one at a time, so any queue at all slows them. A quick
/// piece proves no idle link: the file system's client may have read ahead, at the job's cost.
fn pause_beside_faults(took: Duration) -> Duration {
    (FILL_PAUSE_BESIDE_FAULTS * took).clamp(2 * TICK, 10 * TICK)
}

/// The next window, and a pause where the smallest window is still too much.
fn adapt(window: u64, took: Duration, target: Duration) -> (u64, Duration) {
    match took.checked_sub(target) {
        Some(excess) if window == LEAST_FILL_WINDOW_BYTES => (window, excess.min(TICK)),
        Some(_) => (window / 2, Duration::ZERO),
        None if took < target / 2 => {
            ((2 * window).min(TRANSFER_THREADS as u64 * PIECE_BYTES), Duration::ZERO)
        }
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
        assert_eq!(
            settled_window(5_000_000, FILL_LATENCY_WHEN_IDLE),
            TRANSFER_THREADS as u64 * PIECE_BYTES
        );
        assert_eq!(settled_window(30_000, FILL_LATENCY_WHEN_IDLE), 1 << 20);
        assert_eq!(settled_window(30_000, FILL_LATENCY_UNDER_DEMAND), LEAST_FILL_WINDOW_BYTES);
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
        assert_eq!(demand.fetching(12_000, || pacer.turn(0)), Some(LEAST_FILL_WINDOW_BYTES));
        assert_eq!([pacer.turn(0), pacer.turn(1)], [Some(LEAST_FILL_WINDOW_BYTES), None]);
    }
}
