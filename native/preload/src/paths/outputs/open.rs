//! `open` in a buffered folder.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use rustix::fs::{self, CWD, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use rustix::time::{ClockId, clock_gettime};
use stoker_protocol::datasets::status::{NS_PER_S, Status};
use stoker_protocol::datasets::{extension, join, split};
use stoker_protocol::outputs::{Holder, NewDraft, Place, Query, Ruling, drafts};
use stoker_protocol::tuning::{LARGE_FILE_BYTES, SMALL_FILE_BYTES};

use super::changes::{DraftSite, Verdict};
use super::{OutputPath, Resolved};
use crate::descriptors::written::moving::private_copy;
use crate::descriptors::written::watch::{self, LocalFile, Use};
use crate::descriptors::written::{self, is_lock_name, is_renamed_unseen};
use crate::descriptors::{live, table};
use crate::paths::announcements;
use crate::store::datasets;
use crate::store::outputs::OutputRoot;
use crate::store::outputs::link::OutputLink;
use crate::store::outputs::undrained::UndrainedReader;
use crate::sys::text::parent_of;
use crate::sys::{borrow, process};
use crate::{Errno, Result};

/// Writing one of these is no progress for a requeue.
const LOG_EXTENSIONS: [&[u8]; 3] = [b"log", b"out", b"err"];
/// With a descriptor's number, it starts the name of a folder that Stoker's hook in Python has made.
const STAND_IN_PREFIX: &[u8] = b"stoker-fd-";

struct OpenCall<'a> {
    path: OutputPath<'a>,
    link: &'static OutputLink,
    flags: OFlags,
    mode: Mode,
}

/// `None` leaves it to the kernel.
pub fn open(path: OutputPath, flags: i32, mode: u32) -> Result<Option<RawFd>> {
    let Some(link) = path.root.link() else { return Ok(None) };
    let (flags, mode) = (OFlags::from_bits_retain(flags as u32), Mode::from_raw_mode(mode));
    let call = OpenCall { path, link, flags, mode };
    if flags.intersects(OFlags::DIRECTORY | OFlags::PATH) && !link.page.has_backlog() {
        return Ok(None);
    }
    link.page.changes.fetch_add(call.writes().into(), Relaxed);
    let mut is_asked = link.page.has_backlog();
    loop {
        let opened = if is_asked { call.behind_backlog()? } else { call.straight(false)? };
        if let Some(fd) = opened {
            return Ok(Some(fd));
        }
        is_asked = true;
    }
}

/// safetensors makes a temporary file beside its target, and renames it unseen. So the hook in
/// src/stoker/runtime/inprocess gives it a target in a scratch folder, and this gives it a descriptor
/// of the file that the hook will rename.
pub fn stand_in(path: &[u8], flags: i32, mode: u32) -> Option<Result<RawFd>> {
    let (folder, name) = split(path);
    let rest = split(folder).1.strip_prefix(STAND_IN_PREFIX).filter(|_| is_renamed_unseen(name))?;
    let fd = str::from_utf8(rest.split(|&byte| byte == b'-').next()?).ok()?.parse().ok()?;
    watch::get(fd)?.root()?;
    let opened = fs::open(path, OFlags::from_bits_retain(flags as u32), Mode::from_raw_mode(mode));
    Some(opened.and_then(|file| {
        table::replace(file.as_raw_fd(), borrow(fd), true)?;
        watch::after_duplicate(fd, file.as_raw_fd());
        Ok(file.into_raw_fd())
    }))
}

/// Before a large file that lay in the folder at the launch is changed in place.
pub fn stop_caching(root: &OutputRoot, status: &Status) {
    if status.size > SMALL_FILE_BYTES
        && let Some(link) = datasets::of_output(root).link()
        && link.state.predates_launch(status)
        && !link.state.is_changed(status.inode)
    {
        announcements::announce(link, status.inode, true);
    }
}

/// Each of these gives `None` if the call must be looked at again.
impl OpenCall<'_> {
    fn writes(&self) -> bool {
        self.flags & OFlags::RWMODE != OFlags::RDONLY && !self.flags.contains(OFlags::TMPFILE)
    }

    fn truncates(&self) -> bool {
        self.writes() && self.flags.contains(OFlags::TRUNC)
    }

    fn is_exclusive(&self) -> bool {
        self.flags.contains(OFlags::CREATE | OFlags::EXCL)
    }

    fn is_claim(&self, name: &[u8]) -> bool {
        self.flags.contains(OFlags::APPEND) || is_lock_name(name)
    }

    /// A file is truncated only once it is known what it is. That takes no more requests.
    fn open_whole(&self, folder: BorrowedFd, path: &[u8]) -> Result<(OwnedFd, Status)> {
        let flags = if self.truncates() { self.flags - OFlags::TRUNC } else { self.flags };
        let file = fs::openat(folder, path, flags, self.mode)?;
        fs::fstat(&file).map(|status| (file, status.into()))
    }

    /// Unless it `is_final`, this gives way to a backlog that has begun, or that it is to begin.
    fn straight(&self, is_final: bool) -> Result<Option<RawFd>> {
        let start = clock_gettime(ClockId::RealtimeCoarse);
        let folder = if self.path.folder < 0 { CWD } else { borrow(self.path.folder) };
        let (file, status) = self.open_whole(folder, self.path.given)?;
        let must_ask =
            self.link.page.has_backlog() || self.keeps_old(&status, split(self.path.given).1);
        if must_ask && !is_final && !self.is_exclusive() && status.kind().is_file() {
            return Ok(None);
        }
        self.finish(file, status, Some(start), Use::Straight).map(Some)
    }

    fn in_turn(&self) -> Result<Option<RawFd>> {
        self.link.drain()?;
        self.path.settle(!self.flags.contains(OFlags::NOFOLLOW) && !self.is_exclusive())?;
        let fd = self.straight(true)?;
        // Its opening has not been noted, so it must not be left behind by another's move.
        if let Some(status) =
            fd.filter(|_| self.link.page.has_backlog()).and_then(|it| fs::fstat(borrow(it)).ok())
        {
            let (path, place) = (b""[..].into(), Place::untouched(b""));
            self.link.ask(Query::Opened {
                path,
                place,
                inode: status.st_ino,
                writes: self.writes(),
            })?;
        }
        Ok(fd)
    }

    /// Whether the file is one that stays until its successor is durable.
    fn keeps_old(&self, old: &Status, name: &[u8]) -> bool {
        self.truncates()
            && old.size > LARGE_FILE_BYTES
            && !self.is_claim(name)
            && self.link.page.may_buffer()
    }

    #[cold]
    fn behind_backlog(&self) -> Result<Option<RawFd>> {
        let has_slash = self.path.given.ends_with(b"/");
        let follows = has_slash || !(self.flags.contains(OFlags::NOFOLLOW) || self.is_exclusive());
        let Some(found) = self.path.resolve(follows)? else { return self.straight(true) };
        let (creates, name) = (self.flags.contains(OFlags::CREATE), found.name());
        let is_file = found.status.is_none_or(|it| it.kind().is_file());
        match found.status {
            _ if has_slash && (creates || found.status.is_some() && is_file) => self.in_turn(),
            None if !creates => Err(Errno::NOENT),
            Some(_) if self.is_exclusive() => Err(Errno::EXIST),
            Some(_) if !is_file => self.real(&found, Use::Straight),
            Some(_) if !self.writes() && self.flags.contains(OFlags::TRUNC) => self.in_turn(),
            Some(_) if !self.writes() => self.read(&found),
            None if is_renamed_unseen(name) => self.in_turn(),
            old => {
                let is_replaced = old.is_none() || self.truncates();
                let is_draft = is_replaced
                    && !self.is_claim(name)
                    && !(self.is_exclusive() && found.touched != 0);
                let keeps_old = old.is_some_and(|it| self.keeps_old(&it, name));
                if is_draft && (found.is_behind_backlog() || keeps_old) {
                    return self.draft(&found);
                }
                if found.touched != 0 {
                    return self.link.await_operation(found.touched).map(|()| None);
                }
                let is_ahead = self.is_claim(name) || !found.is_behind_backlog();
                if !is_lock_name(name)
                    && self.truncates()
                    && old.is_some()
                    && found.is_behind_backlog()
                {
                    return self.in_turn();
                }
                self.real(&found, if is_ahead { Use::Straight } else { Use::InPlace })
            }
        }
    }

    fn real(&self, found: &Resolved, usage: Use) -> Result<Option<RawFd>> {
        let opened = self.open_whole(CWD, found.real()?);
        let is_current = match &opened {
            Ok((_, status)) if status.kind().is_file() => {
                let (path, place) = (found.path[..].into(), found.place.clone());
                let query =
                    Query::Opened { path, place, inode: status.inode, writes: self.writes() };
                self.link.ask(query)? != Ruling::Stale || self.is_exclusive()
            }
            Ok(_) if found.touched == 0 => true,
            _ => found.is_current()?,
        };
        if !is_current {
            return Ok(None);
        }
        opened.and_then(|(file, status)| self.finish(file, status, None, usage)).map(Some)
    }

    fn read(&self, found: &Resolved) -> Result<Option<RawFd>> {
        let (Some(holder), Some(local)) = (found.place.holder, found.local_status(true)?) else {
            return match found.place.holder {
                // Its writer is about to leave the real file.
                Some(holder) => self.link.await_operation(holder.serial).map(|()| None),
                None => self.real(found, Use::Straight),
            };
        };
        if local.is_open
            || self.flags.bits() as i32 & !live::PLAIN_FLAGS != 0
            || process::in_vfork_child()
        {
            return self.link.await_operation(holder.serial).map(|()| None);
        }
        let (real, times_ns) =
            (found.status.ok_or(Errno::NOENT)?, [local.accessed_ns, local.modified_ns]);
        let status = written::with_contents(real, local.size, times_ns);
        let opened = match self.link.is_own_node(holder.node) {
            true => self.read_own(found, holder, status, &local.path.0),
            false => self.read_remote(found, holder, status),
        };
        match opened {
            Err(error) if error == Errno::NOENT || !found.is_current()? => Ok(None),
            opened => opened.map(Some),
        }
    }

    #[cold]
    fn read_own(
        &self,
        found: &Resolved,
        holder: Holder,
        status: Status,
        local: &[u8],
    ) -> Result<RawFd> {
        let origin = private_copy(fs::open(found.real()?, self.flags, Mode::empty())?)?;
        let file = fs::open(local, self.flags, Mode::empty())?;
        let identity = watch::identity(file.as_raw_fd()).ok_or(Errno::IO)?;
        let fd = live::into_program_fd(file);
        let watch = watch::begin(fd, self.path.root, Use::LocalReader);
        watch.inspect(|it| {
            it.local.set(Some(Arc::new(LocalFile {
                id: holder.id,
                identity,
                origin,
                status: Some(status),
            })))
        });
        Ok(fd)
    }

    #[cold]
    fn read_remote(&self, found: &Resolved, holder: Holder, status: Status) -> Result<RawFd> {
        let draft = join(parent_of(found.real()?), &self.link.draft_name(holder.id));
        let draft = private_copy(fs::open(draft, self.flags, Mode::empty())?)?;
        let reader = UndrainedReader { link: self.link, holder, draft };
        live::open_undrained(
            datasets::of_output(self.path.root),
            status,
            reader,
            self.flags.bits() as i32,
        )
    }

    /// An exclusive creation claims the name too, with a file that stays empty until its turn.
    #[cold]
    fn draft(&self, found: &Resolved) -> Result<Option<RawFd>> {
        let is_replaceable =
            |old: Status| old.links == 1 && old.user == rustix::process::geteuid().as_raw();
        let held_bytes = found.local_status(false)?.map_or(0, |it| it.size);
        let old_bytes = found.status.map_or(0, |it| it.size) + held_bytes;
        let awaits_close =
            old_bytes > LARGE_FILE_BYTES && self.link.page.can_hold.load(SeqCst) != 0;
        let has_room = |it: &DraftSite| {
            let free = || fs::fstatvfs(&it.folder).ok().filter(|it| it.f_blocks > 0);
            !awaits_close
                || free().is_none_or(|it| it.f_bavail * it.f_frsize > old_bytes + held_bytes)
        };
        let site =
            found.status.is_none_or(is_replaceable).then(|| DraftSite::beside(found, awaits_close));
        let site = site.and_then(Result::ok).filter(has_room);
        let claim = || {
            self.is_exclusive().then(|| fs::open(found.real()?, self.flags, self.mode)).transpose()
        };
        let Some(site) = site else { return self.retry_or_wait(found) };
        let claimed = claim()?;
        let made = match found.status {
            None => fs::openat(&site.folder, &site.name[..], self.flags | OFlags::EXCL, self.mode),
            Some(_) => {
                fs::open(found.real()?, self.flags - OFlags::TRUNC - OFlags::CREATE, Mode::empty())
                    .and_then(|old| {
                        drafts::create_like(
                            site.folder.as_fd(),
                            &site.name,
                            old.as_fd(),
                            self.flags,
                        )
                    })
            }
        };
        let queue = |file: OwnedFd| {
            let (status, replaces) =
                (Status::from(fs::fstat(&file)?), found.status.map(|it| it.inode));
            let draft = NewDraft {
                real: site.real[..].into(),
                inode: status.inode,
                replaces,
                awaits_close,
            };
            site.queue_or_remove(found, Some(draft)).map(|verdict| (verdict, file, status))
        };
        let queued = made.ok().map(queue).transpose()?;
        drop(site);
        match (queued, claimed) {
            (Some((Verdict::Queued, file, status)), claimed) => {
                drop(claimed);
                self.finish(lowest(file, self.flags), status, None, Use::Straight).map(Some)
            }
            (queued, Some(claimed)) => {
                drop(queued);
                self.link.drain()?;
                let status = fs::fstat(&claimed)?.into();
                self.finish(lowest(claimed, self.flags), status, None, Use::Straight).map(Some)
            }
            (Some((Verdict::Again, ..)), None) => Ok(None),
            (queued, None) => {
                drop(queued);
                self.retry_or_wait(found)
            }
        }
    }

    fn retry_or_wait(&self, found: &Resolved) -> Result<Option<RawFd>> {
        if found.is_current()? { self.in_turn() } else { Ok(None) }
    }

    /// `start` is when the open began, if the file may have been there before.
    fn finish(
        &self,
        file: OwnedFd,
        status: Status,
        start: Option<Timespec>,
        usage: Use,
    ) -> Result<RawFd> {
        let is_file = status.kind().is_file();
        if is_file && self.writes() {
            stop_caching(self.path.root, &status);
        }
        if is_file && self.truncates() {
            self.truncate(&file, &status, start)?;
        }
        let is_fresh = is_file && self.writes() && (self.truncates() || status.size == 0);
        let name = split(self.path.given).1;
        if is_fresh && !self.is_claim(name) && !LOG_EXTENSIONS.contains(&extension(name)) {
            self.link.page.note_save(status.inode);
        }
        let fd = live::into_program_fd(file);
        watch::begin(
            fd,
            self.path.root,
            if is_fresh && usage != Use::InPlace { Use::Fresh } else { usage },
        );
        if is_file && !self.writes() && status.size > SMALL_FILE_BYTES {
            return live::cache_large(
                datasets::of_output(self.path.root),
                fd,
                status,
                self.flags.bits() as i32,
            );
        }
        Ok(fd)
    }

    /// An empty file only gets a new time, unless it has one. A file server's clock may be a little
    /// behind, and may count whole seconds.
    fn truncate(&self, file: &OwnedFd, status: &Status, start: Option<Timespec>) -> Result<()> {
        if status.size > 0 {
            return fs::ftruncate(file, 0);
        }
        let start = start.unwrap_or_else(|| clock_gettime(ClockId::RealtimeCoarse));
        let slack_s = 2 * self.link.page.is_networked.load(Relaxed) as i64;
        if status.modified_ns.abs_diff(start.tv_sec * NS_PER_S + start.tv_nsec)
            <= (slack_s * NS_PER_S) as u64
        {
            return Ok(());
        }
        let [last_access, last_modification] =
            [UTIME_OMIT, UTIME_NOW].map(|tv_nsec| Timespec { tv_sec: 0, tv_nsec });
        fs::futimens(file, &Timestamps { last_access, last_modification })
            .or_else(|_| fs::ftruncate(file, 0))
    }
}

/// The program must get the lowest free number, which the library may have been using.
fn lowest(file: OwnedFd, flags: OFlags) -> OwnedFd {
    let lower = rustix::io::fcntl_dupfd_cloexec(&file, 0)
        .ok()
        .filter(|it| it.as_raw_fd() < file.as_raw_fd());
    let is_set = |it: &OwnedFd| {
        table::set_close_on_exec(it.as_raw_fd(), flags.contains(OFlags::CLOEXEC)).is_ok()
    };
    lower.filter(is_set).unwrap_or(file)
}
