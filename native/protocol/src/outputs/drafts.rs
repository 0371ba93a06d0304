//! Drafts, which are hidden files that lie beside their target until they are renamed over it.

use rustix::buffer::spare_capacity;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, XattrFlags};
use rustix::io::{Errno, Result};

use super::OperationId;

pub const PREFIX: &str = ".stoker-draft-";
/// A bit in the id of a draft that is to replace a large file. Whichever process writes to it moves it
/// to local storage at once.
pub const REPLACES_LARGE: OperationId = 1;
/// It can be set only before the file is first opened for writing.
const LUSTRE_LAYOUT: &[u8] = b"lustre.lov";
/// These belong to the file system, and not to a file's owner.
const SYSTEM_ATTRIBUTES: [&[u8]; 2] = [b"lustre.", b"trusted."];
const MOST_ATTRIBUTE_BYTES: usize = 64 << 10;

pub fn name(run: u64, id: OperationId) -> Vec<u8> {
    format!("{PREFIX}{:08x}-{id:016x}", run as u32).into()
}

/// `None` unless `text` names one of this run's drafts.
pub fn id_in(run: u64, text: &[u8]) -> Option<OperationId> {
    let digits = text.strip_prefix(PREFIX.as_bytes())?.last_chunk::<16>()?;
    let id = OperationId::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    (name(run, id) == text).then_some(id)
}

/// The name of a file on local storage. It ends in the real one, for whoever has to rescue it.
pub fn local_name(id: OperationId, real_name: &[u8]) -> Vec<u8> {
    [format!("{id:016x}-").as_bytes(), &real_name[..real_name.len().min(200)]].concat()
}

/// Makes an empty file with the layout and the attributes of `old`, and opens it with `flags`.
pub fn create_like(
    folder: BorrowedFd,
    name: &[u8],
    old: BorrowedFd,
    flags: OFlags,
) -> Result<OwnedFd> {
    let (private, mut flags) = (Mode::RUSR | Mode::WUSR, flags - OFlags::CREATE - OFlags::TRUNC);
    if let Some(layout) = attribute(old, LUSTRE_LAYOUT) {
        fs::mknodat(folder, name, FileType::RegularFile, private, 0)?;
        let path = [format!("/proc/self/fd/{}/", folder.as_raw_fd()).as_bytes(), name].concat();
        fs::setxattr(path, LUSTRE_LAYOUT, &layout, XattrFlags::empty())
            .inspect_err(|_| remove(folder, name))?;
    } else {
        flags |= OFlags::CREATE | OFlags::EXCL;
    }
    let draft = fs::openat(folder, name, flags, private)?;
    copy_attributes(old, draft.as_fd()).inspect_err(|_| remove(folder, name)).map(|()| draft)
}

pub fn remove(folder: BorrowedFd, name: &[u8]) {
    let _ = fs::unlinkat(folder, name, AtFlags::empty());
}

/// The group, the ACL, the extended attributes and the mode.
pub fn copy_attributes(from: BorrowedFd, to: BorrowedFd) -> Result<()> {
    let (wanted, found) = (fs::fstat(from)?, fs::fstat(to)?);
    if wanted.st_uid != found.st_uid {
        return Err(Errno::PERM);
    }
    if wanted.st_gid != found.st_gid {
        fs::fchown(to, None, Some(Gid::from_raw(wanted.st_gid)))?;
    }
    let names = attribute_names(from);
    for extra in attribute_names(to).iter().filter(|name| !names.contains(name)) {
        fs::fremovexattr(to, &extra[..])?;
    }
    for name in &names {
        let value = attribute(from, name).ok_or(Errno::ACCESS)?;
        if attribute(to, name).as_ref() != Some(&value) {
            fs::fsetxattr(to, &name[..], &value, XattrFlags::empty())?;
        }
    }
    if wanted.st_mode == found.st_mode && names.is_empty() {
        return Ok(());
    }
    fs::fchmod(to, Mode::from_raw_mode(wanted.st_mode))
}

fn attribute(file: BorrowedFd, name: &[u8]) -> Option<Vec<u8>> {
    let mut value = Vec::with_capacity(MOST_ATTRIBUTE_BYTES);
    fs::fgetxattr(file, name, spare_capacity(&mut value)).ok().map(|_| value)
}

fn attribute_names(file: BorrowedFd) -> Vec<Vec<u8>> {
    let mut list = Vec::with_capacity(MOST_ATTRIBUTE_BYTES);
    let _ = fs::flistxattr(file, spare_capacity(&mut list));
    let is_owners = |name: &&[u8]| {
        !name.is_empty() && !SYSTEM_ATTRIBUTES.iter().any(|prefix| name.starts_with(prefix))
    };
    list.split(|&byte| byte == 0).filter(is_owners).map(Vec::from).collect()
}
