//! The operations that wait, and what the job sees through them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use stoker_protocol::datasets::below;
use stoker_protocol::outputs::{Holder, Operation, OperationId, Place, Serial};

pub struct BacklogEntry {
    pub id: OperationId,
    pub operation: Operation,
    /// It carries the operation out, since its file system client knows the names best.
    pub node: u32,
    pub is_draft: bool,
    /// That node has the contents.
    pub is_held: bool,
    pub state: EntryState,
    pub bytes: u64,
    /// When the job made it, or closed its file.
    pub made_at: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EntryState {
    /// Its file is open, or is being copied.
    Unready,
    Ready,
    Begun,
    Lost,
}

#[derive(Default)]
pub struct OperationLog {
    entries: BTreeMap<Serial, BacklogEntry>,
    by_path: BTreeMap<Vec<u8>, BTreeSet<Serial>>,
    by_id: HashMap<OperationId, Serial>,
    issued: Serial,
}

/// The real folder is changing under a path, so there is no answer until this operation is done.
pub struct InFlight(pub Serial);

/// The folders on the way to `path`, and then itself.
pub fn lineage(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let slashes = path.iter().enumerate().skip(1).filter(|(_, byte)| **byte == b'/');
    slashes.map(|(at, _)| &path[..at]).chain([path])
}

/// `path`, once `from` has become `to`. `None` if it is not within `from`.
fn moved(path: &[u8], from: &[u8], to: &[u8]) -> Option<Vec<u8>> {
    below(from, path).map(|_| [to, &path[from.len()..]].concat())
}

impl OperationLog {
    pub fn push(&mut self, entry: BacklogEntry) -> Serial {
        self.issued += 1;
        for path in entry.operation.paths() {
            self.by_path.entry(path.into()).or_default().insert(self.issued);
        }
        self.by_id.insert(entry.id, self.issued);
        self.entries.insert(self.issued, entry);
        self.issued
    }

    pub fn remove(&mut self, serial: Serial) -> Option<BacklogEntry> {
        let entry = self.entries.remove(&serial)?;
        for path in entry.operation.paths() {
            if self.by_path.get_mut(path).is_some_and(|it| it.remove(&serial) && it.is_empty()) {
                self.by_path.remove(path);
            }
        }
        self.by_id.remove(&entry.id);
        Some(entry)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Serial, &BacklogEntry)> {
        self.entries.iter().map(|(&serial, entry)| (serial, entry))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Serial, &mut BacklogEntry)> {
        self.entries.iter_mut().map(|(&serial, entry)| (serial, entry))
    }

    pub fn between(&self, after: Serial, last: Serial) -> impl Iterator<Item = &BacklogEntry> {
        self.entries.range(after + 1..).take_while(move |it| *it.0 <= last).map(|it| it.1)
    }

    pub fn find(&mut self, id: OperationId) -> Option<(Serial, &mut BacklogEntry)> {
        let serial = *self.by_id.get(&id)?;
        Some((serial, self.entries.get_mut(&serial)?))
    }

    /// Of those that wait, or 0.
    pub fn last(&self) -> Serial {
        self.entries.last_key_value().map_or(0, |(&serial, _)| serial)
    }

    /// Everything up to this is done.
    pub fn committed(&self) -> Serial {
        self.entries.first_key_value().map_or(self.issued, |(&serial, _)| serial - 1)
    }

    pub fn place(&self, path: &[u8]) -> Result<Place, InFlight> {
        self.trace(path, Serial::MAX, |_| {})
    }

    /// Undoes the operations that came `before`, from the last to the first. `visit` gets each
    /// path that the thing has had.
    pub fn trace(
        &self,
        path: &[u8],
        mut before: Serial,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<Place, InFlight> {
        let (mut path, mut place) = (path.to_vec(), Place { real: None, serial: 0, holder: None });
        loop {
            visit(&path);
            let touching = lineage(&path).filter_map(|it| self.by_path.get(it));
            let Some(&serial) = touching.filter_map(|it| it.range(..before).next_back()).max()
            else {
                return Ok(Place { real: Some(path[..].into()), ..place });
            };
            let entry = self.settled(serial)?;
            (before, place.serial) = (serial, place.serial.max(serial));
            if entry.is_held && entry.operation.target() == path {
                place.holder.get_or_insert(Holder { node: entry.node, id: entry.id, serial });
            }
            let earlier = match &entry.operation {
                Operation::Rename { from, to } => moved(&path, &to.0, &from.0),
                Operation::Remove { .. } => None,
                Operation::Fill { .. } => continue,
            };
            let Some(earlier) = earlier else { return Ok(place) };
            path = earlier;
        }
    }

    /// The name that the job has for `real`, unless it has removed or replaced that.
    pub fn follow(&self, real: &[u8]) -> Result<Option<Vec<u8>>, InFlight> {
        let (mut path, mut after) = (real.to_vec(), 0);
        loop {
            let touching = lineage(&path).filter_map(|it| self.by_path.get(it));
            let Some(&serial) = touching.filter_map(|it| it.range(after + 1..).next()).min() else {
                return Ok(Some(path));
            };
            after = serial;
            let later = match &self.settled(serial)?.operation {
                Operation::Rename { from, to } => moved(&path, &from.0, &to.0),
                Operation::Remove { .. } => None,
                Operation::Fill { .. } => continue,
            };
            let Some(later) = later else { return Ok(None) };
            path = later;
        }
    }

    /// The names in `folder` that operations touch, under any path that it has had.
    pub fn touched_names(&self, folder: &[u8]) -> Result<BTreeSet<Vec<u8>>, InFlight> {
        let mut names = BTreeSet::new();
        self.trace(folder, Serial::MAX, |alias| {
            let inside = self.below(alias).map(|(path, _)| &path[alias.len() + 1..]);
            names.extend(inside.filter(|name| !name.contains(&b'/')).map(Vec::from));
        })?;
        Ok(names)
    }

    /// The last operation on `path`, above it or below it, or 0.
    pub fn last_around(&self, path: &[u8]) -> Serial {
        let above = lineage(path).filter_map(|it| self.by_path.get(it));
        let around = above.chain(self.below(path).map(|(_, serials)| serials));
        around.filter_map(BTreeSet::last).max().copied().unwrap_or(0)
    }

    fn below(&self, folder: &[u8]) -> impl Iterator<Item = (&Vec<u8>, &BTreeSet<Serial>)> {
        // '0' is the byte after '/'.
        self.by_path.range([folder, b"/"].concat()..[folder, b"0"].concat())
    }

    fn settled(&self, serial: Serial) -> Result<&BacklogEntry, InFlight> {
        Some(&self.entries[&serial])
            .filter(|it| it.state != EntryState::Begun)
            .ok_or(InFlight(serial))
    }
}
