//! What a path in a dataset is, as far as the agents know. Paths are below the dataset's root.

use std::sync::atomic::Ordering::Acquire;

use stoker_format::layout::MAX_NAME_BYTES;
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::datasets::names::{Facts, MISSING, NameRecord};
use stoker_protocol::datasets::state::{CheckTime, Horizon};
use stoker_protocol::datasets::status::Status;
use stoker_protocol::datasets::{NameKey, is_code, split};
use stoker_protocol::frames::Request;

use super::Dataset;
use super::link::DatasetLink;
use crate::store::node::Inode;
use crate::{Errno, Result};

/// A record that holds now.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub record: &'static NameRecord,
    /// With the grace that an open file gets.
    pub checked: CheckTime,
}

#[derive(Clone, Copy)]
pub enum Known {
    Present(Sighting),
    Missing,
    /// Only the kernel can tell.
    Real,
}

impl Known {
    pub fn facts(self) -> Option<&'static Facts> {
        if let Self::Present(it) = self { Some(&it.record.facts) } else { None }
    }
}

impl Dataset {
    /// `None` while the job may have changed this dataset without this node's knowing.
    #[inline]
    pub fn horizon(&self) -> Option<(&'static DatasetLink, Horizon)> {
        let link = self.link()?;
        let horizon = link.state.horizon();
        (horizon.is_tracked || self.mount.is_some()).then_some((link, horizon))
    }

    /// What `lstat` would find, if that is at hand. Any spelling will do, since only one has a record.
    #[inline]
    pub fn at_hand(&self, path: &[u8]) -> Option<Sighting> {
        let (link, horizon) = self.horizon()?;
        let record = link.names.record(&self.keys.name(path))?;
        if let Some(pack) = self.mount.and_then(|mount| mount.opened_pack()) {
            pack.prefetch(record);
        }
        let checked = horizon.with_grace(link.names.checked(record, horizon)?);
        (record.facts.has_status() && !link.state.is_changed(record.facts.status.inode))
            .then_some(Sighting { record, checked })
    }

    /// `None` if this node has not looked, or not lately.
    pub fn known(&self, path: &[u8], follows: bool) -> Option<Known> {
        let Some((link, horizon)) = self.horizon() else { return Some(Known::Real) };
        let judge = |key| judge(link, horizon, &key);
        match judge(self.keys.name(path)) {
            Some(Known::Present(it)) if follows && it.record.facts.is_link() => {
                judge(self.keys.target(path))
            }
            None if self.is_absent(link, horizon, path) => Some(Known::Missing),
            None if follows => judge(self.keys.target(path)),
            known => known,
        }
    }

    /// What is known of `path` as a file that was opened, and so of its contents.
    pub fn known_target(&self, path: &[u8]) -> Option<Known> {
        let Some((link, horizon)) = self.horizon() else { return Some(Known::Real) };
        judge(link, horizon, &self.keys.target(path))
    }

    pub fn look_up(&self, path: &[u8], follows: bool) -> Known {
        let ask = || {
            // In a starved first epoch, a file's reader is about to look at it anyway.
            let link =
                self.link().filter(|it| self.mount.is_some() || !self.is_read_first_hand(it))?;
            let body = &self.absolute(path);
            let question = Question { verb: Request::LOOK_UP, body, ..Question::default() };
            link.client.ask(link.client.own_node, question, Reply::Exactly(&mut []))?;
            self.known(path, follows)
        };
        self.known(path, follows).or_else(ask).unwrap_or(Known::Real)
    }

    /// A job may learn of a new file from elsewhere, and would fail if it were denied for a minute. So
    /// only the search for code, and a mere look at a mount, take a missing name on trust.
    pub fn trusts_absence(&self, path: &[u8], is_opened: bool) -> bool {
        let source = self.mount.and_then(|mount| mount.source.as_ref());
        self.is_environment
            || is_code(path)
            || source.is_some_and(|source| source.is_environment || !is_opened)
    }

    /// From the kernel if need be.
    pub fn status(&self, path: &[u8], follows: bool) -> Result<Status> {
        match self.look_up(path, follows) {
            Known::Present(it) => Ok(it.record.facts.status),
            Known::Missing if self.trusts_absence(path, false) => Err(Errno::NOENT),
            _ if follows => rustix::fs::stat(self.absolute(path)).map(Status::from),
            _ => rustix::fs::lstat(self.absolute(path)).map(Status::from),
        }
    }

    /// What `lstat` finds at a path that is to be changed. `None` if only its last name is missing.
    pub fn status_for_change(&self, absolute: &[u8]) -> Result<Option<Status>> {
        let (path, needs_folder) = (self.relative(absolute), absolute.ends_with(b"/"));
        match self.status(path, needs_folder) {
            Err(Errno::NOENT) if !needs_folder => self.status(split(path).0, true).map(|_| None),
            Ok(found) if needs_folder && !found.kind().is_dir() => Err(Errno::NOTDIR),
            found => found.map(Some),
        }
    }

    /// The entry of the pack that is the same as what `facts` describe.
    #[inline]
    pub fn packed(&self, facts: &Facts) -> Option<Inode> {
        Inode::new(self.mount?, facts.entry()?).ok()
    }

    /// Whether the nearest folder that has been swept lacks the way to `path`.
    fn is_absent(&self, link: &DatasetLink, horizon: Horizon, mut path: &[u8]) -> bool {
        while !path.is_empty() && link.names.find(&self.keys.name(path)).is_none() {
            let name;
            (path, name) = split(path);
            if name.len() > MAX_NAME_BYTES {
                return false;
            }
            let folder = link.names.folder(&self.keys.folder(path));
            if let Some(folder) =
                folder.filter(|it| it.is_fresh(horizon) && it.is_complete.load(Acquire) != 0)
            {
                let inode = folder.inode.load(Acquire);
                return inode != 0 && !link.state.is_changed(inode);
            }
        }
        false
    }
}

fn judge(link: &DatasetLink, horizon: Horizon, key: &NameKey) -> Option<Known> {
    let record = link.names.record(key)?;
    let (checked, facts) =
        (horizon.with_grace(link.names.checked(record, horizon)?), &record.facts);
    Some(match facts.status.mode {
        _ if link.state.is_changed(facts.status.inode) => Known::Real,
        MISSING => Known::Missing,
        _ if facts.has_status() => Known::Present(Sighting { record, checked }),
        _ => Known::Real,
    })
}
