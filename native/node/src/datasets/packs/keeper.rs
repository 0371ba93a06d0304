//! Minds the automatic packs for one run. It shows other runs which ones are being read, takes turns
//! with them at writing, and grants this run's nodes their room.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use indicatif::DecimalBytes;
use stoker_packer::automatic::increment::{IncrementName, OVERHEAD_BYTES};
use stoker_packer::automatic::pruning::HomeLock;
use stoker_packer::automatic::{PackFolder, PackHome};
use stoker_packer::error::{Error, Result, show};
use stoker_packer::packing::lock::Lock;
use stoker_protocol::control::{Grant, KeeperCall, PackTerms};
use stoker_protocol::tuning::{
    LARGEST_PACKS_MARGIN_BYTES, PACK_LOCK_PAUSE, PACKS_MARGIN_PART, ROOM_FOR_PACKS_PART, TICK,
};

use crate::events::EventSink;

pub struct Keeper {
    home: PackHome,
    /// By the number of the dataset.
    folders: HashMap<usize, PackFolder>,
    terms: PackTerms,
    run: String,
    events: OnceLock<&'static EventSink>,
    state: Mutex<KeeperState>,
}

#[derive(Default)]
struct KeeperState {
    readers: Vec<Lock>,
    /// With its last use.
    lock: Option<(HomeLock, Instant)>,
    /// How often the lock has been taken.
    term: u64,
    reserved_bytes: u64,
    /// What this run has added in this term, and in all.
    added_bytes: [u64; 2],
    /// How many of each increment's positions their owners can do without.
    votes: HashMap<(usize, IncrementName), u64>,
    /// The run is ending, or cannot write there.
    is_closed: bool,
}

impl Keeper {
    pub fn new(
        home: PackHome,
        folders: HashMap<usize, PackFolder>,
        terms: &PackTerms,
        run: &str,
    ) -> Self {
        let (events, state) = Default::default();
        Self { home, folders, terms: terms.clone(), run: run.into(), events, state }
    }

    pub fn keep(&self, events: &'static EventSink) -> ! {
        self.events.get_or_init(|| events);
        let mut state = self.lock();
        let announce = |folder: &PackFolder| folder.announce_reader(&self.run);
        match self.create().and_then(|()| self.folders.values().map(announce).collect()) {
            Ok(readers) if !state.is_closed => state.readers = readers,
            Ok(_) => {}
            Err(error) => self.give_up(&mut state, error),
        }
        if let Some(held) = self.acquire(&mut state).filter(|_| self.terms.free_bytes.is_some()) {
            let allowed_bytes = self.allowed_bytes(held.stored_bytes(), 0);
            // Free space comes and goes, so only a limit is enforced to the byte.
            let (most_bytes, before) =
                (self.terms.limit_bytes.min(2 * allowed_bytes), held.stored_bytes());
            held.shrink(most_bytes);
            if held.stored_bytes() < before {
                let [removed, most] = [before - held.stored_bytes(), most_bytes].map(DecimalBytes);
                let text = format!(
                    "removed {removed} of packs, since --packs-limit and the free space allow {most}."
                );
                events.warn("shrunk", &text);
            }
        }
        state.lock = None;
        drop(state);
        loop {
            std::thread::sleep(TICK);
            let mut state = self.lock();
            self.retire(&mut state);
            let is_idle = state.reserved_bytes == 0;
            state.lock.take_if(|(_, used)| is_idle && used.elapsed() > PACK_LOCK_PAUSE);
        }
    }

    pub fn answer(&self, call: KeeperCall) -> Option<Grant> {
        let mut state = self.lock();
        match call {
            KeeperCall::Reserve { bytes } => return Some(self.reserve(&mut state, bytes)),
            KeeperCall::Release { reserved_bytes, stored_bytes } => {
                state.reserved_bytes = state.reserved_bytes.saturating_sub(reserved_bytes);
                state.added_bytes = state.added_bytes.map(|bytes| bytes + stored_bytes);
                state.lock.iter_mut().for_each(|(_, used)| *used = Instant::now());
            }
            KeeperCall::Retire { dataset, increment, positions } => {
                let name = IncrementName::parse(&increment)?;
                *state.votes.entry((dataset, name)).or_default() += positions;
                self.retire(&mut state);
            }
        }
        None
    }

    /// A keeper that is waiting for the file system leaves its files to be found dead.
    pub fn close(&self) {
        let tried = (0..10).find_map(|_| {
            self.state.try_lock().inspect_err(|_| std::thread::sleep(TICK / 10)).ok()
        });
        if let Some(mut state) = tried {
            *state = KeeperState { is_closed: true, ..KeeperState::default() };
        }
    }

    fn reserve(&self, state: &mut KeeperState, bytes: u64) -> Grant {
        if self.acquire(state).is_none() {
            return if state.is_closed { Grant::Refused } else { Grant::Later };
        }
        let ([in_term, in_all], reserved_bytes) = (state.added_bytes, state.reserved_bytes);
        let (held, _) = state.lock.as_mut().expect("it has just been taken");
        let allowed_bytes = self.allowed_bytes(held.stored_bytes() + in_term, in_all);
        let for_others = allowed_bytes.saturating_sub(in_term + reserved_bytes);
        held.make_room(for_others.saturating_sub(bytes));
        let granted = bytes.min(for_others.saturating_sub(held.stored_bytes()));
        if granted < bytes && reserved_bytes > 0 {
            // Most increments take less than was reserved.
            return Grant::Later;
        }
        if granted < bytes.min(2 * OVERHEAD_BYTES) {
            self.warn_full(allowed_bytes);
            return Grant::Refused;
        }
        state.reserved_bytes += granted;
        Grant::Room { bytes: granted, term: state.term }
    }

    /// For packs that take `stored_bytes`, of which this run has added `added_bytes`.
    fn allowed_bytes(&self, stored_bytes: u64, added_bytes: u64) -> u64 {
        let by_quota = self.terms.free_bytes.unwrap_or(0).saturating_sub(added_bytes);
        let by_space = rustix::fs::statvfs(&self.home.0).map_or(0, |it| {
            let margin =
                (it.f_blocks * it.f_frsize / PACKS_MARGIN_PART).min(LARGEST_PACKS_MARGIN_BYTES);
            (it.f_bavail * it.f_frsize).saturating_sub(margin)
        });
        self.terms.limit_bytes.min((stored_bytes + by_quota.min(by_space)) / ROOM_FOR_PACKS_PART)
    }

    /// `None` while another run has the lock.
    fn acquire<'a>(&self, state: &'a mut KeeperState) -> Option<&'a mut HomeLock> {
        if state.lock.is_none() && !state.is_closed {
            self.create().map_err(|error| self.give_up(state, error)).ok()?;
            let held = HomeLock::try_acquire(&self.home, &self.run);
            let held = held.map_err(|error| self.give_up(state, error)).ok()??;
            (state.lock, state.term) = (Some((held, Instant::now())), state.term + 1);
            state.added_bytes[0] = 0;
        }
        state.lock.as_mut().map(|(held, _)| held)
    }

    /// The user may remove the folder at any moment.
    fn create(&self) -> Result<()> {
        self.home.create().and_then(|()| self.folders.values().try_for_each(PackFolder::create))
    }

    fn retire(&self, state: &mut KeeperState) -> Option<()> {
        let is_agreed =
            |((_, name), positions): (&(_, IncrementName), &u64)| *positions >= name.width();
        state.votes.iter().any(is_agreed).then_some(())?;
        self.acquire(state)?;
        let (held, _) = state.lock.as_mut()?;
        for ((dataset, name), _) in
            state.votes.extract_if(|key, positions| is_agreed((key, positions)))
        {
            self.folders.get(&dataset).inspect(|folder| held.retire(folder, &name));
        }
        Some(())
    }

    fn give_up(&self, state: &mut KeeperState, Error(cause): Error) {
        state.is_closed = true;
        self.warn(&format!("{cause} This run adds nothing to the packs."));
    }

    fn warn_full(&self, allowed_bytes: u64) {
        let (folder, size) =
            (show(self.home.0.parent().unwrap_or(&self.home.0)), DecimalBytes(allowed_bytes));
        self.warn(&match allowed_bytes < self.terms.limit_bytes {
            true => format!(
                "the packs in {folder} may take only {size}, so that the job has room for its output. \
                 Free some space or quota there, or give --packs another folder."
            ),
            false => format!("the packs in {folder} have reached their limit of {size}. Raise --packs-limit to keep more."),
        });
    }

    fn warn(&self, text: &str) {
        self.events.get().inspect(|events| _ = events.warn("packs", text));
    }

    fn lock(&self) -> MutexGuard<'_, KeeperState> {
        self.state.lock().expect("a panic aborts")
    }
}
