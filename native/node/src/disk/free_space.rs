//! How much a node may stage.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use stoker_packer::error::show;
use stoker_protocol::tuning::HEADROOM_PART;

const RAM_FILE_SYSTEMS: [u64; 2] = [0x0102_1994, 0x8584_58f6];

#[derive(Clone, Default)]
pub struct Room {
    pub bytes: u64,
    /// Where the figure comes from.
    pub rule: String,
    /// Staging stops where it would leave the file system less than this.
    pub headroom_bytes: u64,
}

/// What bounds the room, in bytes.
pub struct Limits {
    pub capacity: Option<u64>,
    /// The job's, if the folder is in RAM, which statfs does not show.
    pub memory: Option<u64>,
    /// The free space, and what is staged or kept already.
    pub available: u64,
    /// By the user's other runs.
    pub reserved: u64,
}

pub fn free_bytes(folder: &Path) -> u64 {
    rustix::fs::statfs(folder).map_or(0, |space| match space.f_blocks {
        // A file system without a size, such as an unlimited tmpfs, reports no blocks at all.
        0 => 1 << 60,
        _ => space.f_bavail * space.f_frsize as u64,
    })
}

pub fn is_in_ram(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|it| RAM_FILE_SYSTEMS.contains(&(it.f_type as u64)))
}

pub fn allocated_bytes(status: &Metadata) -> u64 {
    status.len().min(status.blocks() * 512)
}

impl Room {
    pub fn new(local: &Path, limits: &Limits) -> Self {
        let &Limits { capacity, memory, available, reserved } = limits;
        let headroom_bytes = if capacity.is_some() { 0 } else { available / HEADROOM_PART };
        let on_disk = (available - headroom_bytes).saturating_sub(reserved);
        let (bytes, rule) = match (capacity, memory.map(|memory| memory / 2)) {
            (Some(capacity), _) if capacity <= on_disk => (capacity, "the capacity given for"),
            (None, Some(half)) if half < on_disk => (half, "half of the job's memory, which holds"),
            _ if reserved > 0 => (on_disk, "what your other runs leave in"),
            (Some(_), _) => (on_disk, "all the free space in"),
            (None, _) => (on_disk, "80% of the free space in"),
        };
        Self { bytes, rule: format!("{rule} {}", show(local)), headroom_bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room(capacity: Option<u64>, memory: Option<u64>, reserved: u64) -> u64 {
        Room::new(Path::new("/"), &Limits { capacity, memory, available: 100, reserved }).bytes
    }

    #[test]
    fn headroom_is_left_unless_a_capacity_is_given() {
        assert_eq!(room(None, None, 0), 80);
        assert_eq!(room(None, Some(60), 0), 30);
        assert_eq!(room(None, Some(900), 0), 80);
        assert_eq!(room(Some(95), Some(60), 0), 95);
        assert_eq!(room(Some(500), None, 0), 100);
    }

    #[test]
    fn runs_share_one_budget() {
        assert_eq!(
            [room(None, None, 50), room(Some(95), None, 50), room(None, None, 90)],
            [30, 50, 0]
        );
    }
}
