//! The files of a pack's partitions: this node's copies, and the shared pack's own.

use std::num::NonZeroU64;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::fs::{Advice, fadvise};
use stoker_format::Partition;
use stoker_format::blocks::Extent;
use stoker_protocol::counters::Counter;
use stoker_protocol::routes::{NOBODY, Route};
use stoker_protocol::tuning::FADVISE_BYTES;

use crate::store::agent::{Agent, ReadCounters};
use crate::store::local_copy::LocalCopy;
use crate::store::staged;
use crate::sys::files::{open_in, read_exact_at};
use crate::sys::internal::CachedFd;
use crate::{Errno, Result};

pub struct Partitions {
    pub records: &'static [Partition],
    states: Vec<PartitionFiles>,
    pub agent: Option<Agent>,
    pub shared: Vec<u8>,
    pub counters: ReadCounters,
}

struct PartitionFiles {
    /// The mapped copy, once this process has seen that it is verified.
    verified: AtomicPtr<u8>,
    length: usize,
    local: OnceBox<LocalCopy>,
    local_file: CachedFd,
    shared_file: CachedFd,
}

impl Partitions {
    pub fn new(
        records: &'static [Partition],
        agent: Option<Agent>,
        shared: Vec<u8>,
        counters: ReadCounters,
    ) -> Self {
        let state = |record: &Partition| PartitionFiles {
            verified: AtomicPtr::new(null_mut()),
            length: record.length as usize,
            local: OnceBox::new(),
            local_file: CachedFd::default(),
            shared_file: CachedFd::default(),
        };
        Self { records, states: records.iter().map(state).collect(), agent, shared, counters }
    }

    #[inline]
    pub fn verified(&self, partition: u32) -> Option<&[u8]> {
        let state = self.states.get(partition as usize)?;
        let start = state.verified.load(Relaxed);
        // SAFETY: `is_verified` stored the start of that many bytes, which stay mapped.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, state.length) })
    }

    #[inline]
    pub fn prefetch(&self, partition: u32, offset: u32, bytes: u64) {
        let start =
            self.verified(partition).and_then(|it| it.get(offset as usize..)).unwrap_or_default();
        staged::prefetch(&start[..start.len().min(bytes as usize)]);
    }

    /// Whether `extent` lies in a verified copy, and now fills `out`.
    #[inline]
    pub fn copy_verified(&self, extent: Extent, out: &mut [u8]) -> bool {
        let (partition, offset) = (extent.partition, extent.bytes.start as u64);
        let Some(mapped) = self.verified(partition) else {
            return self.is_verified(partition) && self.read_local(partition, offset, out);
        };
        staged::copy(&mapped[extent.bytes], out, self.counters, |out| {
            self.pread_local(partition, offset, out)
        });
        true
    }

    #[inline(never)]
    pub fn is_verified(&self, partition: u32) -> bool {
        let local = self.local(partition, 0).filter(|local| local.trailer.is_verified());
        let state = &self.states[partition as usize];
        if let Some(whole) = local.filter(|_| self.verified(partition).is_none())
            && let Some(bytes) = whole.bytes(0..state.length as u64)
        {
            state.verified.store(bytes.as_ptr().cast_mut(), Relaxed);
        }
        local.is_some()
    }

    /// Whether the bytes are on this node, and now fill `out`. They may be unverified.
    #[inline(never)]
    pub fn read_local(&self, partition: u32, offset: u64, out: &mut [u8]) -> bool {
        let range = offset..offset + out.len() as u64;
        let Some(local) = self.local(partition, offset) else { return false };
        let by_call = |out: &mut [u8]| self.pread_local(partition, offset, out);
        match local.bytes(range.clone()) {
            Some(mapped) => {
                staged::copy(mapped, out, self.counters, by_call);
                true
            }
            None => local.trailer.has(&range) && by_call(out),
        }
    }

    /// `None` too if the agent has not begun the copy yet.
    fn local(&self, partition: u32, offset: u64) -> Option<&LocalCopy> {
        let state = self.states.get(partition as usize)?;
        state.local.get().or_else(|| {
            let map = || LocalCopy::map(&self.open_local(partition)?, state.length as u64);
            let is_held = self.is_held_here(partition, offset);
            is_held.then(|| state.local.get_or_try_init(|| map().map(Box::new)).ok())?
        })
    }

    pub fn route(&self, partition: u32, offset: u64) -> Route {
        self.agent.as_ref().map_or([NOBODY; 2], |agent| agent.routes.route(partition, offset))
    }

    fn is_held_here(&self, partition: u32, offset: u64) -> bool {
        let own_node = self.agent.as_ref().map(|agent| agent.routes.own_node);
        own_node.is_some_and(|node| self.route(partition, offset).contains(&node))
    }

    /// The counter for where a file is meant to come from.
    pub fn planned_source(&self, partition: u32, offset: u64) -> Counter {
        match self.route(partition, offset)[0] {
            NOBODY => Counter::SharedReads,
            _ if self.is_held_here(partition, offset) => Counter::LocalReads,
            _ => Counter::RemoteReads,
        }
    }

    /// Has the kernel fetch `extent` in the background, if it is to come from the shared pack.
    pub fn readahead(&self, Extent { partition, bytes }: Extent) {
        let unplaced = |&at: &usize| self.route(partition, at as u64)[0] == NOBODY;
        let mut hints = bytes.clone().step_by(FADVISE_BYTES).filter(unplaced).peekable();
        if hints.peek().is_some() {
            let _ = self.with_shared(partition, |file| {
                hints.try_for_each(|at| {
                    let length = NonZeroU64::new(FADVISE_BYTES.min(bytes.end - at) as u64);
                    fadvise(file, at as u64, length, Advice::WillNeed)
                })
            });
        }
    }

    pub fn with_shared<T>(
        &self,
        partition: u32,
        work: impl FnMut(BorrowedFd) -> Result<T>,
    ) -> Result<T> {
        let open = || open_in(&self.shared, &self.records[partition as usize].file_name());
        self.states[partition as usize].shared_file.with(open, work)
    }

    pub fn with_local<T>(
        &self,
        partition: u32,
        work: impl FnMut(BorrowedFd) -> Result<T>,
    ) -> Result<T> {
        self.states[partition as usize].local_file.with(|| self.open_local(partition), work)
    }

    fn pread_local(&self, partition: u32, offset: u64, out: &mut [u8]) -> bool {
        self.with_local(partition, |file| read_exact_at(file, out, offset)).is_ok()
    }

    fn open_local(&self, partition: u32) -> Result<OwnedFd> {
        let folder = &self.agent.as_ref().ok_or(Errno::NOENT)?.folder;
        open_in(folder, &self.records[partition as usize].file_name())
    }
}
