//! Answers the library's calls about buffered folders.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::spawn;

use stoker_packer::error::as_path;
use stoker_protocol::datasets::split;
use stoker_protocol::datasets::state::now_ms;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::outputs::{
    AgentLine, LocalStatus, NewDraft, OperationId, OutputCall, Query, QueuedChange, RawPath,
    Ruling, Serial, drafts,
};
use stoker_protocol::tuning::{BUFFER_HEADROOM_PART, SLOWEST_SAVE_BYTES_PER_MS};

use super::held_file::HeldFile;
use super::{Outbox, openers};
use crate::disk::free_space::free_bytes;
use crate::disk::open_files::descriptor_budget;

impl Outbox {
    pub fn answer(&'static self, call: OutputCall) -> Ruling {
        match call {
            OutputCall::Ask(Query::Queue(change)) => self.queue(change),
            OutputCall::Ask(Query::Hold { id, real, inode, bytes }) => {
                self.hold(id, real, inode, bytes).unwrap_or(Ruling::Refused)
            }
            OutputCall::Ask(Query::Cancel { inode, .. })
                if openers::count(&self.roots, inode) > 1 =>
            {
                Ruling::Refused
            }
            OutputCall::Ask(query) => self.ask(query),
            OutputCall::Room { id, bytes } => self.grant(id, bytes),
            OutputCall::Spill { id } => match self.file(id).map(|file| self.spill(&file)) {
                Some(Ok(())) => Ruling::Done,
                Some(Err(_)) => Ruling::Failed,
                None => Ruling::Refused,
            },
            OutputCall::Status { id, is_read } => {
                self.local_status(id, is_read).map_or(Ruling::Done, Ruling::Local)
            }
        }
    }

    /// For a reader on another node. `None` once the draft has the bytes.
    pub fn read(&self, id: OperationId, offset: u64, length: u32) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file(id)?.contents()?.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    /// Notes the names that this node is shown ahead of their turn.
    pub(super) fn ask(&self, query: Query) -> Ruling {
        let looked_at = if let Query::Look { path } = &query { path.0.clone() } else { Vec::new() };
        let ruling = self.link.ask(query);
        if let Some(Ruling::Seen { places, .. }) = &ruling {
            places
                .iter()
                .for_each(|(length, it)| self.stale_names.note(it.serial, &looked_at[..*length]));
        }
        ruling.unwrap_or(if self.page.has_backlog() { Ruling::Failed } else { Ruling::Refused })
    }

    fn queue(&'static self, change: Box<QueuedChange>) -> Ruling {
        let (id, draft) = (change.id, change.draft.as_ref());
        // A reader of a large file does better to keep its version than to hold the save up.
        let is_in_use = |draft: &NewDraft| match draft.replaces {
            Some(old) if draft.awaits_close => openers::has_writer(&self.roots, old),
            old => old.is_some_and(|it| openers::count(&self.roots, it) > 0),
        };
        if draft.is_some_and(is_in_use) {
            return Ruling::Refused;
        }
        let open = |it: &NewDraft| {
            HeldFile::open(self.page.run.load(SeqCst), id, (&it.real.0, it.inode), true)
        };
        let awaited = draft.filter(|it| it.awaits_close && self.file(id).is_none());
        let Ok(awaited) = awaited.map(open).transpose() else { return Ruling::Refused };
        let ruling = self.ask(Query::Queue(change));
        if let (Ruling::Queued(serial), Some(file)) = (&ruling, awaited) {
            self.adopt(file.into(), *serial);
        }
        ruling
    }

    /// Only a file that one process has open can leave the shared folder unnoticed.
    fn hold(
        &'static self,
        id: OperationId,
        real: RawPath,
        inode: u64,
        bytes: u64,
    ) -> io::Result<Ruling> {
        let known = self.file(id);
        if let Some(file) = known.as_ref().filter(|it| it.local.get().is_some()) {
            return Ok(Ruling::Queued(file.serial.load(SeqCst)));
        }
        let own_serial = known.as_ref().map_or(Serial::MAX, |it| it.serial.load(SeqCst));
        let is_crowded = self.files().len() >= descriptor_budget() / 16;
        if is_crowded || bytes > self.room_bytes() || self.is_behind() {
            return Ok(self.wait_for_room(own_serial, bytes));
        }
        let path = self.folder.join(as_path(&drafts::local_name(id, split(&real.0).1)));
        let local = File::open(&path)?;
        let open = || HeldFile::open(self.page.run.load(SeqCst), id, (&real.0, inode), false);
        let file = known.clone().map_or_else(|| open().map(Arc::new), Ok)?;
        let is_settled = file.is_settled.lock().expect("a panic aborts");
        if *is_settled {
            return Ok(Ruling::Refused);
        }
        let ruling = self.ask(Query::Hold { id, real, inode, bytes });
        let Ruling::Queued(serial) = ruling else { return Ok(ruling) };
        // Whoever opens it from now on is told where the contents are.
        let is_shared = openers::count(&self.roots, inode) > 1;
        if is_shared {
            self.link.tell(&AgentLine::Released { id });
        } else {
            _ = file.local.set((path, local));
        }
        file.busy_until_ms.store(now_ms(), SeqCst);
        known.is_none().then(|| self.adopt(file.clone(), serial));
        Ok(if is_shared { Ruling::Refused } else { ruling })
    }

    fn adopt(&'static self, file: Arc<HeldFile>, serial: Serial) {
        file.serial.store(serial, SeqCst);
        self.files().insert(file.id, file.clone());
        spawn(move || self.drain(&file));
    }

    /// `Refused` sends the writer back to the real file.
    fn grant(&self, id: OperationId, bytes: u64) -> Ruling {
        let Some(file) = self.file(id) else { return Ruling::Refused };
        file.is_in_use.store(true, SeqCst);
        if file.is_spilled.load(SeqCst) {
            return Ruling::Refused;
        }
        if bytes > self.room_bytes() {
            file.busy_until_ms.fetch_max(now_ms(), SeqCst);
            return self.wait_for_room(file.serial.load(SeqCst), bytes);
        }
        if bytes > 0 {
            self.written_ms.store(now_ms(), SeqCst);
            file.busy_until_ms.store(now_ms() + bytes / SLOWEST_SAVE_BYTES_PER_MS, SeqCst);
        }
        Ruling::Done
    }

    /// It is worth waiting only for closed files that come first, and would leave enough room.
    fn wait_for_room(&self, own_serial: Serial, bytes: u64) -> Ruling {
        let files = Vec::from_iter(self.files().values().cloned());
        let is_ahead = |it: &&Arc<HeldFile>| {
            it.serial.load(SeqCst) < own_serial && it.contents().is_some() && !it.has_local_writer()
        };
        let ahead = Vec::from_iter(files.iter().filter(is_ahead));
        let freed_bytes: u64 = ahead.iter().map(|it| it.local_bytes()).sum();
        let first = ahead.iter().map(|it| it.serial.load(SeqCst)).min();
        match first.filter(|_| self.room_bytes() + freed_bytes >= bytes) {
            Some(serial) if self.ask(Query::Await { serial }) == Ruling::Failed => Ruling::Failed,
            Some(serial) => Ruling::Wait(serial),
            None => Ruling::Refused,
        }
    }

    fn room_bytes(&self) -> u64 {
        let free = free_bytes(&self.folder);
        let free = free - free / BUFFER_HEADROOM_PART;
        if !self.is_bounded {
            return free;
        }
        let taken_bytes = self.files().values().map(|file| file.local_bytes()).sum();
        free.min(self.store.inventory.spare_bytes().saturating_sub(taken_bytes))
    }

    fn local_status(&self, id: OperationId, is_read: bool) -> Option<LocalStatus> {
        let file = self.file(id).filter(|file| !file.is_committed.load(SeqCst))?;
        let (path, local) = file.local.get().filter(|_| file.is_in_use.load(SeqCst))?;
        // A spill that is under way has not brought the origin up to date yet.
        let is_open = file.has_local_writer() || file.is_spilled.load(SeqCst);
        let is_open = is_open || is_read && file.draft().is_err();
        let Status { size, accessed_ns, modified_ns, .. } = rustix::fs::fstat(local).ok()?.into();
        Some(LocalStatus {
            path: path.as_os_str().as_bytes().into(),
            size,
            accessed_ns,
            modified_ns,
            is_open,
        })
    }
}
