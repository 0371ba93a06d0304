//! How much a node may stage.

use std::path::Path;

use crate::error::{Context, Result, show};

const TMPFS: u64 = 0x0102_1994;

pub struct Room {
    pub bytes: u64,
    /// Where the figure comes from.
    pub rule: String,
}

/// `kept_bytes` are taken by partitions that may be reused or removed.
pub fn measure(
    local: &Path,
    capacity: Option<u64>,
    job_memory: Option<u64>,
    kept_bytes: u64,
) -> Result<Room> {
    let space = rustix::fs::statfs(local).cannot("use", local)?;
    // A file system without a size, such as an unlimited tmpfs, reports no blocks at all.
    let free = if space.f_blocks == 0 { 1 << 60 } else { space.f_bavail * space.f_frsize as u64 };
    let system = rustix::system::sysinfo();
    let memory = job_memory.unwrap_or(system.totalram * u64::from(system.mem_unit));
    let in_memory = (space.f_type as u64 == TMPFS).then_some(memory);
    let (bytes, rule) = decide(free + kept_bytes, capacity, in_memory);
    Ok(Room { bytes, rule: format!("{rule} {}", show(local)) })
}

/// tmpfs counts against the job's memory, which statfs does not show.
fn decide(free: u64, capacity: Option<u64>, memory: Option<u64>) -> (u64, &'static str) {
    let most_of_disk = free / 5 * 4;
    match (capacity, memory.map(|memory| memory / 2)) {
        (Some(capacity), _) if capacity <= free => (capacity, "the capacity given for"),
        (Some(_), _) => (free, "all the free space in"),
        (None, Some(half)) if half < most_of_disk => {
            (half, "half of the job's memory, which holds")
        }
        (None, _) => (most_of_disk, "80% of the free space in"),
    }
}

#[cfg(test)]
mod tests {
    use super::decide;

    #[test]
    fn headroom_is_left_unless_a_capacity_is_given() {
        assert_eq!(decide(100, None, None).0, 80);
        assert_eq!(decide(100, None, Some(60)).0, 30);
        assert_eq!(decide(100, None, Some(900)).0, 80);
        assert_eq!(decide(100, Some(95), Some(60)).0, 95);
        assert_eq!(decide(100, Some(500), None).0, 100);
    }
}
