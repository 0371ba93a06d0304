//! One version of a file or folder in a dataset, as an open descriptor reads it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::fd::OwnedFd;
use rustix::fs::{self, Mode, OFlags};
use stoker_protocol::datasets::names::{Finding, NameRecord};
use stoker_protocol::datasets::state::CheckTime;
use stoker_protocol::datasets::status::Status;

use super::Dataset;
pub use super::large_file::LargeFileReader;
use super::names::{Known, Sighting};
use crate::store::node::Inode;
use crate::store::outputs::undrained::UndrainedReader;
use crate::sys::files::read_exact_at;
use crate::{Errno, Result};

pub struct LiveFile {
    pub dataset: &'static Dataset,
    /// A `CheckTime`, or one of the constants below.
    checked: AtomicU64,
    /// The kernel has the real file behind its descriptors, and not a placeholder or a copy.
    pub is_real: AtomicBool,
    subject: Subject,
}

/// The kernel answers for it from now on.
const GIVEN_UP: u64 = 0;
/// A lock was taken, after which a program expects to see what others have written.
const LOCKED: u64 = 1;
/// Its path leads elsewhere now, so it keeps its version for good.
const ORPHANED: u64 = 2;

enum Subject {
    Packed(Inode, &'static NameRecord),
    Other(Box<(Vec<u8>, Status, LiveContents)>),
}

pub enum LiveContents {
    InTable {
        at: u64,
    },
    /// A finding, and then the bytes.
    Fetched(Vec<u8>),
    Large(LargeFileReader),
    Undrained(UndrainedReader),
    Folder,
    /// It is empty, or is read by the kernel.
    Unread,
}

impl LiveFile {
    #[inline]
    pub fn packed(dataset: &'static Dataset, node: Inode, sighting: Sighting) -> Self {
        let (checked, subject) =
            (sighting.checked.0.into(), Subject::Packed(node, sighting.record));
        Self { dataset, checked, is_real: false.into(), subject }
    }

    pub fn new(
        dataset: &'static Dataset,
        path: &[u8],
        status: Status,
        checked: CheckTime,
        contents: LiveContents,
    ) -> Self {
        let subject = Subject::Other(Box::new((path.into(), status, contents)));
        Self { dataset, checked: checked.0.into(), is_real: false.into(), subject }
    }

    #[inline]
    pub fn status(&self) -> &Status {
        match &self.subject {
            Subject::Packed(_, record) => &record.facts.status,
            Subject::Other(other) => &other.1,
        }
    }

    #[inline]
    pub fn node(&self) -> Option<Inode> {
        if let Subject::Packed(node, _) = self.subject { Some(node) } else { None }
    }

    #[inline]
    pub fn contents(&self) -> Option<&LiveContents> {
        if let Subject::Other(other) = &self.subject { Some(&other.2) } else { None }
    }

    #[inline]
    pub fn undrained(&self) -> Option<&UndrainedReader> {
        if let LiveContents::Undrained(reader) = self.contents()? { Some(reader) } else { None }
    }

    pub fn is_packed_sample(&self) -> bool {
        matches!(self.subject, Subject::Packed(_, record) if record.follows_folder())
    }

    /// Below the dataset's root.
    pub fn path(&self) -> Vec<u8> {
        match &self.subject {
            Subject::Packed(node, _) => node.pack.index.path(node.id),
            Subject::Other(other) => other.0.clone(),
        }
    }

    pub fn checked(&self) -> CheckTime {
        CheckTime(self.checked.load(Relaxed))
    }

    /// Whether it is known to be the real file's version still, without a further look.
    #[inline]
    pub fn holds(&self) -> bool {
        if self.undrained().is_some() {
            return !self.is_real.load(Relaxed);
        }
        self.dataset.horizon().is_some_and(|(link, horizon)| {
            horizon.admits(self.checked()) && !link.state.is_changed(self.status().inode)
        })
    }

    /// Looks again. `real` is its descriptor, if that leads to the real file.
    #[cold]
    pub fn holds_still(&self, real: impl FnOnce() -> Option<Status>) -> bool {
        let (checked, status) = (self.checked.load(Relaxed), self.status());
        let Some(link) =
            self.dataset.link().filter(|_| checked != GIVEN_UP && self.undrained().is_none())
        else {
            return false;
        };
        if checked == ORPHANED || link.state.is_changed(status.inode) {
            return checked == ORPHANED;
        }
        let is_same = |now: &Status| now.identity() == status.identity();
        let now = link.state.horizon().now;
        let by_agents = (checked != LOCKED).then(|| self.dataset.look_up(&self.path(), true));
        let checked = match by_agents {
            Some(Known::Present(it)) if is_same(&it.record.facts.status) => it.checked,
            _ if real().is_some_and(|now| is_same(&now)) => now,
            _ => return false,
        };
        self.checked.store(checked.0, Relaxed);
        true
    }

    pub fn give_up(&self) {
        self.checked.store(GIVEN_UP, Relaxed);
    }

    pub fn is_given_up(&self) -> bool {
        self.checked.load(Relaxed) == GIVEN_UP
    }

    pub fn note_lock(&self) {
        _ = self.checked.fetch_update(Relaxed, Relaxed, |it| (it > ORPHANED).then_some(LOCKED));
    }

    pub fn note_orphaned(&self) {
        self.checked.store(ORPHANED, Relaxed);
    }

    pub fn is_orphaned(&self) -> bool {
        self.checked.load(Relaxed) == ORPHANED
    }

    /// For a file that is not packed. `out` must not reach past the end. EAGAIN if the caller is to
    /// read the real file.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let link = || self.dataset.link().ok_or(Errno::AGAIN);
        match self.contents().ok_or(Errno::BADF)? {
            LiveContents::Folder => Err(Errno::ISDIR),
            LiveContents::Unread if self.is_real.load(Relaxed) => Err(Errno::AGAIN),
            _ if out.is_empty() => Ok(()),
            LiveContents::InTable { at } => {
                link()?.with_contents(|it| read_exact_at(it, out, at + offset))
            }
            LiveContents::Fetched(finding) => {
                out.copy_from_slice(
                    &finding[size_of::<Finding>() + offset as usize..][..out.len()],
                );
                Ok(())
            }
            LiveContents::Large(large) => large.read(link()?, offset, out).ok_or(Errno::AGAIN),
            LiveContents::Undrained(reader) => reader.read(offset, out).ok_or(Errno::AGAIN),
            LiveContents::Unread => Err(Errno::AGAIN),
        }
    }

    /// `None` if its path leads to another file now.
    pub fn open_real(&self, access: OFlags) -> Result<Option<OwnedFd>> {
        if let Some(reader) = self.undrained() {
            return reader.open_real().map(Some);
        }
        let flags = access | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let real = match fs::open(self.dataset.absolute(&self.path()), flags, Mode::empty()) {
            Err(error) if stoker_protocol::client::is_transient(error) => return Err(error),
            opened => opened.ok(),
        };
        let is_same = |real: &OwnedFd| {
            fs::fstat(real).is_ok_and(|now| Status::from(now).inode == self.status().inode)
        };
        Ok(real.filter(|real| is_same(real) && fs::fcntl_setfl(real, OFlags::empty()).is_ok()))
    }
}
