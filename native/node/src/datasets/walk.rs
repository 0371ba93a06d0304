//! Fetches files before the job asks: the rest of a folder that it is working through, or with
//! `--stage-first` everything. These are the only requests that the job did not cause, so their
//! rate is bounded.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{
    DirEntry, {self},
};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use stoker_packer::error::as_path;
use stoker_packer::interrupt;
use stoker_protocol::cache::table::Record;
use stoker_protocol::cache::{key_of, owner};
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::frames::Request;
use stoker_protocol::statistics::Switch;
use stoker_protocol::tuning::{
    FILES_PER_MISS_TO_FILL, LEAST_LISTED_FILES, LEAST_MISSES_TO_FILL, WALK_THREADS,
    WALKED_FILES_PER_S,
};

use super::{Cache, bytes_of_path};
use crate::disk::staged_file::PIECE_BYTES;
use crate::objects::catalog::pieces;
use crate::objects::pacing::Pacer;
use crate::objects::parallel::in_threads;

/// A folder, and the extension of the files that the job reads in it.
type FileGroup = (PathBuf, Option<std::ffi::OsString>);

pub struct Walk {
    misses: Mutex<Misses>,
    has_work: Condvar,
    next_turn: Mutex<Instant>,
}

#[derive(Default)]
struct Misses {
    counts: HashMap<FileGroup, usize>,
    to_look_at: VecDeque<(FileGroup, usize)>,
}

impl Walk {
    pub fn new() -> Self {
        Self {
            misses: Mutex::default(),
            has_work: Condvar::new(),
            next_turn: Instant::now().into(),
        }
    }

    /// The folder gets another look each time that its misses double.
    pub fn note_miss(&self, path: &[u8]) {
        let path = as_path(path);
        let kind = (path.parent().unwrap_or(path).into(), path.extension().map(Into::into));
        let mut misses = self.misses.lock().expect("a panic aborts");
        let count = *misses.counts.entry(kind.clone()).and_modify(|it| *it += 1).or_insert(1);
        if count >= LEAST_MISSES_TO_FILL && count.is_power_of_two() {
            misses.to_look_at.push_back((kind, count));
            self.has_work.notify_one();
        }
    }

    /// Each of `walkers` has an equal share of the rate.
    fn wait_for_turn(&self, walkers: usize) {
        let (mut next, now) = (self.next_turn.lock().expect("a panic aborts"), Instant::now());
        let turn = now.max(*next);
        *next = turn + Duration::from_secs(walkers as u64) / WALKED_FILES_PER_S;
        drop(next);
        std::thread::sleep(turn - now);
    }
}

impl Cache {
    /// Each node fills in its own files. It lists a folder only as far as it needs to judge it, so
    /// the cost follows what the job has read, and not the size of the folder.
    pub(super) fn fill(&self) -> ! {
        let (walk, pacer) = (&self.walk, Pacer::new(&self.store.demand));
        let mut listed = HashMap::<FileGroup, Vec<PathBuf>>::new();
        loop {
            let misses = walk.misses.lock().expect("a panic aborts");
            let waited = walk.has_work.wait_while(misses, |it| it.to_look_at.is_empty());
            let next = waited.expect("a panic aborts").to_look_at.pop_front();
            let Some((kind, count)) = next else { continue };
            let is_own = |path: &PathBuf| {
                path.extension() == kind.1.as_deref()
                    && owner(&self.owners, &key_of(bytes_of_path(path)), 0) == Some(self.node)
            };
            if !listed.contains_key(&kind) {
                let most = (count * FILES_PER_MISS_TO_FILL).max(LEAST_LISTED_FILES);
                let own = entries(&kind.0).map(|entry| entry.path()).filter(is_own);
                let own = Vec::from_iter(own.take(most + 1));
                listed.extend((own.len() <= most).then(|| (kind.clone(), own)));
            }
            if let Some(own) =
                listed.get_mut(&kind).filter(|own| own.len() <= count * FILES_PER_MISS_TO_FILL)
            {
                if !own.is_empty() {
                    let (folder, files) = (kind.0.display(), own.len());
                    let reason =
                        format_args!("the job has read {count} of this node's {files} in {folder}");
                    self.store.events.switch(Switch::FolderFilled, reason);
                }
                for path in std::mem::take(own) {
                    self.fill_one(bytes_of_path(&path), &pacer);
                }
            }
        }
    }

    fn fill_one(&self, path: &[u8], pacer: &Pacer) {
        self.deposits.wait_until_closed();
        let is_useful = self.state.is_tracked() && interrupt::check().is_ok();
        if is_useful && self.known_record(path).is_none() {
            while pacer.turn(0).is_none() {}
            self.walk.wait_for_turn(self.owners.len());
            self.store.inventory.writeback.wait_for_room();
            let start = Instant::now();
            self.visit(path);
            pacer.after_piece(start.elapsed());
        }
    }

    /// For `--stage-first`. One node walks `roots`, and has each file fetched by its owners.
    pub fn stage_all(&self, roots: &[usize]) {
        if self.owners.first() != Some(&self.node) {
            return;
        }
        let (large, mut seen) = (Mutex::new(HashMap::new()), HashSet::new());
        let mut listings: Vec<Box<dyn Iterator<Item = (PathBuf, bool)> + Send>> =
            vec![Box::new(roots.iter().map(|&root| (self.roots[root].path.clone(), false)))];
        // Depth first, so only the folders on the way are open. Links are followed, once each.
        let files = std::iter::from_fn(|| {
            while interrupt::check().is_ok() {
                let Some((path, is_plain_file)) = listings.last_mut()?.next() else {
                    listings.pop();
                    continue;
                };
                self.walk.wait_for_turn(1);
                match (!is_plain_file).then(|| fs::metadata(&path)) {
                    Some(Ok(folder)) if folder.is_dir() => {
                        if seen.insert((folder.dev(), folder.ino())) {
                            let typed = |it: DirEntry| {
                                (it.path(), it.file_type().is_ok_and(|t| t.is_file()))
                            };
                            listings.push(Box::new(entries(&path).map(typed)));
                        }
                    }
                    _ => return Some(path),
                }
            }
            None
        });
        let _ = in_threads(WALK_THREADS, files, |path| -> Result<(), ()> {
            let path = bytes_of_path(&path);
            if let Some(it) = self.visit_at_owner(path).filter(|record| !record.has_contents()) {
                let file = self.describe(it.version, path, it.status.size);
                large.lock().expect("a panic aborts").insert(it.version, file);
            }
            Ok(())
        });
        let large = large.into_inner().expect("a panic aborts");
        // Neighbouring pieces have one owner, so the stripes take turns.
        let parts = large.values().flat_map(|file| {
            let starts = pieces(0..file.stripe_bytes, PIECE_BYTES)
                .flat_map(|first| (first.start..file.size).step_by(file.stripe_bytes as usize));
            starts.map(move |start| (file, start..file.size.min(start + PIECE_BYTES)))
        });
        let _ = in_threads(WALK_THREADS, parts, |(file, piece)| {
            self.stage_at_owner(file, &piece);
            interrupt::check()
        });
    }

    fn visit_at_owner(&self, path: &[u8]) -> Option<Record> {
        let (key, mut reply) = (key_of(path), Vec::new());
        let question = Question { verb: Request::VISIT_CACHED, body: path, ..Question::default() };
        self.store.peers.ask(owner(&self.owners, &key, 0)?, question, Reply::Any(&mut reply))?;
        Record::in_reply(&reply, &key)
    }
}

/// What cannot be read is passed over, and left for the job to find.
fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().map_while(Result::ok)
}
