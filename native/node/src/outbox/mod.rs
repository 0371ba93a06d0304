//! This node's part in `--buffer`. It holds the large files that its processes write, copies them to
//! the shared folder, and carries out its own operations when the sequencer says that their turn has
//! come.

mod calls;
mod commits;
mod draining;
mod held_file;
mod job_events;
mod link;
mod mirror;
mod openers;
mod stale_names;
mod sweeping;

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{sleep, spawn};
use std::time::Instant;

use stoker_packer::error::{as_path, show};
use stoker_protocol::control::{Buffering, Plan, Report};
use stoker_protocol::datasets::checksum;
use stoker_protocol::datasets::state::now_ms;
use stoker_protocol::frames::Token;
use stoker_protocol::outputs::page::{self, BESIDE, OutputPage};
use stoker_protocol::outputs::{
    AgentLine, Directive, Enrolment, Operation, OperationId, SequencerLine, Serial,
};
use stoker_protocol::routes::{HEALTH_NAME, PEERS_NAME};
use stoker_protocol::statistics::BufferStatistics;
use stoker_protocol::tuning::{HEARTBEAT, SHORT_TICK, TICK};

use self::draining::Pace;
use self::held_file::HeldFile;
use self::link::SequencerLink;
use self::stale_names::StaleNames;
use crate::disk::buffer_folder;
use crate::disk::free_space::is_in_ram;
use crate::disk::home::Home;
use crate::disk::local_folder::network_type;
use crate::disk::run_folder::map_for_good;
use crate::objects::store::Store;
use crate::options::AgentOptions;

pub struct Outbox {
    store: &'static Store,
    /// The buffered folders.
    roots: Vec<Vec<u8>>,
    /// On local storage.
    folder: PathBuf,
    pub page: &'static OutputPage,
    link: SequencerLink,
    /// The room that the job was given bounds the files, and not just the free space.
    is_bounded: bool,
    files: Mutex<HashMap<OperationId, Arc<HeldFile>>>,
    stale_names: StaleNames,
    pace: Pace,
    activity: Mutex<job_events::Activity>,
    /// The job is waiting for the operations up to this one.
    hurried: AtomicU64,
    /// The files up to this one may be copied.
    released: AtomicU64,
    /// When a writer last asked for room.
    written_ms: AtomicU64,
    /// Flags, as in the page.
    is_ending: AtomicU64,
    has_failed: AtomicU64,
}

impl Outbox {
    /// The agent whose `listener` has been chosen runs the sequencer too.
    pub fn start(
        store: &'static Store,
        (home, options): (&Home, &AgentOptions),
        (plan, terms): (&Plan, &Buffering),
        (listener, token): (TcpListener, Token),
    ) -> io::Result<&'static Self> {
        let is_first = listener.local_addr()? == terms.sequencer && plan.sweeps;
        if is_first {
            let (count, report) = (terms.agents, |report| store.events.report(&report));
            spawn(move || stoker_leader::backlog::service::serve(&listener, token, count, report));
        }
        let folder = buffer_folder::path(&home.folder, &store.events.host);
        let page = share_page(&folder, home)?;
        let can_hold = home.stages && held_file::can_see_closes(&folder);
        if home.stages && !can_hold {
            let text =
                format!("nothing is buffered, since {} allows no leases.", show(&home.local));
            store.events.warn("no leases", &text);
        }
        page.can_hold.store(can_hold.into(), SeqCst);
        page.is_networked
            .store(options.buffer.iter().any(|it| network_type(it).is_some()).into(), SeqCst);
        page.node.store(if plan.sweeps { store.catalog.node as u64 } else { BESIDE }, SeqCst);
        page.run.store(checksum(&token), SeqCst);
        page.alive_ms.store(now_ms(), SeqCst);

        let node = if plan.sweeps { store.catalog.node } else { terms.agents - 1 } as u32;
        let enrolment = Enrolment { token, node, host: store.events.host.clone() };
        let (link, lines) = SequencerLink::connect(terms.sequencer, &enrolment)?;
        let (files, stale_names, hurried, released, written_ms, is_ending, has_failed) =
            Default::default();
        let outbox = &*Box::leak(Box::new(Self {
            store,
            roots: options.buffer.iter().map(|it| it.as_os_str().as_bytes().into()).collect(),
            is_bounded: options.capacity.is_some() || is_in_ram(&folder),
            pace: Pace::new(),
            activity: Mutex::default(),
            folder,
            page,
            link,
            files,
            stale_names,
            hurried,
            released,
            written_ms,
            is_ending,
            has_failed,
        }));
        let (commits, batches) = mpsc::channel();
        spawn(move || batches.into_iter().for_each(|batch| outbox.commit(batch)));
        spawn(move || {
            lines.for_each(|line| outbox.obey(line, &commits));
            outbox.lose_sequencer();
        });
        spawn(|| outbox.keep_alive());
        if is_first {
            spawn(|| job_events::follow(outbox));
            spawn(|| {
                outbox.roots.iter().for_each(|root| sweeping::remove_abandoned(as_path(root)))
            });
        }
        Ok(outbox)
    }

    /// The job is about to end. From now on, every save goes straight to the folder.
    pub fn close(&self) {
        self.link.tell(&AgentLine::Close);
    }

    /// Returns when nothing is undrained on any node, or the backlog has been given up.
    pub fn finish(&self) {
        self.close();
        self.is_ending.store(1, SeqCst);
        let is_busy = || {
            self.page.is_closed.load(SeqCst) == 0
                || self.page.has_backlog()
                || !self.files().is_empty()
        };
        let mut notice_at =
            (self.page.node.load(SeqCst) == 0).then(|| Instant::now() + 3 * HEARTBEAT);
        while is_busy() && self.has_failed.load(SeqCst) == 0 {
            if notice_at.take_if(|at| Instant::now() > *at).is_some() {
                let text = "the command has ended. Waiting for the buffer to drain.".into();
                self.store.events.report(&Report::Notice { text });
            }
            sleep(SHORT_TICK / 10);
        }
        job_events::conclude(self);
        buffer_folder::remove_if_drained(&self.folder);
        if self.folder.exists() {
            let (host, folder) = (&self.store.events.host, show(&self.folder));
            self.store
                .events
                .warn("undrained", &format!("undrained files are in {host}:{folder}."));
        }
    }

    /// What the node holds for the shared folder.
    pub fn backlog_bytes(&self) -> u64 {
        let size = |file: &Arc<HeldFile>| Some(file.contents()?.metadata().ok()?.len());
        self.files().values().filter_map(size).sum()
    }

    pub fn statistics(&self) -> BufferStatistics {
        let (buffered_files, buffered_bytes, drain_s) = self.pace.totals();
        BufferStatistics {
            buffered_files,
            buffered_bytes,
            straight_bytes: self.page.straight_bytes.load(SeqCst),
            changes: self.page.changes.load(SeqCst),
            drain_s,
            waited_s: self.page.waited_ms.load(SeqCst) as f64 / 1000.0,
        }
    }

    fn obey(&self, line: SequencerLine, commits: &Sender<Vec<(Serial, Operation)>>) {
        self.stale_names.refresh(line.committed);
        self.page.committed.fetch_max(line.committed, SeqCst);
        match line.directive {
            Directive::Answer { ticket, ruling } => self.link.deliver(ticket, ruling),
            Directive::Raise { round } => {
                // A process that opens a file during the search finds the flag afterwards.
                self.page.is_raised.store(1, SeqCst);
                self.link.tell(&AgentLine::Raised { round, open: openers::inodes(&self.roots) });
            }
            Directive::Lower => self.page.is_raised.store(0, SeqCst),
            Directive::Wake => {}
            Directive::Hurry { serial } => _ = self.hurried.fetch_max(serial, SeqCst),
            Directive::Copy { serial } => _ = self.released.fetch_max(serial, SeqCst),
            Directive::Commit(batch) => _ = commits.send(batch),
            Directive::Close => {
                self.activity.lock().expect("a panic aborts").report(self, true);
                self.page.is_closed.store(1, SeqCst);
            }
            Directive::Fail { drafts } => {
                drafts.iter().for_each(|draft| _ = fs::remove_file(as_path(&draft.0)));
                self.give_up();
            }
        }
    }

    /// With a backlog, the flag stays up, so that no later change overtakes what was lost.
    fn lose_sequencer(&self) {
        self.link.hang_up();
        self.page.is_closed.store(1, SeqCst);
        if self.page.has_backlog() {
            self.give_up();
        }
    }

    fn give_up(&self) {
        self.page.is_closed.store(1, SeqCst);
        self.files().values().for_each(|file| file.remove_draft());
        job_events::post(job_events::FAILED);
        self.has_failed.store(1, SeqCst);
    }

    fn keep_alive(&self) {
        loop {
            self.page.alive_ms.store(now_ms(), SeqCst);
            self.activity.lock().expect("a panic aborts").report(self, false);
            sleep(2 * TICK);
        }
    }

    fn file(&self, id: OperationId) -> Option<Arc<HeldFile>> {
        self.files().get(&id).cloned()
    }

    fn files(&self) -> MutexGuard<'_, HashMap<OperationId, Arc<HeldFile>>> {
        self.files.lock().expect("a panic aborts")
    }
}

/// The folder outlasts the run's own, which goes at SIGTERM, so it has all that a process needs.
fn share_page(folder: &std::path::Path, home: &Home) -> io::Result<&'static OutputPage> {
    DirBuilder::new().mode(0o700).create(folder)?;
    for name in [PEERS_NAME, HEALTH_NAME] {
        fs::copy(home.folder.path.join(name), folder.join(name))?;
    }
    let file = File::create_new(folder.join(page::FILE_NAME))?;
    // The mapping keeps the lock for as long as the agent lives.
    let _ = file.lock();
    // SAFETY: a page is made of `AtomicU64`.
    let words = unsafe { map_for_good(&file, size_of::<OutputPage>())? };
    Ok(OutputPage::in_words(words).expect("it was made to fit"))
}
