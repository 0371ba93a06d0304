//! Follows a path in and out of mounts, through links on either side.

use stoker_format::{Kind, ROOT};

use super::{
    LastLink, Location, PathBuffer, Redirected, append, dataset, first_name, folder_cache, inside,
    names, outside, parent_of,
};
use crate::store::node::Inode;
use crate::store::{datasets, mounts, outputs};
use crate::{Errno, Result};

const MAX_LINKS: usize = 40;

struct PathWalk<'a> {
    /// The folder that has been reached in a pack, or else `here` is a real one.
    node: Option<Inode>,
    here: &'a mut PathBuffer,
    last: LastLink,
    /// The kernel could not have come this way.
    diverted: bool,
    links: usize,
    /// To be remembered if the whole way proves to be real.
    key: Option<folder_cache::Key>,
}

/// Starts at `start`, or at the real folder in `here`.
#[inline(never)]
pub fn walk(
    start: Option<Inode>,
    path: &[u8],
    last: LastLink,
    here: &mut PathBuffer,
    key: Option<folder_cache::Key>,
) -> Result<Location> {
    let node = start.filter(|node| node.ancestor_path().is_none());
    follow_all(PathWalk { node, here, last, diverted: start.is_some(), links: 0, key }, path)
}

/// Starts at the real folder in `here`, which the kernel would not start from.
pub fn walk_diverted(path: &[u8], last: LastLink, here: &mut PathBuffer) -> Result<Location> {
    follow_all(PathWalk { node: None, here, last, diverted: true, links: 0, key: None }, path)
}

fn follow_all(mut walk: PathWalk, path: &[u8]) -> Result<Location> {
    let (mut pending, mut next) = (&mut PathBuffer::new(), &mut PathBuffer::new());
    append(pending, path)?;
    loop {
        next.clear();
        let stepped = match walk.node {
            Some(node) => walk.step_inside(node, pending, next),
            None => walk.step_outside(pending, next),
        };
        match stepped {
            Ok(Some(location)) => return Ok(location),
            Ok(None) => std::mem::swap(&mut pending, &mut next),
            Err(error) if !walk.diverted && error != Errno::NOMEM => return Ok(Location::Outside),
            Err(error) => return Err(error),
        }
    }
}

impl PathWalk<'_> {
    /// Gives the result, or leaves the path that remains in `next`. So does `step_outside`.
    fn step_inside(
        &mut self,
        at: Inode,
        path: &[u8],
        next: &mut PathBuffer,
    ) -> Result<Option<Location>> {
        let rest = match inside::descend(at, path, self.last)? {
            inside::DescentEnd::Found(node) => return Ok(Some(Location::Packed(node))),
            inside::DescentEnd::Missing { folder, name, rest } => {
                match self.step_into_writes(folder, name, rest)? {
                    WrittenName::At(location) => return Ok(Some(location)),
                    WrittenName::BackIn(rest) => {
                        self.node = Some(folder);
                        rest
                    }
                }
            }
            inside::DescentEnd::Link { link, rest } => {
                self.node = Some(link.with_id(link.entry().parent));
                append(next, link.pack.index.link_target(link.entry()))?;
                self.follow(next)?;
                rest
            }
            inside::DescentEnd::AboveRoot { rest } => {
                self.move_to(parent_of(&at.mount.real))?;
                rest
            }
        };
        append(next, rest).map(|()| None)
    }

    fn step_outside(&mut self, path: &[u8], next: &mut PathBuffer) -> Result<Option<Location>> {
        let rest = match outside::advance(self.here, path, self.last, next, &mut self.diverted)? {
            outside::WalkEnd::End => {
                let is_outside = !self.diverted
                    && datasets::holding(self.here).is_none()
                    && outputs::holding(self.here).is_none();
                self.key.filter(|_| is_outside).inspect(|key| key.remember());
                return self.end_outside(if path.ends_with(b"/") { b"/" } else { b"" }).map(Some);
            }
            outside::WalkEnd::Unknown { rest } => return self.end_outside(rest).map(Some),
            outside::WalkEnd::Live { dataset, rest } => {
                return dataset::arrive(dataset, self.here, rest, self.diverted).map(Some);
            }
            outside::WalkEnd::Output { root, rest } => {
                append(self.here, b"/").and_then(|()| append(self.here, rest))?;
                return Ok(Some(Location::Output(root)));
            }
            outside::WalkEnd::Link { rest } => {
                self.here.truncate(parent_of(self.here).len());
                self.follow(next)?;
                rest
            }
            outside::WalkEnd::Mount { mount, rest } => {
                self.diverted = true;
                match &mount.extracted {
                    Some(folder) => self.move_to(folder)?,
                    None if mount.source.is_some() => self.move_to(&mount.real)?,
                    None => self.node = Some(Inode::new(mount, ROOT)?),
                }
                next.clear();
                rest
            }
            outside::WalkEnd::Alias { real, rest } => {
                self.diverted = true;
                self.move_to(real)?;
                next.clear();
                rest
            }
            outside::WalkEnd::OwnLink { node, rest } => {
                self.diverted = true;
                match rest {
                    b"" if self.last == LastLink::Keep => return Ok(Some(Location::OwnLink(node))),
                    b"" => return Ok(Some(Location::Packed(node))),
                    _ if node.kind() != Kind::Directory => return Err(Errno::NOTDIR),
                    _ => self.move_to(b"")?,
                }
                next.clear();
                append(next, &node.path())?;
                rest
            }
        };
        append(next, rest).map(|()| None)
    }

    fn follow(&mut self, target: &[u8]) -> Result<()> {
        self.links += 1;
        match target.first() {
            _ if self.links > MAX_LINKS => Err(Errno::LOOP),
            None => Err(Errno::NOENT),
            Some(b'/') => self.move_to(b""),
            Some(_) => Ok(()),
        }
    }

    fn move_to(&mut self, real_folder: &[u8]) -> Result<()> {
        self.node = None;
        self.here.clear();
        append(self.here, real_folder)
    }

    /// Ends the walk outside every snapshot.
    fn end_outside(&mut self, rest: &[u8]) -> Result<Location> {
        if let Some(dataset) =
            datasets::holding(self.here).filter(|_| names(rest).all(|it| it != b".."))
        {
            return dataset::arrive(dataset, self.here, rest, self.diverted);
        }
        // On the way to a dataset within it.
        if let Some(root) = outputs::holding(self.here).filter(|_| !self.diverted) {
            return append(self.here, rest).map(|()| Location::Output(root));
        }
        if !self.diverted {
            return Ok(Location::Outside);
        }
        let mount = mounts::below(self.here).filter(|_| !self.here.is_empty());
        if let Some(mount) = mount.filter(|_| outside::is_missing(self.here)) {
            return Inode::ancestor(mount, self.here).map(Location::Packed);
        }
        let parent = parent_of(self.here);
        let beside_mount = first_name(rest).is_none() && mounts::below(parent).is_some();
        let implied_folder_bytes = if beside_mount { parent.len() } else { 0 };
        append(self.here, if self.here.is_empty() { b"/" } else { rest })?;
        Ok(Location::Redirected(Redirected { implied_folder_bytes, written_under: None }))
    }

    /// A name that the pack lacks can only be among the files written since.
    fn step_into_writes<'a>(
        &mut self,
        folder: Inode,
        name: &[u8],
        rest: &'a [u8],
    ) -> Result<WrittenName<'a>> {
        let Some(writes) = folder.writes_folder() else {
            return first_name(rest)
                .map_or(Ok(WrittenName::At(Location::Absent)), |_| Err(Errno::NOENT));
        };
        self.move_to(&[&writes[..], name].join(&b'/'))?;
        let (mut depth, mut tail) = (1, rest);
        while let Some((name, after)) = first_name(tail) {
            depth += i32::from(name != b"." && name != b"..") - i32::from(name == b"..");
            tail = after;
            if depth == 0 {
                append(self.here, &rest[..rest.len() - tail.len()])?;
                return rustix::fs::stat(&self.here[..]).map(|_| WrittenName::BackIn(tail));
            }
        }
        append(self.here, rest)?;
        let redirected =
            Redirected { implied_folder_bytes: writes.len(), written_under: Some(folder.mount) };
        Ok(WrittenName::At(Location::Redirected(redirected)))
    }
}

enum WrittenName<'a> {
    At(Location),
    /// The path returns to the packed folder by `..`, and goes on with this.
    BackIn(&'a [u8]),
}
