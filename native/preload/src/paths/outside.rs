//! Follows a path through real folders, as far as it takes to see whether it enters a mount.

use once_cell::race::OnceBox;

use super::cwd::{
    Cwd, {self},
};
use super::{
    LastLink, Location, PathBuffer, append, dataset, first_name, folder_cache, names, parent_of,
    read_link, walk,
};
use crate::descriptors::handover;
use crate::store::datasets::{self, Dataset};
use crate::store::mounts::{
    Mount, {self},
};
use crate::store::node::Inode;
use crate::store::outputs::{self, OutputRoot};
use crate::sys::text::is_within;
use crate::{Errno, Result};

/// Where the walk stopped. Each `rest` is the part of the path that is still to follow.
pub enum WalkEnd<'a> {
    /// At the last name.
    End,
    /// At a name that only the kernel can judge.
    Unknown {
        rest: &'a [u8],
    },
    Mount {
        mount: &'static Mount,
        rest: &'a [u8],
    },
    /// At the node's tree of a cached environment, or at the running copy, which stand for that path.
    Alias {
        real: &'static [u8],
        rest: &'a [u8],
    },
    /// In a dataset, from which only the kernel need follow the rest.
    Live {
        dataset: &'static Dataset,
        rest: &'a [u8],
    },
    Output {
        root: &'static OutputRoot,
        rest: &'a [u8],
    },
    /// At a link, whose target is in the buffer.
    Link {
        rest: &'a [u8],
    },
    OwnLink {
        node: Inode,
        rest: &'a [u8],
    },
}

/// `here` is a path without links, and moves along. `diverted` is set on a folder that the
/// kernel does not have.
pub fn advance<'a>(
    here: &mut PathBuffer,
    mut path: &'a [u8],
    last: LastLink,
    target: &mut PathBuffer,
    diverted: &mut bool,
) -> Result<WalkEnd<'a>> {
    if let Some(step) = in_real_root(here, path, last) {
        return Ok(step);
    }
    let mut has_descended = false;
    while let Some((name, rest)) = first_name(path) {
        let whole = std::mem::replace(&mut path, rest);
        if name == b".." {
            let is_known = || {
                datasets::holding(here).is_some_and(|it| dataset::is_folder(it, it.relative(here)))
            };
            if has_descended && !*diverted && !is_known() && !can_enter(here)? {
                return Ok(WalkEnd::Unknown { rest: whole });
            }
            here.truncate(parent_of(here).len());
        }
        if name == b"." || name == b".." {
            match in_real_root(here, rest, last) {
                Some(step) => return Ok(step),
                None => continue,
            }
        }
        has_descended = true;
        if append(here, b"/").and_then(|()| append(here, name)).is_err() {
            return if *diverted { Err(Errno::NAMETOOLONG) } else { Ok(WalkEnd::Unknown { rest }) };
        }
        // A walk of the local folder, as by `rm -r`, must find the copies and nothing else.
        let is_walked = last == LastLink::Keep && first_name(rest).is_none();
        let is_here = |mount: &&Mount| {
            mount.source.is_none() && mount.real == here[..]
                || !is_walked && mount.has_tree_at(here)
        };
        if let Some(mount) = mounts::all().iter().find(is_here) {
            return Ok(WalkEnd::Mount { mount, rest });
        }
        if let Some(dataset) = datasets::with_tree_at(here) {
            // The real folder can be changed, so only a name that no walk could have found leads there.
            let is_copy = || rustix::fs::lstat(&[here, rest].concat()[..]).is_ok();
            return Ok(match last == LastLink::Keep || is_copy() {
                true => WalkEnd::Unknown { rest },
                false => WalkEnd::Alias { real: &dataset.real, rest },
            });
        }
        if let Some(step) = in_real_root(here, rest, last).or_else(|| kernel_link(here, rest, last))
        {
            return Ok(step);
        }
        let holder = datasets::holding(here).filter(|it| it.real.len() < here.len());
        if mounts::below(here).is_some() {
            *diverted |= is_missing(here);
        } else if rest.is_empty() && last != LastLink::FollowAnywhere {
            break;
        } else if holder.is_some() || !folder_cache::Key::plain(here).is_known() || rest.is_empty()
        {
            let read = match holder {
                Some(holder) => dataset::read_link(holder, here, target, diverted),
                None => read_link(here, target),
            };
            match read {
                Ok(()) => return Ok(WalkEnd::Link { rest }),
                Err(Errno::INVAL) => folder_cache::Key::plain(here).remember(),
                Err(Errno::NOMEM) => return Err(Errno::NOMEM),
                Err(_) => return Ok(WalkEnd::Unknown { rest }),
            }
        }
    }
    Ok(WalkEnd::End)
}

/// Of a buffered folder and a dataset, the inner counts.
fn in_real_root<'a>(here: &[u8], rest: &'a [u8], last: LastLink) -> Option<WalkEnd<'a>> {
    let Some(root) = outputs::holding(here) else { return in_dataset(here, rest, last) };
    if matches!(first_name(rest), Some((b"..", _))) {
        return None;
    }
    let next = [here, first_name(rest).unwrap_or_default().0].join(&b'/');
    let caches =
        datasets::all().iter().map(|dataset| &dataset.real).filter(|it| it.len() > root.real.len());
    let mut inner = caches.chain(mounts::all().iter().map(|mount| &mount.real));
    match inner.any(|it| is_within(it, &next) || is_within(here, it)) {
        true => in_dataset(here, rest, last),
        false => Some(WalkEnd::Output { root, rest }),
    }
}

/// `None` too while the rest could lead out again, or into a mount or a buffered folder.
fn in_dataset<'a>(here: &[u8], rest: &'a [u8], last: LastLink) -> Option<WalkEnd<'a>> {
    let dataset = datasets::holding(here).filter(|_| last != LastLink::FollowAnywhere)?;
    let may_leave = names(rest).any(|name| name == b"..")
        || first_name(rest).is_some()
            && (mounts::below(here).is_some()
                || datasets::all()
                    .iter()
                    .any(|it| it.real.len() > here.len() && is_within(&it.real, here))
                || outputs::all().iter().any(|it| is_within(&it.real, here)));
    (!may_leave).then_some(WalkEnd::Live { dataset, rest })
}

/// A file has no `..`, and neither has a folder that may not be searched.
pub fn can_enter(folder: &mut PathBuffer) -> Result<bool> {
    let bytes = folder.len();
    append(folder, b"/.")?;
    let can = rustix::fs::access(&folder[..], rustix::fs::Access::EXISTS).is_ok();
    folder.truncate(bytes);
    Ok(can)
}

pub fn is_missing(folder: &[u8]) -> bool {
    let key = folder_cache::Key::plain(folder);
    let missing = !key.is_known() && rustix::fs::lstat(folder).is_err();
    if !missing {
        key.remember();
    }
    missing
}

/// The path in a cached environment that `path` stands for, if it lies in a node's tree.
pub fn original_of(path: &[u8]) -> Option<Vec<u8>> {
    let mut ends = memchr::memchr_iter(b'/', path);
    ends.find_map(|end| Some([&datasets::with_tree_at(&path[..end])?.real, &path[end..]].concat()))
}

fn own_cached_program() -> Option<&'static [u8]> {
    static PROGRAM: OnceBox<Option<Vec<u8>>> = OnceBox::new();
    let find = || {
        let mut path = PathBuffer::new();
        read_link(b"/proc/self/exe", &mut path).ok().and_then(|()| original_of(&path))
    };
    PROGRAM.get_or_init(|| Box::new(find())).as_deref()
}

/// The running program, if it is a packed one.
fn own_program() -> Option<Inode> {
    let mut path = PathBuffer::new();
    read_link(b"/proc/self/exe", &mut path).ok()?;
    let real = &mut PathBuffer::new();
    match walk::walk(None, &path, LastLink::Follow, real, None) {
        Ok(Location::Packed(node)) => Some(node),
        Ok(Location::Live { dataset, is_diverted: true }) => {
            dataset::packed_at(dataset, real, LastLink::Follow).ok()?
        }
        _ => None,
    }
}

/// The links in /proc lead to things and not to paths, so only our own are followed.
fn kernel_link<'a>(here: &[u8], rest: &'a [u8], last: LastLink) -> Option<WalkEnd<'a>> {
    let descriptor = |path: &'a [u8]| {
        let (number, rest) = first_name(path)?;
        let node = handover::node(str::from_utf8(number).ok()?.parse().ok()?)?.ok()?;
        Some(WalkEnd::OwnLink { node, rest })
    };
    let own = match (here, first_name(rest).map(|(name, rest)| (name, first_name(rest)))) {
        (b"/dev/fd", _) => descriptor(rest),
        (b"/proc", Some((b"self", Some((b"fd", rest))))) => descriptor(rest),
        (b"/proc", Some((b"self", Some((b"cwd", rest))))) => match cwd::current() {
            Ok(Cwd::Served(node)) => Some(WalkEnd::OwnLink { node, rest }),
            _ => None,
        },
        (b"/proc", Some((b"self", Some((b"exe", rest))))) => {
            let cached = own_cached_program().filter(|_| last != LastLink::Keep);
            let packed = || own_program().map(|node| WalkEnd::OwnLink { node, rest });
            cached.map(|real| WalkEnd::Alias { real, rest }).or_else(packed)
        }
        (b"/proc", _) => None,
        _ => return None,
    };
    Some(own.unwrap_or(WalkEnd::Unknown { rest }))
}
