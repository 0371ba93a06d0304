//! What `stat` says of a file in a dataset, in a form that can be stored and sent.

use bytemuck::{Pod, Zeroable};
use rustix::fd::BorrowedFd;
use rustix::fs::{AtFlags, FileType, Stat, StatxFlags, fstat, statx};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::frames::ItemId;

pub const NS_PER_S: i64 = 1_000_000_000;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Status {
    /// Each node numbers devices its own way, so between nodes 0 stands for that of the dataset.
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub blocks: u64,
    pub accessed_ns: i64,
    pub modified_ns: i64,
    pub changed_ns: i64,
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
            accessed_ns: nanoseconds(stat.st_atime as _, stat.st_atime_nsec as _),
            modified_ns: nanoseconds(stat.st_mtime as _, stat.st_mtime_nsec as _),
            changed_ns: nanoseconds(stat.st_ctime as _, stat.st_ctime_nsec as _),
            block_bytes: stat.st_blksize as _,
            mode: stat.st_mode as _,
            links: stat.st_nlink as _,
            user: stat.st_uid as _,
            group: stat.st_gid as _,
        }
    }
}

impl Status {
    #[inline]
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// What differs between two versions of a file.
    pub fn identity(&self) -> [u64; 4] {
        [self.inode, self.size, self.modified_ns as u64, self.changed_ns as u64]
    }

    /// A hash of its ctime and inode number. It proves something only if the file was read a tick
    /// after this ctime was seen.
    pub fn fingerprint(&self) -> u64 {
        let (seconds, nanoseconds) = split_time(self.changed_ns);
        xxh3_64(bytemuck::cast_slice(&[seconds as u64, nanoseconds as u64, self.inode]))
    }

    /// False for a time more than 292 years from 1970.
    pub fn is_exact(&self) -> bool {
        [self.accessed_ns, self.modified_ns].iter().all(|time| ![i64::MIN, i64::MAX].contains(time))
    }

    /// Whether `file` has this version still. `fstat` would ask for the atime too, which after a read
    /// costs a request. Lustre misses another client's write unless it is asked for the size.
    pub fn still_describes(&self, file: BorrowedFd) -> bool {
        let wanted = StatxFlags::CTIME | StatxFlags::MTIME | StatxFlags::SIZE;
        let now = statx(file, "", AtFlags::EMPTY_PATH, wanted).map(|now| {
            let [modified_ns, changed_ns] =
                [now.stx_mtime, now.stx_ctime].map(|it| nanoseconds(it.tv_sec, it.tv_nsec.into()));
            Self { size: now.stx_size, modified_ns, changed_ns, ..*self }
        });
        now.or_else(|_| fstat(file).map(Self::from))
            .is_ok_and(|it| it.identity() == self.identity())
    }

    /// For how long further changes may get this same ctime, by the clock that dates them. Lustre counts
    /// whole seconds, and the kernel's own clock ticks at least every 10 ms.
    pub fn step_ns(&self) -> i64 {
        if self.changed_ns % NS_PER_S == 0 { NS_PER_S } else { 10_000_000 }
    }

    /// The same by another node's clock, with a margin.
    pub fn tick_ns(&self) -> i64 {
        2 * self.step_ns()
    }

    pub fn is_settled_at(&self, time_ns: i64) -> bool {
        self.changed_ns.saturating_add(self.tick_ns()) <= time_ns
    }

    /// For another node, from one where the dataset is on `own_device`.
    pub fn portable(self, own_device: u64) -> Self {
        Self { device: if self.device == own_device { 0 } else { self.device }, ..self }
    }

    pub fn localised(self, own_device: u64) -> Self {
        Self { device: if self.device == 0 { own_device } else { self.device }, ..self }
    }
}

/// Names a file's contents, by what a pack records of it too.
pub fn shared_version(fingerprint: u64, size: u64, modified_ns: i64) -> ItemId {
    xxh3_128(bytemuck::cast_slice(&[fingerprint, size, modified_ns as u64])).to_be_bytes()
}

fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
    let exact = i128::from(seconds) * i128::from(NS_PER_S) + i128::from(fraction);
    exact.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// As seconds and nanoseconds.
#[inline]
pub fn split_time(time_ns: i64) -> (i64, i64) {
    (time_ns.div_euclid(NS_PER_S), time_ns.rem_euclid(NS_PER_S))
}

pub fn wall_clock_ns() -> i64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
    nanoseconds(now.tv_sec, now.tv_nsec)
}
