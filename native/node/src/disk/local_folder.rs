//! Finds out what a node-local folder is on this node, and finds one for `auto`.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::fs::{Access, AtFlags, StatxFlags, access, major, minor, stat, statx};
use serde::Serialize;
use stoker_packer::error::{Context, Result, as_path, fail, show};
use stoker_protocol::control::OsBytes;

use super::expand::expand;
use super::free_space::{free_bytes, is_in_ram};

pub const AUTO: &str = "auto";

/// Where sites put a node's disk. Folders that belong to the job come first.
const SITE_FOLDERS: [&str; 18] = [
    "$SLURM_TMPDIR",
    "$LOCAL_SCRATCH",
    "$L_SCRATCH_JOB",
    "$LSCRATCH",
    "$SNIC_TMP",
    "$PBS_JOBFS",
    "$LOCALSCRATCH",
    "$LOCAL",
    "/lscratch/$SLURM_JOB_ID",
    "/scratch/$USER/job_$SLURM_JOB_ID",
    "/mnt/bb/$USER",
    "$TMPDIR",
    "/local/scratch",
    "/local_scratch",
    "/scratch/local",
    "/local",
    "/raid",
    "/tmp",
];
/// For an agent's own small files, if the local folder cannot take them.
pub(super) const FALLBACKS: [&str; 3] = ["$TMPDIR", "/tmp", "/dev/shm"];

const NETWORK_TYPES: [&str; 18] = [
    "9p", "afs", "beegfs", "ceph", "cifs", "dvs", "fuse", "gfs2", "gpfs", "lustre", "nfs", "nfs4",
    "ocfs2", "panfs", "pvfs2", "smb3", "smbfs", "wekafs",
];
/// Any other FUSE file system is taken for a client of MooseFS, DAOS, Ceph or the like.
const LOCAL_FUSE_TYPES: [&str; 5] = ["fuse-overlayfs", "fuse2fs", "ext4", "mergerfs", "zfs"];

#[derive(Serialize)]
pub struct LocalFolder {
    path: OsBytes,
    /// The type of its file system, if that is a network's.
    network: Option<String>,
    is_in_memory: bool,
}

/// `None` if `given` is `auto`, and this node has no disk.
pub(super) fn resolve(given: &OsStr) -> Result<Option<PathBuf>> {
    if given == AUTO { Ok(disks().next()) } else { expanded(given).map(Some) }
}

pub(super) fn require(given: &OsStr) -> Result<PathBuf> {
    let Some(folder) = resolve(given)? else {
        fail!("this node has no local disk. To use its memory, give /dev/shm as the local folder.");
    };
    Ok(folder)
}

/// For those who write less than a dataset, `auto` may go on to memory, and past a disk that has
/// less than `room_bytes` free.
pub fn describe(given: &OsStr, or_memory: bool, room_bytes: u64) -> Result<LocalFolder> {
    let anywhere = || disks().chain(fallbacks());
    let roomy = || anywhere().find(|folder| free_bytes(folder) >= room_bytes);
    let found = (or_memory && given == AUTO)
        .then(|| roomy().or_else(|| anywhere().max_by_key(|folder| free_bytes(folder))));
    let folder = found.flatten().map_or_else(|| require(given), Ok)?;
    let (network, is_in_memory) = (network_type(&folder), is_in_ram(&folder));
    Ok(LocalFolder { path: folder.as_os_str().as_bytes().into(), network, is_in_memory })
}

fn disks() -> impl Iterator<Item = PathBuf> {
    usable(&SITE_FOLDERS).filter(|folder| !is_in_ram(folder))
}

pub(super) fn fallbacks() -> impl Iterator<Item = PathBuf> {
    usable(&FALLBACKS)
}

/// Those of `folders` that are this node's own, and that this user can write in.
fn usable(folders: &'static [&str]) -> impl Iterator<Item = PathBuf> {
    let found = folders.iter().filter_map(|folder| expanded(folder.as_ref()).ok());
    found.filter(|folder| {
        folder.is_dir()
            && access(folder, Access::WRITE_OK).is_ok()
            && network_type(folder).is_none()
    })
}

/// The type of the file system that holds `folder`, or would, if it is a network's.
pub fn network_type(folder: &Path) -> Option<String> {
    let device = folder.ancestors().find_map(|path| stat(path).ok())?.st_dev;
    let device = format!("{}:{}", major(device), minor(device));
    network_type_in(&mountinfo(), &device).map(String::from)
}

/// Asks no server, as `statfs` would. It does not know of what was mounted after its first call.
pub fn is_on_lustre(file: &File) -> bool {
    static MOUNTS: LazyLock<String> = LazyLock::new(mountinfo);
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let device = statx(file, "", flags, StatxFlags::empty())
        .map(|it| format!("{}:{}", it.stx_dev_major, it.stx_dev_minor));
    device.is_ok_and(|device| network_type_in(&MOUNTS, &device) == Some("lustre"))
}

fn mountinfo() -> String {
    String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").unwrap_or_default()).into()
}

fn network_type_in<'a>(mountinfo: &'a str, device: &str) -> Option<&'a str> {
    let mount = mountinfo.lines().find(|line| line.split(' ').nth(2) == Some(device))?;
    let name = mount.split_once(" - ")?.1.split(' ').next()?;
    let is_network = match name.strip_prefix("fuse.") {
        Some(subtype) => !LOCAL_FUSE_TYPES.contains(&subtype),
        None => NETWORK_TYPES.contains(&name),
    };
    is_network.then_some(name)
}

fn expanded(given: &OsStr) -> Result<PathBuf> {
    match expand(given.as_bytes(), &|name| std::env::var_os(name)) {
        Ok(path) => std::path::absolute(as_path(&path)).cannot("use", as_path(&path)),
        Err(name) => fail!(
            "${name} is not set, so {} names no folder. Set it, or give another, or `auto`.",
            show(given)
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::network_type_in;

    #[test]
    fn network_file_systems_are_told_from_local_ones() {
        let mounts = "21 1 8:1 / / rw shared:1 - xfs /dev/sda1 rw
            30 21 0:40 / /scratch\\040-\\040x rw - lustre 10.0.0.1@o2ib:/fs rw,flock
            31 21 0:41 / /mfs rw - fuse.mfs mfsmaster:9421 rw
            32 21 0:42 / /overlay rw - fuse.fuse-overlayfs overlay rw"
            .replace("    ", "");
        let found = ["8:1", "0:40", "0:41", "0:42", "0:4"].map(|it| network_type_in(&mounts, it));
        assert_eq!(found, [None, Some("lustre"), Some("fuse.mfs"), None, None]);
    }
}
