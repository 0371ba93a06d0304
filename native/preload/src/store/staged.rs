//! Copies bytes out of a staged partition as fast as the memory or the disk allows.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use stoker_protocol::counters::Counter;
use stoker_protocol::tuning::{
    LEAST_COLD_READ_BYTES, READS_BY_CALL_AFTER_A_COLD_ONE, WARM_READ_BYTES_PER_NS,
    WARM_READ_START_NS,
};

use crate::store::agent::ReadCounters;

#[cfg(target_arch = "x86_64")]
const LINE_BYTES: usize = 64;

static READS_LEFT_TO_KERNEL: AtomicU32 = AtomicU32::new(0);

/// A mapping fetches missing pages a fault at a time, which is half as fast as one read call.
/// So for as long as large reads wait for the disk, they go through `read_by_call`.
#[inline]
pub fn copy(
    mapped: &[u8],
    out: &mut [u8],
    counters: ReadCounters,
    read_by_call: impl FnOnce(&mut [u8]) -> bool,
) {
    if out.len() < LEAST_COLD_READ_BYTES {
        return out.copy_from_slice(mapped);
    }
    let (start, left) = (Instant::now(), READS_LEFT_TO_KERNEL.load(Relaxed));
    if left == 0 || !read_by_call(out) {
        copy_large(mapped, out);
    } else {
        counters.add(Counter::ColdReads, 1);
    }
    let slowest_ns = WARM_READ_START_NS + out.len() / WARM_READ_BYTES_PER_NS;
    if start.elapsed().as_nanos() > slowest_ns as u128 && has_read_the_disk() {
        READS_LEFT_TO_KERNEL.store(READS_BY_CALL_AFTER_A_COLD_ONE, Relaxed);
    } else if left > 0 {
        READS_LEFT_TO_KERNEL.store(left - 1, Relaxed);
    }
}

/// Since this thread last asked. A copy into fresh memory is slow too, and gains nothing by a call.
#[cold]
fn has_read_the_disk() -> bool {
    thread_local!(static LAST: Cell<i64> = const { Cell::new(0) });
    // SAFETY: the structure holds only integers, and getrusage fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage
    };
    LAST.replace(usage.ru_inblock + usage.ru_majflt) != usage.ru_inblock + usage.ru_majflt
}

/// Starts fetching a file's first bytes from memory, while its name is still being compared.
#[inline]
pub fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in bytes.iter().step_by(LINE_BYTES).take(17) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch has no effect but on timing, and every x86-64 has it.
        unsafe { _mm_prefetch(std::ptr::from_ref(line).cast(), _MM_HINT_T0) };
    }
    let _ = bytes;
}

fn copy_large(from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has the feature.
        return unsafe { copy_in_streams(from, to) };
    }
    to.copy_from_slice(from);
}

/// The hardware prefetches each stream separately, so four outrun memcpy's one by a quarter.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn copy_in_streams(from: &[u8], to: &mut [u8]) {
    const STREAMS: usize = 4;
    let head = to.as_ptr().align_offset(LINE_BYTES);
    let lines = (to.len() - head) / LINE_BYTES / STREAMS;
    let tail = head + STREAMS * lines * LINE_BYTES;
    to[..head].copy_from_slice(&from[..head]);
    let (from_lines, _) = from[head..tail].as_chunks::<LINE_BYTES>();
    let (to_lines, _) = to[head..tail].as_chunks_mut::<LINE_BYTES>();
    for line in 0..lines {
        for stream in 0..STREAMS {
            to_lines[stream * lines + line] = from_lines[stream * lines + line];
        }
    }
    to[tail..].copy_from_slice(&from[tail..]);
}

#[cfg(test)]
mod tests {
    #[test]
    fn large_copies_are_exact_at_any_alignment() {
        let source: Vec<u8> = (0..70_000u32).map(|n| (n % 251) as u8).collect();
        for skip in 0..300 {
            let mut out = vec![0; source.len()];
            let (from, to) =
                (&source[skip / 2..][..60_000 + skip], &mut out[skip..][..60_000 + skip]);
            super::copy_large(from, to);
            assert_eq!(from, to);
        }
    }
}
