//! One attempt at a block's stored bytes: from this node's copy, then from the nodes of their
//! route, then from the shared pack. It moves on by itself from a source that does not answer.

use std::cell::Cell;

use stoker_format::blocks::{Storage, Unreadable};
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::counters::Counter;
use stoker_protocol::frames::{Request, Served};
use stoker_protocol::routes::NOBODY;

use crate::store::partitions::Partitions;
use crate::sys::files::read_exact_at;
use crate::{Errno, Result};

/// Where a read came from.
#[derive(Clone, Copy)]
pub struct Provenance {
    /// Of the farthest place.
    pub counter: Counter,
    pub has_waited: bool,
}

pub struct Sources<'a> {
    partitions: &'a Partitions,
    /// After damage, so many sources are passed over.
    skipped: usize,
    used_a_node: Cell<bool>,
    provenance: Cell<Provenance>,
    error: Cell<Option<Errno>>,
}

impl From<Counter> for Provenance {
    #[inline]
    fn from(counter: Counter) -> Self {
        Self { counter, has_waited: false }
    }
}

impl<'a> Sources<'a> {
    pub fn first(partitions: &'a Partitions) -> Self {
        let provenance = Cell::new(Counter::LocalReads.into());
        Self { partitions, skipped: 0, used_a_node: false.into(), provenance, error: None.into() }
    }

    /// Uses nothing but the shared pack.
    pub fn last(partitions: &'a Partitions) -> Self {
        Self { skipped: usize::MAX, ..Self::first(partitions) }
    }

    /// `None` if this attempt has used nothing but the shared pack.
    pub fn next(self) -> Option<Self> {
        let next = Self { skipped: self.skipped + 1, ..Self::first(self.partitions) };
        self.used_a_node.get().then_some(next)
    }

    pub fn is_retry(&self) -> bool {
        self.skipped > 0
    }

    pub fn provenance(&self) -> Provenance {
        self.provenance.get()
    }

    pub fn error(&self) -> Option<Errno> {
        self.error.get()
    }

    fn read_on_one_route(&self, partition: u32, offset: u64, out: &mut [u8]) -> Result<()> {
        let partitions = self.partitions;
        if self.skipped == 0 && partitions.read_local(partition, offset, out) {
            self.used_a_node.set(true);
            return Ok(());
        }
        let route = partitions.route(partition, offset).into_iter();
        for node in route.skip(self.skipped.saturating_sub(1)).filter(|&node| node != NOBODY) {
            if self.ask(node, partition, offset, out).is_some() {
                self.used_a_node.set(true);
                return Ok(());
            }
            partitions.counters.add(Counter::Failovers, 1);
        }
        self.note(Counter::SharedReads, false);
        partitions.counters.add(Counter::SharedBytes, out.len() as u64);
        partitions.with_shared(partition, |file| read_exact_at(file, out, offset))
    }

    fn ask(&self, node: u32, partition: u32, offset: u64, out: &mut [u8]) -> Option<()> {
        let agent = self.partitions.agent.as_ref()?;
        let item = self.partitions.records[partition as usize].digest;
        let question = Question::for_bytes(Request::READ, item, offset, out);
        let served = agent.client.ask(node, question, Reply::Exactly(out))?;
        let counter = match served {
            Served::PassedThrough => Counter::SharedReads,
            _ if node == agent.routes.own_node => Counter::LocalReads,
            _ => Counter::RemoteReads,
        };
        self.note(counter, served == Served::Fetched);
        Some(())
    }

    fn note(&self, counter: Counter, has_waited: bool) {
        let before = self.provenance.get();
        let (counter, has_waited) = (before.counter.max(counter), before.has_waited || has_waited);
        self.provenance.set(Provenance { counter, has_waited });
    }
}

impl Storage for Sources<'_> {
    #[inline]
    fn staged(&self, partition: u32) -> Option<&[u8]> {
        self.partitions.verified(partition).filter(|_| self.skipped != usize::MAX)
    }

    fn read(
        &self,
        partition: u32,
        mut offset: u64,
        mut out: &mut [u8],
    ) -> std::result::Result<(), Unreadable> {
        // The next block of a copy that has been verified since needs no check.
        self.partitions.is_verified(partition);
        let agent = self.partitions.agent.as_ref();
        while !out.is_empty() {
            let left = out.len() as u64;
            let length =
                agent.map_or(left, |it| it.routes.bytes_on_one_route(partition, offset, left));
            let part = out.split_off_mut(..length as usize).ok_or(Unreadable)?;
            let read = self.read_on_one_route(partition, offset, part);
            read.map_err(|error| self.error.set(Some(error))).map_err(|()| Unreadable)?;
            offset += length;
        }
        Ok(())
    }
}
