//! Gets a small file that no pack has: from this node, from its owner, or first-hand.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Instant;

use rustix::fd::BorrowedFd;
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::counters::Counter;
use stoker_protocol::datasets::names::{Facts, Finding};
use stoker_protocol::datasets::spool::{Deposit, Spool};
use stoker_protocol::datasets::state::CheckTime;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::datasets::{first_turn, is_code, owner};
use stoker_protocol::frames::{Request, Served};
use stoker_protocol::tuning::{MOST_NODES_ASKED_DIRECTLY, SMALL_FILE_BYTES};

use super::Dataset;
use super::file::{LiveContents, LiveFile};
use super::link::DatasetLink;
use super::names::Known;
use crate::sys::files::{read_exact_at, zeroed};

/// What the cache has to say of a path, before it is opened.
pub enum CacheLookup {
    Served(LiveFile),
    /// If it turns out to be a small file, the caller gives it to `Dataset::read_first_hand`.
    FirstHand(Instant),
    NotServed,
}

pub fn is_small(status: &Status) -> bool {
    status.kind().is_file() && (1..=SMALL_FILE_BYTES).contains(&status.size)
}

impl Dataset {
    /// `known` is what `stat` would say of `path`, which the file must agree with.
    pub fn find_small(&'static self, path: &[u8], known: Option<&Status>) -> CacheLookup {
        let Some((link, _)) = self.horizon().filter(|(link, _)| !link.owners.is_empty()) else {
            return CacheLookup::NotServed;
        };
        let agrees = |status: &Status| known.is_none_or(|it| it.identity() == status.identity());
        let file = match self.known_target(path) {
            Some(Known::Present(it)) if it.record.place.load(Acquire) != 0 => {
                let (status, at) = (it.record.facts.status, it.record.place.load(Acquire));
                let is_usable = agrees(&status) && it.record.facts.entry().is_none();
                is_usable.then(|| {
                    link.count_read(Counter::LocalReads);
                    LiveFile::new(self, path, status, it.checked, LiveContents::InTable { at })
                })
            }
            Some(Known::Present(it)) if !is_small(&it.record.facts.status) => None,
            Some(Known::Real) => None,
            _ if self.is_read_first_hand(link) => {
                return CacheLookup::FirstHand(Instant::now());
            }
            _ => self.ask_for_small(link, path, agrees),
        };
        file.inspect(|it| link.counters.add(Counter::CacheBytes, it.status().size))
            .map_or(CacheLookup::NotServed, CacheLookup::Served)
    }

    /// Every node reads the same files of an environment.
    pub fn is_read_first_hand(&self, link: &DatasetLink) -> bool {
        !self.is_environment && link.spool.is_some_and(Spool::wants_deposits)
    }

    /// Reads all of the small file `real`, for this process and for its owner. It was opened after
    /// `checked`.
    pub fn read_first_hand(
        &'static self,
        path: &[u8],
        (real, status): (BorrowedFd, Status),
        (start, checked): (Instant, CheckTime),
    ) -> Option<LiveFile> {
        let (link, key) = (self.link()?, self.keys.target(path));
        let mut finding = zeroed(size_of::<Finding>() + status.size as usize).ok()?;
        read_exact_at(real, &mut finding[size_of::<Finding>()..], 0).ok()?;
        status.still_describes(real).then_some(())?;
        let facts = Facts::new(key, status.portable(self.device()), None);
        Finding::seal_in_place(facts, checked.flipped(checked), &mut finding);
        let (node, absolute) = (owner(link.owners, &key)?, &self.absolute(path));
        link.spool?.put(Deposit { node, made: checked, path: absolute, finding: &finding });
        link.count_read(Counter::LocalReads);
        link.counters.add(Counter::FirstHandBytes, status.size);
        link.counters.add(Counter::CacheBytes, status.size);
        count_wait(link, start);
        Some(LiveFile::new(self, path, status, checked, LiveContents::Fetched(finding)))
    }

    fn ask_for_small(
        &'static self,
        link: &DatasetLink,
        path: &[u8],
        agrees: impl Fn(&Status) -> bool,
    ) -> Option<LiveFile> {
        let (key, own_node, client) = (self.keys.target(path), link.client.own_node, &link.client);
        let (start, horizon, mut reply) = (Instant::now(), link.state.horizon(), Vec::new());
        // This node's agent gets a file once for all of its processes, and spares them connections.
        let is_relayed =
            self.is_environment || is_code(path) || client.health.len() > MOST_NODES_ASKED_DIRECTLY;
        let turn = first_turn(&key, link.owners.len());
        let holders = [0, 1].map(|rank| link.owners[(turn + rank) % link.owners.len()]);
        let mut nodes = is_relayed.then_some(own_node).into_iter().chain(holders);
        let body = &self.absolute(path);
        let (node, served) = nodes.find_map(|node| {
            let question = Question { verb: Request::OPEN_SMALL, body, ..Question::default() };
            let served = client.ask(node, question, Reply::Any(&mut reply));
            (served.is_some() || client.is_usable(node)).then_some((node, served))
        })?;
        let (served, intact) = (served?, Finding::take(&mut &reply[..]));
        let Some((found, contents)) = intact.filter(|it| it.0.facts.key == key) else {
            link.counters.add(Counter::DamagedReplies, 1);
            return None;
        };
        let (status, checked) = (found.facts.status, found.age.flipped(horizon.now));
        let is_wanted =
            |spool: &&Spool| node != own_node && (contents.is_empty() || spool.wants_replicas());
        if let Some(spool) = link.spool.filter(is_wanted) {
            spool.put(Deposit { node: own_node, made: horizon.now, path: body, finding: &reply });
        }
        let is_current = horizon.admits(checked) && !link.state.is_changed(status.inode);
        (is_current
            && is_small(&status)
            && status.size == contents.len() as u64
            && agrees(&status))
        .then_some(())?;
        let is_local = node == own_node && (!is_relayed || holders[0] == own_node);
        link.count_read(if is_local { Counter::LocalReads } else { Counter::RemoteReads });
        if served == Served::Fetched {
            count_wait(link, start);
        }
        let (status, checked) = (status.localised(self.device()), horizon.with_grace(checked));
        Some(LiveFile::new(self, path, status, checked, LiveContents::Fetched(reply)))
    }
}

fn count_wait(link: &DatasetLink, start: Instant) {
    link.counters.add(Counter::WaitedReads, 1);
    if let Some(spool) = link.spool {
        spool.waited_us.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
    }
}
