//! Lists a folder as the job sees it while there is a backlog.

use rustix::fd::{OwnedFd, RawFd};
use rustix::fs::{self, Mode, OFlags};
use stoker_protocol::datasets::listing::{self, Listed, kind_of};
use stoker_protocol::outputs::{Query, Ruling};

use super::{name_of_folder, real_folder};
use crate::store::outputs::link::OutputLink;
use crate::store::outputs::{self};
use crate::sys::borrow;
use crate::{Errno, Result};

const FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// In the form of `listing`. `None` if the kernel's own will do.
pub fn of_descriptor(fd: RawFd) -> Result<Option<Vec<u8>>> {
    let root = outputs::has_backlog().then(|| real_folder(fd).ok()).flatten();
    let Some(link) = root.and_then(|it| outputs::buffering(&it)?.backlog()) else {
        return Ok(None);
    };
    match name_of_folder(link, fd) {
        Ok(Some(path)) => {
            merge(link, &path, &fs::openat(borrow(fd), ".", FLAGS, Mode::empty())?).map(Some)
        }
        Err(Errno::NOENT) => Ok(Some(Vec::new())),
        other => other,
    }
}

pub fn is_empty(link: &OutputLink, path: &[u8], real: &[u8]) -> Result<bool> {
    let listed = merge(link, path, &fs::open(real, FLAGS, Mode::empty())?)?;
    Ok(listing::children(&listed).next().is_none())
}

/// The waiting names are asked for first. Whatever is carried out after that is among them.
#[cold]
fn merge(link: &OutputLink, path: &[u8], real: &OwnedFd) -> Result<Vec<u8>> {
    let touched = match link.ask(Query::List { path: path.into() })? {
        Ruling::Listing(touched) => touched,
        _ => Vec::new(),
    };
    let is_touched = |name: &[u8]| touched.binary_search_by(|(it, _)| it.0[..].cmp(name)).is_ok();
    let (listed, mut merged) = (listing::read(real, usize::MAX)?, Vec::new());
    let mut kept = listing::entries(&listed)
        .filter(|it| !is_touched(it.name) && link.draft_id(it.name).is_none());
    kept.try_for_each(|entry| entry.append_to(&mut merged))?;
    for (name, real) in touched.iter().filter_map(|(name, real)| Some((name, real.as_ref()?))) {
        // If it has moved meanwhile, its kind is unknown.
        let (inode, kind) =
            fs::lstat(&real.0[..]).map_or((1, 0), |it| (it.st_ino, kind_of(it.st_mode)));
        Listed { name: &name.0, inode, kind }.append_to(&mut merged)?;
    }
    Ok(merged)
}
