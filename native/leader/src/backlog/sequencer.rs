//! What the sequencer decides. It is told the time with each input, and acts only through its
//! `SequencerOutlet`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use log::debug;
use stoker_protocol::control::Report;
use stoker_protocol::datasets::join;
use stoker_protocol::outputs::{
    AgentLine, Directive, Operation, OperationId, Query, QueuedChange, RawPath, Ruling,
    SequencerLine, Serial,
};
use stoker_protocol::tuning::{
    MOST_COMMITS_AT_ONCE, PAUSE_BETWEEN_SAVES, RAISE_TIMEOUT, WAIT_BEFORE_COPY,
};

use super::log::{BacklogEntry, EntryState, InFlight, OperationLog, lineage};
use super::saves::DurableSave;

/// Neither may wait.
pub trait SequencerOutlet {
    fn send(&mut self, node: u32, line: &SequencerLine);
    /// To the leader.
    fn report(&mut self, report: Report);
}

enum Flag {
    Down,
    Rising { since: Duration, unanswered: HashSet<u32>, parked: Vec<(u32, u64, Query)> },
    Up,
}

pub struct Sequencer<O> {
    pub outlet: O,
    /// The hosts of the agents that are connected.
    members: Vec<Option<String>>,
    log: OperationLog,
    flag: Flag,
    round: u64,
    /// For each inode, the nodes that may have it open in this backlog, and whether for writing.
    open: HashMap<u64, HashMap<u32, bool>>,
    /// Every operation of this backlog, also those that are done.
    known: HashMap<OperationId, Serial>,
    waiters: BTreeSet<(Serial, u32)>,
    hurried: Serial,
    /// The files up to this one may be copied, and the job last added one then.
    released: Serial,
    pushed_at: Duration,
    save: DurableSave,
    has_saved: bool,
    has_saved_behind: bool,
    active_at: Duration,
    is_closed: bool,
    has_failed: bool,
    lost_host: String,
}

impl<O: SequencerOutlet> Sequencer<O> {
    pub fn new(outlet: O, count: usize) -> Self {
        Self {
            outlet,
            members: vec![None; count],
            log: OperationLog::default(),
            flag: Flag::Down,
            round: 0,
            open: HashMap::new(),
            known: HashMap::new(),
            waiters: BTreeSet::new(),
            hurried: 0,
            released: 0,
            pushed_at: Duration::ZERO,
            save: DurableSave::default(),
            has_saved: false,
            has_saved_behind: false,
            active_at: Duration::ZERO,
            is_closed: false,
            has_failed: false,
            lost_host: String::new(),
        }
    }

    /// False for an agent that the run has no place for.
    pub fn enrol(&mut self, node: u32, host: String) -> bool {
        let vacancy = self.members.get_mut(node as usize).filter(|it| it.is_none());
        vacancy.filter(|_| !self.is_closed).map(|it| *it = Some(host)).is_some()
    }

    pub fn receive(&mut self, node: u32, line: AgentLine, now: Duration) {
        match line {
            AgentLine::Ask { ticket, query } => self.answer(node, ticket, query, now),
            AgentLine::Raised { round, open } => {
                if let Flag::Rising { unanswered, .. } = &mut self.flag
                    && round == self.round
                {
                    unanswered.remove(&node);
                    open.into_iter()
                        .for_each(|(inode, writes)| self.note_open(node, inode, writes));
                }
            }
            AgentLine::Released { id } => _ = self.log.find(id).map(|it| it.1.is_held = false),
            AgentLine::Ready { id, bytes, age_ms } => {
                if let Some((_, entry)) = self.log.find(id) {
                    (entry.state, entry.bytes) = (EntryState::Ready, bytes);
                    entry.made_at = now.saturating_sub(Duration::from_millis(age_ms));
                }
            }
            AgentLine::Committed { serial } => self.note_committed(serial, now),
            AgentLine::Failed { error } => self.fail(&error),
            AgentLine::Close => self.close(),
            AgentLine::Active { has_saved } => {
                self.has_saved_behind |= has_saved;
                self.active_at = now;
            }
        }
        self.advance(now);
    }

    /// Another node does what needs nothing of the lost one. Its processes can no longer be told of
    /// a backlog, so none begins again.
    pub fn lose(&mut self, node: u32, now: Duration) {
        let Some(host) = self.members[node as usize].take() else { return };
        let heir = self.members.iter().position(Option::is_some);
        for (_, entry) in self.log.iter_mut().filter(|(_, entry)| entry.node == node) {
            match heir {
                Some(heir) if entry.state == EntryState::Ready && !entry.is_held => {
                    entry.node = heir as u32;
                }
                _ => (entry.state, self.lost_host) = (EntryState::Lost, host.clone()),
            }
        }
        self.close();
        self.advance(now);
    }

    /// Does what has become possible, or is overdue.
    pub fn advance(&mut self, now: Duration) {
        if let Flag::Rising { since, unanswered, .. } = &self.flag
            && (unanswered.is_empty() || self.is_closed || now - *since > RAISE_TIMEOUT)
        {
            self.end_raise(now);
        }
        if self.released < self.log.last() && now - self.pushed_at > WAIT_BEFORE_COPY.start {
            let (after, serial) = (self.released, self.log.last());
            self.released = serial;
            self.tell_holders(after, serial, &Directive::Copy { serial });
        }
        self.commit_next();
        let committed = self.log.committed();
        let later = self.waiters.split_off(&(committed + 1, 0));
        let woken = std::mem::replace(&mut self.waiters, later).into_iter().map(|(_, node)| node);
        BTreeSet::from_iter(woken).into_iter().for_each(|node| self.send(node, Directive::Wake));
        if self.log.last() == 0 {
            self.has_saved |= self.has_saved_behind;
            if matches!(self.flag, Flag::Up) {
                self.lower();
            }
        }
    }

    fn answer(&mut self, node: u32, ticket: u64, query: Query, now: Duration) {
        let begins_backlog = match &query {
            Query::Queue(change) => change.draft.as_ref().is_some_and(|it| it.awaits_close),
            other => matches!(other, Query::Hold { .. }),
        };
        if begins_backlog && !self.is_closed {
            if matches!(self.flag, Flag::Down) && self.members.iter().all(Option::is_some) {
                self.raise(now);
            }
            if let Flag::Rising { parked, .. } = &mut self.flag {
                return parked.push((node, ticket, query));
            }
        }
        let ruling = match self.rule(node, query, now) {
            Ok(Ruling::Wait(_)) | Err(_) if self.has_failed => Ruling::Failed,
            Ok(Ruling::Wait(serial)) | Err(InFlight(serial)) => self.hurry(node, serial),
            Ok(ruling) => ruling,
        };
        self.send(node, Directive::Answer { ticket, ruling });
    }

    fn rule(&mut self, node: u32, query: Query, now: Duration) -> Result<Ruling, InFlight> {
        Ok(match query {
            Query::Look { path } => {
                let places = lineage(&path.0).map(|it| Ok((it.len(), self.log.place(it)?)));
                let mut places = places.collect::<Result<Vec<_>, _>>()?;
                places.retain(|(_, place)| place.serial != 0);
                Ruling::Seen { places, last: self.log.last() }
            }
            Query::Follow { real } => Ruling::Path(self.log.follow(&real.0)?.map(RawPath)),
            Query::List { path } => {
                let with_place = |name: Vec<u8>| {
                    let real = self.log.place(&join(&path.0, &name))?.real;
                    Ok((RawPath(name), real))
                };
                let names = self.log.touched_names(&path.0)?.into_iter();
                Ruling::Listing(names.map(with_place).collect::<Result<_, _>>()?)
            }
            Query::Opened { path, place, .. } if self.log.place(&path.0)? != place => Ruling::Stale,
            Query::Opened { inode, writes, .. } => {
                self.note_open(node, inode, writes);
                Ruling::Done
            }
            Query::Queue(change) => self.queue(node, *change, now)?,
            Query::Hold { id, real, inode, .. } => self.hold(node, id, &real.0, inode, now)?,
            Query::Target { id } => match self.log.find(id) {
                Some((serial, entry)) => {
                    let path = RawPath::from(entry.operation.target());
                    let old = self.log.trace(&path.0, serial, |_| {})?;
                    let old = old.real.filter(|_| old.serial == 0);
                    Ruling::Target { old, serial }
                }
                None => Ruling::Done,
            },
            Query::Cancel { id, inode } => self.cancel(node, id, inode),
            Query::Await { serial } => self.wait_for(serial),
            Query::Settle { path } => self.wait_for(self.log.last_around(&path.0)),
            Query::Progress => {
                let quiet_ms = (now - self.active_at).as_millis() as u64;
                Ruling::Progress { has_saved: self.has_saved, quiet_ms }
            }
        })
    }

    fn queue(
        &mut self,
        node: u32,
        change: QueuedChange,
        now: Duration,
    ) -> Result<Ruling, InFlight> {
        let QueuedChange { id, operation, seen, draft } = change;
        if let Some(&serial) = self.known.get(&id) {
            return Ok(Ruling::Queued(serial));
        }
        for (path, place) in seen {
            if self.log.place(&path.0)? != place {
                return Ok(Ruling::Stale);
            }
        }
        let writers = draft.iter().filter_map(|it| self.open.get(&it.replaces?)).flatten();
        let is_written_elsewhere = writers.into_iter().any(|(&at, &writes)| writes && at != node);
        if !self.takes_operations() || is_written_elsewhere {
            return Ok(Ruling::Refused);
        }
        let awaits_close = draft.as_ref().is_some_and(|it| it.awaits_close);
        let state = if awaits_close { EntryState::Unready } else { EntryState::Ready };
        let is_draft = draft.is_some();
        self.open.extend(draft.map(|it| (it.inode, HashMap::from([(node, true)]))));
        let (is_held, bytes, made_at) = (false, 0, now);
        Ok(self.push(BacklogEntry {
            id,
            operation,
            node,
            is_draft,
            is_held,
            state,
            bytes,
            made_at,
        }))
    }

    fn hold(
        &mut self,
        node: u32,
        id: OperationId,
        real: &[u8],
        inode: u64,
        now: Duration,
    ) -> Result<Ruling, InFlight> {
        let is_refused = !self.takes_operations() || self.is_open_elsewhere(node, inode);
        match self.log.find(id) {
            Some((serial, entry)) if entry.is_held => return Ok(Ruling::Queued(serial)),
            _ if is_refused => return Ok(Ruling::Refused),
            Some((serial, entry)) if entry.state == EntryState::Begun => {
                return Err(InFlight(serial));
            }
            Some((serial, entry)) => {
                (entry.node, entry.is_held, entry.state) = (node, true, EntryState::Unready);
                (self.released, self.pushed_at) = (self.released.min(serial - 1), now);
                self.hurried = self.hurried.min(serial - 1);
                return Ok(Ruling::Queued(serial));
            }
            // It was a draft a moment ago.
            None if self.known.contains_key(&id) => return Ok(Ruling::Stale),
            None => {}
        }
        let Some(path) = self.log.follow(real)? else { return Ok(Ruling::Refused) };
        let (operation, state) = (Operation::Fill { path: RawPath(path) }, EntryState::Unready);
        let (is_draft, is_held, bytes, made_at) = (false, true, 0, now);
        Ok(self.push(BacklogEntry {
            id,
            operation,
            node,
            is_draft,
            is_held,
            state,
            bytes,
            made_at,
        }))
    }

    fn cancel(&mut self, node: u32, id: OperationId, inode: u64) -> Ruling {
        let Some((serial, entry)) = self.log.find(id) else { return Ruling::Stale };
        let (is_plain, target) =
            (entry.state == EntryState::Ready, entry.operation.target().to_vec());
        if !is_plain
            || self.log.last_around(&target) != serial
            || self.is_open_elsewhere(node, inode)
        {
            return Ruling::Refused;
        }
        self.log.remove(serial);
        Ruling::Done
    }

    fn push(&mut self, entry: BacklogEntry) -> Ruling {
        let id = entry.id;
        self.pushed_at = entry.made_at;
        let serial = self.log.push(entry);
        self.known.insert(id, serial);
        Ruling::Queued(serial)
    }

    fn takes_operations(&self) -> bool {
        matches!(self.flag, Flag::Up) && !self.is_closed
    }

    fn is_open_elsewhere(&self, node: u32, inode: u64) -> bool {
        self.open.get(&inode).is_some_and(|nodes| nodes.keys().any(|&at| at != node))
    }

    fn note_open(&mut self, node: u32, inode: u64, writes: bool) {
        if !matches!(self.flag, Flag::Down) {
            *self.open.entry(inode).or_default().entry(node).or_default() |= writes;
        }
    }

    fn wait_for(&self, serial: Serial) -> Ruling {
        if serial > self.log.committed() { Ruling::Wait(serial) } else { Ruling::Done }
    }

    fn hurry(&mut self, node: u32, serial: Serial) -> Ruling {
        self.waiters.insert((serial, node));
        self.tell_holders(self.hurried, serial, &Directive::Hurry { serial });
        self.hurried = self.hurried.max(serial);
        Ruling::Wait(serial)
    }

    fn tell_holders(&mut self, after: Serial, last: Serial, directive: &Directive) {
        let unready = self.log.between(after, last).filter(|it| it.state == EntryState::Unready);
        for holder in BTreeSet::from_iter(unready.map(|entry| entry.node)) {
            self.send(holder, directive.clone());
        }
    }

    fn raise(&mut self, now: Duration) {
        self.round += 1;
        debug!("backlog {} is about to begin", self.round);
        let unanswered = (0..self.members.len() as u32).collect();
        self.flag = Flag::Rising { since: now, unanswered, parked: Vec::new() };
        self.broadcast(&Directive::Raise { round: self.round });
    }

    fn end_raise(&mut self, now: Duration) {
        let Flag::Rising { unanswered, parked, .. } = std::mem::replace(&mut self.flag, Flag::Up)
        else {
            return;
        };
        if unanswered.is_empty() {
            self.outlet.report(Report::Backlog { is_waiting: true });
        } else {
            debug!("{} nodes have not answered, so the files go straight", unanswered.len());
        }
        for (node, ticket, query) in parked {
            match unanswered.is_empty() {
                true => self.answer(node, ticket, query, now),
                false => self.send(node, Directive::Answer { ticket, ruling: Ruling::Refused }),
            }
        }
    }

    fn lower(&mut self) {
        debug!("backlog {} has ended", self.round);
        self.flag = Flag::Down;
        self.open.clear();
        self.known.clear();
        self.outlet.report(Report::Backlog { is_waiting: false });
        self.broadcast(&Directive::Lower);
    }

    /// Sends the first operations to their node, if they are ready and none is under way.
    fn commit_next(&mut self) {
        let first = self.log.iter().next().map(|(_, it)| (it.node, it.state));
        match first.filter(|_| !self.has_failed) {
            Some((node, EntryState::Ready)) => {
                let is_due = |(_, it): &(_, &mut BacklogEntry)| {
                    (it.node, it.state) == (node, EntryState::Ready)
                };
                let begin = |(serial, entry): (_, &mut BacklogEntry)| {
                    entry.state = EntryState::Begun;
                    (serial, entry.operation.clone())
                };
                let due = self.log.iter_mut().take_while(is_due).take(MOST_COMMITS_AT_ONCE);
                let batch = Directive::Commit(due.map(begin).collect());
                self.send(node, batch);
            }
            Some((_, EntryState::Lost)) => {
                self.fail(&format!(
                    "the agent on {} was lost with undrained files",
                    self.lost_host
                ));
            }
            _ => {}
        }
    }

    fn note_committed(&mut self, serial: Serial, now: Duration) {
        while self.log.last() != 0 && self.log.committed() < serial {
            let Some(entry) = self.log.remove(self.log.committed() + 1) else { return };
            self.save.add(&entry);
            self.has_saved |= entry.bytes > 0;
            let next_at = self.log.iter().next().map(|(_, next)| next.made_at);
            if next_at.is_none_or(|at| at > self.save.made_at + PAUSE_BETWEEN_SAVES)
                && let Some(text) = std::mem::take(&mut self.save).line(now)
            {
                self.outlet.report(Report::Notice { text });
            }
        }
    }

    fn close(&mut self) {
        if !std::mem::replace(&mut self.is_closed, true) {
            self.broadcast(&Directive::Close);
        }
    }

    fn fail(&mut self, cause: &str) {
        if std::mem::replace(&mut self.has_failed, true) {
            return;
        }
        self.is_closed = true;
        let error = format!(
            "{cause}. Nothing that the job did after that has reached the shared folder, so it \
             can resume from what is there."
        );
        self.outlet.report(Report::Stop { error });
        let real = |(serial, entry): (Serial, &BacklogEntry)| {
            let draft = entry.operation.paths().next().filter(|_| entry.is_draft)?;
            self.log.trace(draft, serial, |_| {}).ok()?.real
        };
        let mut drafts = Vec::from_iter(self.log.iter().filter_map(real));
        for node in 0..self.members.len() {
            if self.members[node].is_some() {
                self.send(node as u32, Directive::Fail { drafts: std::mem::take(&mut drafts) });
            }
        }
    }

    fn send(&mut self, node: u32, directive: Directive) {
        if self.members[node as usize].is_some() {
            self.outlet.send(node, &SequencerLine { committed: self.log.committed(), directive });
        }
    }

    fn broadcast(&mut self, directive: &Directive) {
        (0..self.members.len() as u32).for_each(|node| self.send(node, directive.clone()));
    }
}
