//! Paths in a dataset, which the kernel could follow. A checked mount differs from its source in three
//! ways: it hides what was excluded, adds the packer's bytecode, and shows what `--writes` holds.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::fd::RawFd;
use rustix::fs::{self, Mode, OFlags};
use stoker_format::{Kind, ROOT};
use stoker_protocol::datasets::{join, split};

use super::cwd::{self, Cwd};
use super::inside::{self, DescentEnd};
use super::{LastLink, Location, Redirected, after_spelling, names};
use crate::store::datasets::names::{Known, Sighting};
use crate::store::datasets::{self, Dataset};
use crate::store::mounts::Mount;
use crate::store::node::Inode;
use crate::sys::make_folders;
use crate::sys::text::{self, PathBuffer, append, parent_of};
use crate::{Errno, Result};

/// The dataset that `path` plainly starts with, and the rest as it is spelled, without its first slash.
#[inline]
pub fn plainly_in(folder: RawFd, path: &[u8]) -> Option<(&'static Dataset, &[u8])> {
    let all = Some(datasets::all()).filter(|all| !all.is_empty())?;
    let above = match (path.first()?, folder) {
        (b'/', _) => b"",
        (_, libc::AT_FDCWD) => match cwd::current() {
            Ok(Cwd::Near(above)) => above,
            _ => return None,
        },
        _ => return None,
    };
    all.iter().filter(|dataset| dataset.is_innermost).find_map(|dataset| {
        if above == dataset.real {
            return Some((
                dataset,
                path.strip_prefix(b"./").filter(|it| !it.is_empty()).unwrap_or(path),
            ));
        }
        let typed = || after_spelling(above, &dataset.mount?.path, path);
        let rest = after_spelling(above, &dataset.real, path).or_else(typed)?;
        Some((dataset, rest.get(1..).filter(|it| !it.is_empty()).unwrap_or(rest)))
    })
}

/// The record of a path that needs no further look, as most in a warm loop do.
#[inline]
pub fn at_hand(folder: RawFd, path: &[u8]) -> Option<(&'static Dataset, Sighting)> {
    let (dataset, rest) = plainly_in(folder, path)?;
    let sighting = dataset.at_hand(rest)?;
    let is_plain = |mount: &Mount| !mount.changes_listings() && !rest.ends_with(b".pyc");
    (sighting.record.facts.entry().is_some() || dataset.mount.is_none_or(is_plain))
        .then_some((dataset, sighting))
}

/// Adds `rest`, which has no `..`, to `here`. Each file gets one spelling, as far as that needs no look
/// at links.
pub fn arrive(
    dataset: &'static Dataset,
    here: &mut PathBuffer,
    rest: &[u8],
    is_diverted: bool,
) -> Result<Location> {
    for name in names(rest).filter(|&name| !matches!(name, b"" | b".")) {
        append(here, b"/").and_then(|()| append(here, name))?;
    }
    let needs_folder = !rest.is_empty() && matches!(names(rest).last(), Some(b"" | b"."));
    let (path, mut location) = (dataset.relative(here), Location::Live { dataset, is_diverted });
    if let Some(bytecode) = packed_bytecode(dataset, path).filter(|_| !needs_folder) {
        return Ok(Location::Packed(bytecode));
    }
    if let Some(mount) = dataset.mount.filter(|mount| mount.changes_listings()) {
        match &mount.writes {
            None if is_excluded(dataset, path) => return Ok(Location::Absent),
            Some(writes) if is_written(dataset, writes, path) => {
                let mut folders =
                    std::iter::successors(Some(path), |it| (!it.is_empty()).then(|| split(it).0));
                let is_shown = |it: &&[u8]| !is_excluded(dataset, it) && is_folder(dataset, it);
                let implied_folder_bytes =
                    join(writes, folders.find(is_shown).unwrap_or_default()).len();
                location = Location::Redirected(Redirected {
                    implied_folder_bytes,
                    written_under: Some(mount),
                });
                let written = join(writes, path);
                here.clear();
                append(here, &written)?;
            }
            _ => {}
        }
    }
    append(here, if needs_folder { b"/" } else { b"" }).map(|()| location)
}

/// As `readlink` of a path without links, from the agents if they know. EINVAL if it is no link.
/// `diverted` is set on a folder that only `--writes` has.
pub fn read_link(
    dataset: &Dataset,
    here: &[u8],
    target: &mut PathBuffer,
    diverted: &mut bool,
) -> Result<()> {
    let path = dataset.relative(here);
    let read = match (dataset.look_up(path, false), dataset.link()) {
        (Known::Present(it), _) if !it.record.facts.is_link() => Err(Errno::INVAL),
        (Known::Present(it), Some(link)) => match link.names.link_target(it.record) {
            Some(known) => {
                target.clear();
                append(target, known)
            }
            None => text::read_link(here, target),
        },
        (Known::Missing, _) if dataset.trusts_absence(path, false) => Err(Errno::NOENT),
        _ => text::read_link(here, target),
    };
    match dataset.mount.and_then(|mount| mount.writes.as_ref()) {
        Some(writes) if read == Err(Errno::NOENT) => {
            let read = text::read_link(&join(writes, path), target);
            *diverted |= read != Err(Errno::NOENT);
            read
        }
        _ => read,
    }
}

/// Where the job may change a file of the source that the pack lacks: in the folder for writes, which
/// wins from then on.
pub fn override_in_writes(
    dataset: &Dataset,
    absolute: &[u8],
    keeps_contents: bool,
) -> Result<Option<Vec<u8>>> {
    let (Some(writes), path) =
        (dataset.mount.and_then(|it| it.writes.as_ref()), dataset.relative(absolute))
    else {
        return Ok(None);
    };
    let is_packed = dataset.look_up(path, true).facts().is_some_and(|it| it.entry().is_some());
    let Some(old) = dataset.status(path, true).ok().filter(|it| it.kind().is_file() && !is_packed)
    else {
        return Ok(None);
    };
    let written = join(writes, path);
    make_folders(parent_of(&written))?;
    if keeps_contents {
        let draft =
            [&written, format!(".stoker-{}", rustix::thread::gettid().as_raw_pid()).as_bytes()]
                .concat();
        let from = fs::open(absolute, OFlags::CLOEXEC, Mode::empty())?;
        let to = fs::open(
            &draft[..],
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            Mode::from(old.mode & 0o777),
        )?;
        let copy = || {
            while fs::sendfile(&to, &from, None, 1 << 30)? > 0 {}
            // Another rank may have been quicker.
            fs::link(&draft[..], &written[..])
                .or_else(|it| if it == Errno::EXIST { Ok(()) } else { Err(it) })
        };
        copy().and(fs::unlink(&draft[..]))?;
    }
    Ok(Some(written))
}

/// The entry of a checked pack that is the same as the file or link at `absolute`, or that is a folder
/// there.
pub fn packed_at(dataset: &Dataset, absolute: &[u8], last: LastLink) -> Result<Option<Inode>> {
    let (Some(mount), path) = (dataset.mount, dataset.relative(absolute)) else { return Ok(None) };
    let known = dataset.look_up(path, last != LastLink::Keep);
    Ok(match known.facts() {
        None if matches!(known, Known::Missing) && dataset.trusts_absence(path, true) => {
            return Err(Errno::NOENT);
        }
        Some(facts) if facts.status.kind().is_dir() => {
            match inside::descend(Inode::new(mount, ROOT)?, path, last) {
                Ok(DescentEnd::Found(node)) if node.kind() == Kind::Directory => Some(node),
                _ => None,
            }
        }
        facts => {
            facts.and_then(|facts| dataset.packed(facts)).filter(|_| !absolute.ends_with(b"/"))
        }
    })
}

/// What the packer compiled from a module, for as long as that module is current.
fn packed_bytecode(dataset: &Dataset, path: &[u8]) -> Option<Inode> {
    dataset.mount?.source.as_ref().filter(|it| it.is_environment && path.ends_with(b".pyc"))?;
    let (cache, name) = split(path);
    let (package, cache_name) = Some(split(cache)).filter(|it| it.1 == b"__pycache__")?;
    let stem = name.rsplitn(3, |&byte| byte == b'.').nth(2)?;
    let module = dataset.look_up(&join(package, &[stem, b".py"].concat()), true);
    let module = dataset.packed(module.facts()?)?;
    let index = &module.pack.index;
    let cache = index.child(module.entry().parent, cache_name)?;
    let cache = Some(cache).filter(|&id| index.entry(id).kind() == Kind::Directory)?;
    let bytecode = module.with_id(index.child(cache, name)?);
    (bytecode.kind() == Kind::File && bytecode.entry().mtime_ns == module.entry().mtime_ns)
        .then_some(bytecode)
}

fn is_excluded(dataset: &Dataset, path: &[u8]) -> bool {
    let Some(source) = dataset.mount.and_then(|mount| mount.source.as_ref()) else { return false };
    let covers = |is_folder| source.exclusions.covers(OsStr::from_bytes(path).as_ref(), is_folder);
    covers(false) || covers(true) && is_folder(dataset, path)
}

/// The folder for writes wins over the source, but not over a folder or a current file of the pack.
fn is_written(dataset: &Dataset, writes: &[u8], path: &[u8]) -> bool {
    let is_packed = dataset.look_up(path, true).facts().is_some_and(|it| it.entry().is_some());
    let is_in_source = || !is_excluded(dataset, path) && dataset.status(path, false).is_ok();
    let is_overridden = || !is_folder(dataset, path) && fs::lstat(join(writes, path)).is_ok();
    !is_packed && (!is_in_source() || is_overridden())
}

pub(super) fn is_folder(dataset: &Dataset, path: &[u8]) -> bool {
    dataset.status(path, true).is_ok_and(|status| status.kind().is_dir())
}
