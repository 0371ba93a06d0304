//! Calls on paths in a buffered folder. Without a backlog they go to the kernel as they are. With
//! one, this finds what the job sees at the path, which the real folder may not show yet.
//!
//! Waiting for the backlog is always right, so whatever a save has no need of does that.

pub mod changes;
pub mod listing;
pub mod open;

use rustix::fd::RawFd;
use rustix::fs::{self, AtFlags, CWD};
use stoker_protocol::datasets::status::Status;
use stoker_protocol::datasets::{join, split};
use stoker_protocol::outputs::{LocalStatus, OutputCall, Place, Query, Ruling, Serial};
use stoker_protocol::tuning::TRIES;

use super::{LastLink, Location, cwd, first_name, locate};
use crate::descriptors::written;
use crate::store::outputs::link::{OutputLink, Sight};
use crate::store::outputs::{self, OutputRoot};
use crate::sys::borrow;
use crate::sys::text::{PathBuffer, own_link, parent_of, read_link};
use crate::{Errno, Result};

const MAX_LINKS: usize = 40;

/// A path that leads into a buffered folder.
#[derive(Clone, Copy)]
pub struct OutputPath<'a> {
    pub root: &'static OutputRoot,
    /// As the program gave them.
    pub folder: RawFd,
    pub given: &'a [u8],
    /// From `locate`.
    pub absolute: &'a [u8],
}

/// What the job sees at a path.
pub struct Resolved {
    pub link: &'static OutputLink,
    /// Without links.
    pub path: Vec<u8>,
    sight: Sight,
    pub place: Place,
    /// Of the real file, which is empty if a node holds its contents.
    pub status: Option<Status>,
    /// The last operation that the kernel would have to know of to come this way, or 0.
    pub touched: Serial,
}

/// Where following the names of one absolute path has led.
enum Descent {
    End(Option<Status>),
    /// The rest is to be followed from this folder.
    Detour(Vec<u8>, Vec<u8>),
}

impl OutputPath<'_> {
    /// `None` if the kernel finds the same, and nothing there is buffered.
    #[cold]
    pub fn resolve(&self, follows: bool) -> Result<Option<Resolved>> {
        let Some(link) = self.root.link() else { return Ok(None) };
        let Some(mut path) = self.spelled_from_root(link)? else { return Ok(None) };
        let (mut start, mut touched, mut links) = (parent_of(&self.root.real).to_vec(), 0, 0);
        path.drain(..start.len());
        loop {
            let (run, rest) = take_names(&start, &path);
            let sight = link.look(&run)?;
            let mut reached = start.len();
            let descent = descend(&sight, (&run, &mut reached), rest, follows);
            let serial = sight.place(&run[..reached]).serial;
            if serial != 0 && !link.look(&run)?.is_same(&sight) {
                continue;
            }
            touched = touched.max(serial);
            let is_inside = outputs::buffering(&run[..reached]).is_some();
            match descent {
                Ok(Descent::Detour(folder, rest)) => {
                    links += usize::from(!rest.is_empty() && folder.len() < reached);
                    (start, path) = (folder, rest);
                    if links > MAX_LINKS {
                        return link.await_operation(touched).map(|()| None);
                    }
                }
                Ok(Descent::End(status)) if is_inside => {
                    let place = sight.place(&run);
                    return Ok(Some(Resolved { link, path: run, sight, place, status, touched }));
                }
                Err(error) if is_inside && touched != 0 => return Err(error),
                _ if touched == 0 => return Ok(None),
                _ => return link.await_operation(touched).map(|()| None),
            }
        }
    }

    /// For a call that follows a link at the end if a slash comes after it. It fails unless
    /// something is there.
    pub fn find(&self, follows: bool) -> Result<Option<Resolved>> {
        let needs_folder = self.given.ends_with(b"/");
        let found = self
            .root
            .backlog()
            .map(|_| self.resolve(follows || needs_folder))
            .transpose()?
            .flatten();
        match found.as_ref().filter(|it| it.touched != 0).map(|it| it.status) {
            None => Ok(None),
            Some(None) => Err(Errno::NOENT),
            Some(Some(status)) if needs_folder && !status.kind().is_dir() => Err(Errno::NOTDIR),
            Some(Some(_)) => Ok(found),
        }
    }

    /// What `stat` says, if the kernel would say something else.
    pub fn status(&self, follows: bool) -> Result<Option<Status>> {
        loop {
            let Some(found) = self.find(follows)? else { return Ok(None) };
            match found.local_status(false)? {
                None if found.place.holder.is_some() => {}
                None => return Ok(found.status),
                Some(LocalStatus { size, accessed_ns, modified_ns, .. }) => {
                    return Ok(found
                        .status
                        .map(|it| written::with_contents(it, size, [accessed_ns, modified_ns])));
                }
            }
            // Its writer has not left the real file yet, or it has just been drained.
            let status = fs::lstat(found.real()?).map(Status::from);
            if found.is_current()? {
                return status.map(Some);
            }
        }
    }

    /// Returns when the kernel finds at the path what the job sees there, and below it.
    #[cold]
    pub fn settle(&self, follows: bool) -> Result<()> {
        while let Some(link) = self.root.backlog() {
            let found = match self.resolve(follows) {
                Ok(None) => break,
                Ok(Some(found)) => found,
                Err(_) => return link.drain(),
            };
            if found.touched == 0 {
                return link.ask(Query::Settle { path: found.path[..].into() }).map(drop);
            }
            link.await_operation(found.touched)?;
        }
        Ok(())
    }

    /// The absolute path under the names that the job has given its folders.
    fn spelled_from_root(&self, link: &OutputLink) -> Result<Option<Vec<u8>>> {
        if self.given.starts_with(b"/") || outputs::holding(&real_folder(self.folder)?).is_none() {
            return Ok(Some(self.absolute.into()));
        }
        Ok(name_of_folder(link, self.folder)?.map(|folder| join(&folder, self.given)))
    }
}

impl Resolved {
    pub fn real(&self) -> Result<&[u8]> {
        self.place.real.as_ref().map(|it| &it.0[..]).ok_or(Errno::NOENT)
    }

    pub fn parent(&self) -> (&[u8], Place) {
        let parent = parent_of(&self.path);
        (parent, self.sight.place(parent))
    }

    pub fn name(&self) -> &[u8] {
        split(&self.path).1
    }

    pub fn is_behind_backlog(&self) -> bool {
        self.sight.last != 0
    }

    /// Whether no operation on the path has been made or carried out since.
    pub fn is_current(&self) -> Result<bool> {
        Ok(self.link.look(&self.path)?.is_same(&self.sight))
    }

    /// `None` unless a node holds the contents. A host beside the job has to wait for them.
    pub fn local_status(&self, is_read: bool) -> Result<Option<LocalStatus>> {
        let Some(holder) = self.place.holder else { return Ok(None) };
        if !self.link.reaches_nodes() {
            return self.link.await_operation(holder.serial).map(|()| None);
        }
        let ruling =
            self.link.call_at(holder.node, OutputCall::Status { id: holder.id, is_read })?;
        Ok(if let Ruling::Local(status) = ruling { Some(status) } else { None })
    }
}

/// For a path that the kernel is going to follow by itself, as it does a program's.
#[cold]
pub fn settle(path: &[u8]) {
    let text = &mut PathBuffer::new();
    if outputs::has_backlog()
        && let Ok(Location::Output(root)) = locate(libc::AT_FDCWD, path, LastLink::Follow, text)
    {
        let path = OutputPath { root, folder: libc::AT_FDCWD, given: path, absolute: text };
        // What it loads may lie beside it, and be newer.
        if path.find(true).is_ok_and(|found| found.is_none()) {
            return;
        }
        _ = root.link().map(OutputLink::drain);
    }
}

/// Returns when the kernel has the job's name for the working directory.
pub fn settle_working_folder() {
    for link in outputs::backlogs() {
        let real = real_folder(libc::AT_FDCWD).ok().filter(|it| outputs::holding(it).is_some());
        if real.is_some_and(|real| {
            name_of_folder(link, libc::AT_FDCWD).is_ok_and(|it| it != Some(real))
        }) {
            let _ = link.drain();
        }
    }
}

fn real_folder(fd: RawFd) -> Result<PathBuffer> {
    let mut path = PathBuffer::new();
    if fd < 0 { cwd::read_real(&mut path) } else { read_link(&own_link(fd), &mut path) }
        .map(|()| path)
}

/// The job's name for the folder that `fd` is open on. `None` leaves it to the kernel, whose own
/// name for it may be out of date, if another node has renamed it.
#[cold]
fn name_of_folder(link: &OutputLink, fd: RawFd) -> Result<Option<Vec<u8>>> {
    let own = fs::statat(if fd < 0 { CWD } else { borrow(fd) }, "", AtFlags::EMPTY_PATH)
        .map(Status::from);
    let Some(own) = own.ok().filter(|it| it.kind().is_dir() && it.links > 0) else {
        return Ok(None);
    };
    for _ in 0..TRIES {
        let real = real_folder(fd)?;
        let name = match link.ask(Query::Follow { real: real[..].into() })? {
            Ruling::Path(Some(name)) => name.0,
            Ruling::Path(None) if fs::lstat(&real[..]).is_ok_and(|it| it.st_ino == own.inode) => {
                return Err(Errno::NOENT);
            }
            Ruling::Path(None) => continue,
            _ => return Ok(None),
        };
        let found = link.look(&name)?.place(&name).real.and_then(|it| fs::lstat(it.0).ok());
        if found.is_some_and(|it| it.st_ino == own.inode) {
            return Ok(Some(name));
        }
    }
    link.drain().map(|()| None)
}

/// Adds the names of `path` to `folder`, up to the first `..`. What is left starts with that, or is
/// a `.` that ended the path.
fn take_names<'a>(folder: &[u8], mut path: &'a [u8]) -> (Vec<u8>, &'a [u8]) {
    let mut run = folder.to_vec();
    while let Some((name, rest)) = first_name(path) {
        match name {
            b".." => return (run, path),
            b"." if first_name(rest).is_none() => return (run, b"/."),
            b"." => {}
            _ => run.extend([b"/", name].concat()),
        }
        path = rest;
    }
    (run, b"")
}

/// Looks at each name of `run` after the first `reached` bytes, and moves that along.
#[cold]
fn descend(
    sight: &Sight,
    (run, reached): (&[u8], &mut usize),
    rest: &[u8],
    follows: bool,
) -> Result<Descent> {
    let status_at = |part: &[u8]| {
        let real = sight.place(part).real.ok_or(Errno::NOENT)?.0;
        fs::lstat(if real.is_empty() { b"/" } else { &real[..] }).map(|it| (Status::from(it), real))
    };
    let mut last = None;
    while let Some((_, after)) = first_name(&run[*reached..]) {
        *reached = run.len() - after.len();
        let is_last = after.is_empty() && rest.is_empty();
        let (status, real) = match status_at(&run[..*reached]) {
            Err(Errno::NOENT) if is_last => return Ok(Descent::End(None)),
            found => found?,
        };
        if status.kind().is_symlink() && (follows || !is_last) {
            let mut target = PathBuffer::new();
            read_link(&real, &mut target)?;
            let folder = if target.starts_with(b"/") { b"" } else { parent_of(&run[..*reached]) };
            return Ok(Descent::Detour(folder.into(), [&target, after, b"/", rest].concat()));
        }
        if !is_last && !status.kind().is_dir() {
            return Err(Errno::NOTDIR);
        }
        last = Some(status);
    }
    match first_name(rest) {
        Some((b"..", after)) => Ok(Descent::Detour(parent_of(run).into(), after.into())),
        _ => Ok(Descent::End(Some(last.map_or_else(|| status_at(run).map(|it| it.0), Ok)?))),
    }
}
