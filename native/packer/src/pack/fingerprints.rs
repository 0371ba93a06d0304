//! The file beside the index that tells whether a source file was touched since it was packed.
//!
//! It is kept out of the index because no job needs it, and because a copy of a dataset has other
//! ctimes and must still give the same index.

use std::fs::File;
use std::io::Read;
use std::time::SystemTime;

use bytemuck::cast_slice;
use rustix::fs::Stat;
use stoker_format::EntryId;
use stoker_protocol::cache::status::settled_ns;
use xxhash_rust::xxh3::xxh3_64;

use super::Pack;

pub const FILE_NAME: &str = "fingerprints";
/// Ends in the version of this file's format.
const MAGIC: &[u8; 8] = b"STOKERF1";
/// Matches no file, so the contents are compared.
pub const UNKNOWN: Fingerprint = 0;

/// A hash of a file's ctime and inode number.
pub type Fingerprint = u64;

#[allow(clippy::unnecessary_cast, reason = "the field types differ between architectures")]
pub fn fingerprint(stat: &Stat, now: SystemTime) -> Fingerprint {
    let (seconds, nanoseconds) = (stat.st_ctime as u64, stat.st_ctime_nsec as u64);
    let settled = settled_ns([seconds as i64, nanoseconds as i64]);
    if now.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|it| (it.as_nanos() as i128) < settled)
    {
        return UNKNOWN;
    }
    xxh3_64(cast_slice(&[seconds, nanoseconds, stat.st_ino as u64]))
}

/// One fingerprint for each entry of a pack's index.
pub struct Fingerprints {
    values: Vec<Fingerprint>,
    pub written_at: SystemTime,
    /// Whether the files are known to have had no ACLs.
    had_no_acls: bool,
}

impl Fingerprints {
    /// `None` if the file is missing or belongs to another index. It needs no checksum, since a
    /// damaged fingerprint matches nothing.
    pub fn load(pack: &Pack) -> Option<Self> {
        let mut file = File::open(pack.folder.join(FILE_NAME)).ok()?;
        let mut header = [0; 24];
        file.read_exact(&mut header).ok()?;
        if header[..] != [MAGIC, &pack.index.header.pack_id[..]].concat() {
            return None;
        }
        let mut values = vec![UNKNOWN; pack.index.entries.len()];
        file.read_exact(bytemuck::cast_slice_mut(&mut values)).ok()?;
        let mut flag = [0];
        let had_no_acls = file.read_exact(&mut flag).is_ok() && flag == [1];
        Some(Self { values, written_at: file.metadata().ok()?.modified().ok()?, had_no_acls })
    }

    pub fn of_files_without_acl(&self) -> Vec<Fingerprint> {
        if self.had_no_acls { self.values.clone() } else { Vec::new() }
    }

    pub fn matches(&self, id: EntryId, current: Fingerprint) -> bool {
        current != UNKNOWN && self.values[id as usize] == current
    }
}

pub fn encode(pack_id: &[u8; 16], values: &[Fingerprint], had_no_acls: bool) -> Vec<u8> {
    [MAGIC, &pack_id[..], cast_slice(values), &[had_no_acls.into()]].concat()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_file_changed_within_the_last_tick_has_no_fingerprint() {
        let mut stat = rustix::fs::stat("/").unwrap();
        let at = |ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms);
        (stat.st_ctime, stat.st_ctime_nsec) = (100, 0);
        assert_eq!(fingerprint(&stat, at(100_900)), UNKNOWN);
        assert_ne!(fingerprint(&stat, at(103_000)), UNKNOWN);
        stat.st_ctime_nsec = 1;
        assert_eq!(fingerprint(&stat, at(100_005)), UNKNOWN);
        assert_ne!(fingerprint(&stat, at(100_900)), UNKNOWN);
    }
}
