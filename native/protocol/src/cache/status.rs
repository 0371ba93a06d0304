//! What `stat` says of a cached file, in a form that can be stored and sent.

use bytemuck::{Pod, Zeroable};
use rustix::fd::BorrowedFd;
use rustix::fs::{AtFlags, FileType, Stat, StatxFlags, fstat, statx};

/// Seconds and nanoseconds.
pub type Time = [i64; 2];

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Status {
    /// Each node numbers devices its own way, so a record has 0 for that of the cached folder.
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub blocks: u64,
    pub accessed: Time,
    pub modified: Time,
    pub changed: Time,
    pub block_bytes: u64,
    pub mode: u32,
    pub links: u32,
    pub user: u32,
    pub group: u32,
}

impl From<Stat> for Status {
    fn from(stat: Stat) -> Self {
        Self {
            device: stat.st_dev as _,
            inode: stat.st_ino as _,
            size: stat.st_size as _,
            blocks: stat.st_blocks as _,
            accessed: [stat.st_atime as _, stat.st_atime_nsec as _],
            modified: [stat.st_mtime as _, stat.st_mtime_nsec as _],
            changed: [stat.st_ctime as _, stat.st_ctime_nsec as _],
            block_bytes: stat.st_blksize as _,
            mode: stat.st_mode as _,
            links: stat.st_nlink as _,
            user: stat.st_uid as _,
            group: stat.st_gid as _,
        }
    }
}

impl Status {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// Whether `file` has this ctime still. `fstat` would ask for the atime too, which after a read
    /// costs a request to the file server.
    pub fn still_describes(&self, file: BorrowedFd) -> bool {
        let changed = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::CTIME)
            .map(|now| [now.stx_ctime.tv_sec, now.stx_ctime.tv_nsec.into()])
            .or_else(|_| fstat(file).map(|now| Self::from(now).changed));
        changed == Ok(self.changed)
    }

    /// As a record has it, on a node where the cached folder is on `folder_device`.
    pub fn portable(self, folder_device: u64) -> Self {
        Self { device: if self.device == folder_device { 0 } else { self.device }, ..self }
    }

    pub fn localised(self, folder_device: u64) -> Self {
        Self { device: if self.device == 0 { folder_device } else { self.device }, ..self }
    }
}

/// When a second change of a file is sure to give another ctime than `changed`. Lustre counts whole
/// seconds, and the kernel's own clock ticks at least every 10 ms.
pub fn settled_ns(changed: Time) -> i128 {
    nanoseconds(changed) + if changed[1] == 0 { 2_000_000_000 } else { 20_000_000 }
}

pub fn nanoseconds([seconds, fraction]: Time) -> i128 {
    i128::from(seconds) * 1_000_000_000 + i128::from(fraction)
}
