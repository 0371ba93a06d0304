//! Calls that make, rename or remove a name behind a backlog. Each is checked as the kernel would
//! check it, and then waits in the backlog while the job goes on.

use std::sync::atomic::Ordering::SeqCst;

use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{self, Access, AtFlags, Mode, OFlags, Timespec, Timestamps, UTIME_NOW};
use stoker_protocol::datasets::join;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::outputs::{
    NewDraft, Operation, OperationId, Query, QueuedChange, Ruling, drafts,
};

use super::{OutputPath, Resolved, listing};
use crate::descriptors::written::locks::TENSORSTORE_SUFFIX;
use crate::store::outputs::link::{OutputLink, new_id};
use crate::store::{datasets, mounts, outputs};
use crate::sys::text::is_within;
use crate::{Errno, Result};

/// What becomes of a call.
#[derive(PartialEq)]
pub enum Verdict {
    Queued,
    /// It goes to the kernel at once.
    Ahead,
    /// It goes to the kernel once the backlog has drained.
    InTurn,
    Again,
}

/// A draft that is about to be made, beside what a path leads to.
pub struct DraftSite {
    pub id: OperationId,
    pub folder: OwnedFd,
    pub name: Vec<u8>,
    pub real: Vec<u8>,
}

/// Returns whether the call is done. If not, the kernel finds at `paths` what the job sees there.
pub fn decide(paths: &[OutputPath], mut judge: impl FnMut() -> Result<Verdict>) -> Result<bool> {
    while let Some(link) = paths.iter().find_map(|path| path.root.backlog()) {
        match judge()? {
            Verdict::Queued => return Ok(true),
            Verdict::Ahead => break,
            Verdict::Again => {}
            Verdict::InTurn => {
                link.drain()?;
                return paths.iter().try_for_each(|path| path.settle(false)).map(|()| false);
            }
        }
    }
    Ok(false)
}

/// For `mkdir` and its kin, which exclude other jobs, and so cannot wait in the backlog.
#[cold]
pub fn claim(path: &OutputPath) -> Result<Verdict> {
    match path.resolve(false)? {
        Some(found) if found.touched != 0 && found.status.is_some() => Err(Errno::EXIST),
        Some(found) if found.touched != 0 => {
            found.link.await_operation(found.touched).map(|()| Verdict::Again)
        }
        _ => Ok(Verdict::Ahead),
    }
}

/// `is_folder` is `None` for a call that removes either kind.
#[cold]
pub fn remove(path: &OutputPath, is_folder: Option<bool>) -> Result<Verdict> {
    let Some(found) = path.resolve(false)? else { return Ok(Verdict::Ahead) };
    let kind = found.status.ok_or(Errno::NOENT)?.kind();
    if is_folder.is_some_and(|it| it != kind.is_dir()) || !may_wait(path, &found) {
        return Ok(Verdict::InTurn);
    }
    if kind.is_dir() {
        match listing::is_empty(found.link, &found.path, found.real()?) {
            Ok(true) => {}
            Ok(false) => return Err(Errno::NOTEMPTY),
            Err(_) => return Ok(Verdict::InTurn),
        }
    }
    queue_in_folder(&[&found], Operation::Remove { path: found.path[..].into() })
}

/// Only the real call can tell whether a file may move to another folder.
#[cold]
pub fn rename(from: &OutputPath, to: &OutputPath, may_replace: bool) -> Result<Verdict> {
    let Some(source) = from.resolve(false)? else { return Ok(Verdict::InTurn) };
    let Some(target) = to.resolve(false)? else { return Ok(Verdict::InTurn) };
    let moved = source.status.ok_or(Errno::NOENT)?;
    if target.status.is_some() && !may_replace {
        return Err(Errno::EXIST);
    }
    let is_simple =
        |old: Status| !old.kind().is_dir() && !moved.kind().is_dir() && old.inode != moved.inode;
    let fits =
        target.status.is_none_or(is_simple) && (moved.kind().is_dir() || !to.given.ends_with(b"/"));
    if source.parent().0 != target.parent().0
        || !fits
        || !may_wait(from, &source)
        || !may_wait(to, &target)
    {
        return Ok(Verdict::InTurn);
    }
    if source.name().ends_with(TENSORSTORE_SUFFIX)
        && source.touched == 0
        && source.is_behind_backlog()
    {
        return rename_lock(&source, &target);
    }
    let operation = Operation::Rename { from: source.path[..].into(), to: target.path[..].into() };
    queue_in_folder(&[&source, &target], operation)
}

/// The lock's name is given up at once, since the same save claims it again.
fn rename_lock(source: &Resolved, target: &Resolved) -> Result<Verdict> {
    let site = DraftSite::beside(target, false)?;
    fs::renameat(&site.folder, source.name(), &site.folder, &site.name[..])?;
    if site.queue(target, &[], None)? != Verdict::Queued {
        target.link.drain()?;
        fs::renameat(&site.folder, &site.name[..], &site.folder, target.name())?;
    }
    Ok(Verdict::Queued)
}

#[cold]
pub fn symlink(contents: &[u8], path: &OutputPath) -> Result<Verdict> {
    let Some(found) = path.resolve(false)? else { return Ok(Verdict::Ahead) };
    if found.status.is_some() {
        return Err(Errno::EXIST);
    }
    let may_wait = may_wait(path, &found) && !path.given.ends_with(b"/");
    let site = may_wait.then(|| DraftSite::beside(&found, false).ok()).flatten();
    let Some(site) = site.filter(|it| fs::symlinkat(contents, &it.folder, &it.name[..]).is_ok())
    else {
        return Ok(Verdict::InTurn);
    };
    site.queue_or_remove(&found, None)
}

/// Whether the call is sure to succeed in its turn, and nothing but the backlog needs to know of it.
fn may_wait(path: &OutputPath, found: &Resolved) -> bool {
    let name = path.given.rsplit(|&byte| byte == b'/').find(|name| !name.is_empty());
    let is_plain = name == Some(found.name())
        && (!path.given.ends_with(b"/") || found.status.is_none_or(|it| it.kind().is_dir()));
    let roots =
        outputs::all().iter().map(|it| &it.real).chain(datasets::all().iter().map(|it| &it.real));
    let holds_root =
        roots.chain(mounts::all().iter().map(|it| &it.real)).any(|it| is_within(it, &found.path));
    let is_writable = |parent: &[u8]| {
        let status = fs::stat(parent).map(Status::from);
        status.is_ok_and(|it| {
            it.mode & libc::S_ISVTX == 0 && found.status.is_none_or(|own| own.device == it.device)
        }) && fs::accessat(fs::CWD, parent, Access::WRITE_OK | Access::EXEC_OK, AtFlags::empty())
            .is_ok()
    };
    // Its other names would show a link too many.
    let has_other_names = found.status.is_some_and(|it| it.links > 1 && !it.kind().is_dir());
    is_plain
        && !holds_root
        && !has_other_names
        && found.parent().1.real.is_some_and(|it| is_writable(&it.0))
}

/// The folder gets its new time at once, since Python's imports and others go by that.
fn queue_in_folder(seen: &[&Resolved], operation: Operation) -> Result<Verdict> {
    let verdict = queue(seen[0].link, seen, new_id()?, operation, None)?;
    if let Some(folder) = seen[0].parent().1.real.filter(|_| verdict == Verdict::Queued) {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let _ = fs::utimensat(
            fs::CWD,
            folder.0,
            &Timestamps { last_access: now, last_modification: now },
            AtFlags::empty(),
        );
    }
    Ok(verdict)
}

fn queue(
    link: &OutputLink,
    seen: &[&Resolved],
    id: OperationId,
    operation: Operation,
    draft: Option<NewDraft>,
) -> Result<Verdict> {
    let seen = seen.iter().map(|it| (it.path[..].into(), it.place.clone())).collect();
    Ok(match link.ask(Query::Queue(Box::new(QueuedChange { id, operation, seen, draft })))? {
        Ruling::Queued(_) => {
            link.page.queued.fetch_add(1, SeqCst);
            Verdict::Queued
        }
        Ruling::Stale => Verdict::Again,
        _ => Verdict::InTurn,
    })
}

impl DraftSite {
    pub fn beside(target: &Resolved, replaces_large: bool) -> Result<Self> {
        let id = new_id()? & !drafts::REPLACES_LARGE
            | if replaces_large { drafts::REPLACES_LARGE } else { 0 };
        let folder = target.parent().1.real.ok_or(Errno::NOENT)?.0;
        let (name, flags) =
            (target.link.draft_name(id), OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC);
        Ok(Self {
            id,
            real: join(&folder, &name),
            folder: fs::open(folder, flags, Mode::empty())?,
            name,
        })
    }

    /// For a draft that has been made.
    pub fn queue_or_remove(&self, target: &Resolved, draft: Option<NewDraft>) -> Result<Verdict> {
        let verdict = self.queue(target, &[target], draft);
        if verdict != Ok(Verdict::Queued) {
            drafts::remove(self.folder.as_fd(), &self.name);
        }
        verdict
    }

    fn queue(
        &self,
        target: &Resolved,
        seen: &[&Resolved],
        draft: Option<NewDraft>,
    ) -> Result<Verdict> {
        let (from, to) = (join(target.parent().0, &self.name)[..].into(), target.path[..].into());
        queue(target.link, seen, self.id, Operation::Rename { from, to }, draft)
    }
}
