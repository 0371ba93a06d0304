//! Finds out from /proc which of this node's processes have a file open. That costs the job nothing
//! until a large save begins, and covers programs that the library cannot see.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
use stoker_protocol::datasets::below;

struct Opener {
    pid: u32,
    inode: u64,
    writes: bool,
}

/// Those of the open files in `roots`, and whether any process may write to each.
pub fn inodes(roots: &[Vec<u8>]) -> Vec<(u64, bool)> {
    let mut inodes = HashMap::<u64, bool>::new();
    search(roots).into_iter().for_each(|it| *inodes.entry(it.inode).or_default() |= it.writes);
    inodes.into_iter().collect()
}

pub fn count(roots: &[Vec<u8>], inode: u64) -> usize {
    let pids = search(roots).into_iter().filter(|it| it.inode == inode).map(|it| it.pid);
    pids.collect::<HashSet<_>>().len()
}

pub fn has_writer(roots: &[Vec<u8>], inode: u64) -> bool {
    search(roots).iter().any(|it| it.inode == inode && it.writes)
}

fn search(roots: &[Vec<u8>]) -> Vec<Opener> {
    // Processes under another host name belong to another agent.
    let host = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/uts")).ok();
    let (own_pid, mut found) = (std::process::id(), Vec::new());
    let own_host = host(own_pid);
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for pid in pids.filter(|&pid| pid != own_pid && host(pid) == own_host) {
        let describe = |link: std::path::PathBuf| {
            let path = fs::read_link(&link).ok()?;
            roots.iter().find_map(|root| below(root, path.as_os_str().as_bytes()))?;
            let wanted = StatxFlags::INO | StatxFlags::TYPE;
            let file = statx(CWD, &link, AtFlags::STATX_DONT_SYNC, wanted).ok()?;
            let writes = link.symlink_metadata().ok()?.mode() & 0o200 != 0;
            let is_file = FileType::from_raw_mode(file.stx_mode.into()).is_file();
            is_file.then_some(Opener { pid, inode: file.stx_ino, writes })
        };
        let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        found.extend(links.filter_map(|entry| describe(entry.path())));
    }
    found
}
