//! Looks at whole folders in the background, and at samples again at a low rate.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::fd::AsFd;
use stoker_format::{EntryId, Kind};
use stoker_packer::interrupt;
use stoker_protocol::datasets::state::{announcement, now_ms};
use stoker_protocol::datasets::status::Status;
use stoker_protocol::datasets::{NameKey, join, listing, owner};
use stoker_protocol::tuning::{
    FILES_CHECKED_WITHOUT_PAUSE, FILES_PER_MISS_TO_SWEEP, LEAST_SAMPLES, SAMPLES_CHECKED_PER_S,
    SHORT_TICK, SWEEP_PAUSE, TICK,
};

use super::Datasets;
use super::folders::{DatasetFolder, FolderState};
use super::look_ups::Look;

#[derive(Default)]
pub struct Sweeps {
    queue: Mutex<SweepQueue>,
    changed: Condvar,
    /// Until then only those sweeps begin that the job is waiting for.
    held_until_ms: AtomicU64,
}

#[derive(Default)]
struct SweepQueue {
    /// Each with the most entries for which it is worth a sweep, and whether it is urgent.
    waiting: VecDeque<(&'static DatasetFolder, usize, bool)>,
    under_way: usize,
}

impl Sweeps {
    pub fn resume(&self) {
        self.held_until_ms.store(0, Relaxed);
    }

    pub fn is_held(&self) -> bool {
        now_ms() < self.held_until_ms.load(Relaxed)
    }

    fn lock(&self) -> MutexGuard<'_, SweepQueue> {
        self.queue.lock().expect("a panic aborts")
    }
}

impl Datasets {
    /// Begins to check this node's folders of each pack. Most of an environment is never used, so it
    /// is checked as the job enters its folders, unless the run `is_awaited`.
    pub fn sweep_packs(&'static self, is_awaited: bool) {
        if !is_awaited {
            self.pause_sweeps();
        }
        while self.sweeps.is_held() {
            std::thread::sleep(SHORT_TICK);
        }
        for root in &self.roots {
            let is_swept = root.pack.as_ref().is_some_and(|it| is_awaited || !it.is_environment);
            let Some(index) = is_swept.then(|| root.index()).flatten() else { continue };
            let ids = 0..index.entries.len() as EntryId;
            let paths = ids
                .filter(|&id| index.entry(id).kind() == Kind::Directory)
                .map(|id| index.path(id));
            let own =
                paths.filter(|path| owner(&self.nodes, &root.keys.folder(path)) == Some(self.node));
            for folder in own.filter_map(|path| self.folder(root, &path)) {
                self.queue(folder, &mut folder.state(), usize::MAX, false);
            }
        }
    }

    /// A job that is starting or listing would only be slowed by a long check.
    pub(super) fn pause_sweeps(&self) {
        let files: u64 = self.store.catalog.packs.iter().map(|pack| pack.index.header.files).sum();
        let files = files + self.packs.as_ref().map_or(0, |packs| packs.estimated_files());
        if files > FILES_CHECKED_WITHOUT_PAUSE {
            self.sweeps.held_until_ms.store(now_ms() + SWEEP_PAUSE.as_millis() as u64, Relaxed);
        }
    }

    pub fn wait_for_sweeps(&self) {
        let is_busy = |it: &mut SweepQueue| it.under_way + it.waiting.len() > 0;
        drop(self.sweeps.changed.wait_while(self.sweeps.lock(), is_busy));
    }

    /// A job that looks at a folder's files in the listing's order, or at many of them, is likely to
    /// look at the rest.
    pub(super) fn note_miss(&self, folder: &'static DatasetFolder, name: &[u8]) {
        let mut state = folder.state();
        let (count, was_in_order) = state.misses;
        let listed = state.listing.as_ref().filter(|_| count < 2);
        let is_next =
            listed.is_some_and(|it| listing::children(it).take(4).any(|it| it.name == name));
        let (count, is_in_order) = (count + 1, is_next && (count == 0 || was_in_order));
        state.misses = (count, is_in_order);
        let is_unswept_code = (folder.root.is_environment
            || folder.root.pack.as_ref().is_some_and(|it| it.is_environment))
            && state.complete_at.is_none();
        if is_in_order && count == 2 || is_unswept_code {
            self.queue(folder, &mut state, usize::MAX, true);
        } else if count >= FILES_PER_MISS_TO_SWEEP && count.is_power_of_two() {
            let most = count * FILES_PER_MISS_TO_SWEEP;
            if state.listing.as_ref().is_none_or(|it| listing::children(it).nth(most).is_none()) {
                self.queue(folder, &mut state, most, true);
            }
        }
    }

    fn queue(
        &self,
        folder: &'static DatasetFolder,
        state: &mut FolderState,
        most: usize,
        is_urgent: bool,
    ) {
        if !std::mem::replace(&mut state.is_queued, true) {
            let waiting = &mut self.sweeps.lock().waiting;
            if is_urgent {
                waiting.push_front((folder, most, true))
            } else {
                waiting.push_back((folder, most, false))
            }
            self.sweeps.changed.notify_all();
        }
    }

    pub(super) fn sweep_for_good(&self) -> ! {
        loop {
            let waited =
                self.sweeps.changed.wait_while(self.sweeps.lock(), |it| it.waiting.is_empty());
            let mut queue = waited.expect("a panic aborts");
            if !queue.waiting[0].2 && self.sweeps.is_held() {
                drop(self.sweeps.changed.wait_timeout(queue, SHORT_TICK));
                continue;
            }
            let (folder, most, _) = queue.waiting.pop_front().expect("it is not empty");
            queue.under_way += 1;
            drop(queue);
            self.sweep(folder, most);
            folder.state().is_queued = false;
            self.sweeps.lock().under_way -= 1;
            self.sweeps.changed.notify_all();
        }
    }

    /// Returns when the folder has been swept, by this thread or another.
    pub(super) fn sweep_now(&self, folder: &DatasetFolder, most: usize) {
        let mut state = folder.state();
        let is_due = state.complete_at.is_none() && !std::mem::replace(&mut state.is_queued, true);
        drop(state);
        if is_due {
            self.sweep(folder, most);
            folder.state().is_queued = false;
        }
        while folder.state().is_queued {
            std::thread::sleep(SHORT_TICK / 4);
        }
    }

    /// Lustre looks ahead only for the thread that opened the folder, if that begins with the first
    /// entry and keeps to the listing's order. NFS and MooseFS get the attributes with the listing.
    fn sweep(&self, folder: &DatasetFolder, most: usize) -> Option<()> {
        interrupt::check().ok()?;
        let list = || self.list_here(folder, most.saturating_add(2));
        let (real, version, listing) =
            self.turns.take(folder.record.key.map(|word| !word), list)?;
        let paths = || listing::children(&listing).map(|it| (it.name, join(&folder.path, it.name)));
        if folder.root.pack.is_none() && folder.state().complete_at.is_none() {
            paths()
                .take(2 * LEAST_SAMPLES)
                .for_each(|(_, path)| _ = folder.root.count_kind(&path, 1));
        }
        for (number, (name, path)) in paths().enumerate() {
            interrupt::check().ok()?;
            let key = folder.root.keys.name(&path);
            if number == 0 || !self.is_in_journal(folder, &key) {
                let look = Look { folder, version, checked: self.horizon().now, path: &path };
                self.examine(&look, real.as_fd(), name)?;
            }
        }
        let mut state = folder.state();
        (state.version == version).then(|| {
            (state.complete_at, state.misses) = (Some(state.journal.len() as u64), (0, false));
            folder.record.is_complete.store(1, Release);
        })
    }

    /// Whether it has a fresh record, which was made at the folder's present version.
    fn is_in_journal(&self, folder: &DatasetFolder, key: &NameKey) -> bool {
        let (since, is_first) = {
            let state = folder.state();
            (state.since, state.is_as_launched)
        };
        self.fresh(key).is_some_and(|(record, _)| record.checked.load(Acquire) > since || is_first)
    }

    pub(super) fn watch(&self, state: &mut FolderState, name: &[u8], follows: bool) {
        state.watched.extend([&[if follows { 1 } else { 2 }], name, &[0]].into_iter().flatten());
        self.changes.own_samples.fetch_add(1, Relaxed);
    }

    pub(super) fn forget_watched(&self, watched: &[u8]) {
        let count = watched.iter().filter(|&&byte| byte == 0).count();
        self.changes.own_samples.fetch_sub(count as u64, Relaxed);
    }

    /// Finds the samples that were rewritten in place. All nodes take equally long over their own.
    pub(super) fn watch_samples(&self) -> ! {
        let recheck = Duration::from_millis(self.state.recheck_ms());
        let mut next = Instant::now() + recheck / 2;
        loop {
            std::thread::sleep(next.saturating_duration_since(Instant::now()).max(TICK));
            next = Instant::now();
            for folder in self.all_folders() {
                let (version, watched) = {
                    let state = folder.state();
                    (state.version, state.watched.clone())
                };
                for sample in watched.split(|&byte| byte == 0).filter(|it| !it.is_empty()) {
                    next = next.max(Instant::now() - TICK) + self.sample_interval(recheck);
                    std::thread::sleep(next.saturating_duration_since(Instant::now()));
                    self.check_sample(folder, version, &sample[1..], sample[0] == 1);
                }
            }
        }
    }

    fn sample_interval(&self, recheck: Duration) -> Duration {
        let own = self.changes.own_samples.load(Relaxed).max(1) as f64;
        let all = own.max(self.changes.all_samples.load(Relaxed) as f64);
        recheck.max(Duration::from_secs_f64(all / SAMPLES_CHECKED_PER_S as f64)).div_f64(own)
    }

    fn check_sample(
        &self,
        folder: &DatasetFolder,
        version: u64,
        name: &[u8],
        follows: bool,
    ) -> Option<()> {
        let (root, path) = (folder.root, join(&folder.path, name));
        let key = if follows { root.keys.target(&path) } else { root.keys.name(&path) };
        let (record, horizon) = (self.names.table.record(&key)?, self.horizon());
        let known = record.facts.status;
        let is_recent = horizon.stricter(2).admits(bytemuck::cast(record.checked.load(Acquire)));
        let is_served =
            horizon.is_tracked && record.facts.has_status() && !self.state.is_changed(known.inode);
        (is_served && !is_recent && folder.state().version == version).then_some(())?;
        let now: Option<Status> = root.stat_path(&path).ok();
        now.is_none_or(|now| now.identity() != known.identity()).then_some(())?;
        // A change of the folder's names costs less, since it is announced to nobody.
        self.note_status(folder, folder.root.stat_path(&folder.path).ok(), horizon.now);
        let is_in_place = now.is_some_and(|now| now.inode == known.inode);
        (is_in_place || folder.state().version == version).then(|| {
            log::debug!("{} has changed", String::from_utf8_lossy(&path));
            self.announce(announcement(known.inode, is_in_place));
        })
    }
}
