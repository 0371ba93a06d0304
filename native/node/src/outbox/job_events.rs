//! Tells `stoker_resumable` how the job's saves stand, through the files that
//! src/stoker/runtime/checkpoint/job.py describes.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;

use stoker_protocol::outputs::{AgentLine, Query, Ruling};
use stoker_protocol::tuning::{PAUSE_BETWEEN_SAVES, TICK};

use super::{Outbox, openers};

pub const FAILED: &str = "failed";
const DURABLE: &str = "durable";

/// How many reports pass between two looks at the open files, while the job changes nothing.
const REPORTS_PER_LOOK: u64 = 25;

/// What this node's processes have done, as the sequencer has last heard of it.
#[derive(Default)]
pub struct Activity {
    changes: u64,
    reports: u64,
    has_saved: bool,
    /// The count of saves when the job was warned. Its end closes logs too, so only later ones count.
    saves_at_warning: Option<u64>,
}

fn folder() -> Option<PathBuf> {
    std::env::var_os("STOKER_JOB_FOLDER").map(PathBuf::from)
}

pub fn post(event: &str) {
    folder().inspect(|folder| _ = File::create(folder.join(event)));
}

impl Activity {
    pub fn report(&mut self, outbox: &Outbox, is_warning: bool) {
        if folder().is_none() {
            return;
        }
        let (changes, saves) = (outbox.page.changes.load(SeqCst), outbox.page.saves.load(SeqCst));
        let (has_changed, had_saved) =
            (std::mem::replace(&mut self.changes, changes) != changes, self.has_saved);
        self.reports += 1;
        let is_due = has_changed || is_warning || self.reports.is_multiple_of(REPORTS_PER_LOOK);
        self.has_saved = had_saved
            || match self.saves_at_warning {
                Some(earlier) => saves > earlier,
                None => is_due && saves > 0 && has_closed_a_save(outbox, saves),
            };
        self.saves_at_warning = self.saves_at_warning.or(is_warning.then_some(saves));
        let is_saving =
            outbox.files().values().any(|it| it.contents().is_some() && it.has_local_writer());
        if has_changed || is_saving || self.has_saved != had_saved {
            outbox.link.tell(&AgentLine::Active { has_saved: self.has_saved });
        }
    }
}

fn has_closed_a_save(outbox: &Outbox, saves: u64) -> bool {
    let open = openers::inodes(&outbox.roots);
    let mut latest = outbox.page.saved_inodes.iter().take(saves as usize);
    latest.any(|inode| !open.contains(&(inode.load(SeqCst), true)))
}

/// For the first agent.
pub fn follow(outbox: &Outbox) {
    let (Some(folder), mut posted) = (folder(), Vec::new()) else { return };
    while let Some(Ruling::Progress { has_saved, quiet_ms }) = outbox.link.ask(Query::Progress) {
        // A listing finds a new file even where its absence is cached.
        let names = std::fs::read_dir(&folder).into_iter().flatten().flatten();
        let names = Vec::from_iter(names.map(|entry| entry.file_name()));
        let has = |event: &str| names.iter().any(|name| name == event);
        if has("stop") {
            outbox.close();
        }
        let is_quiet = u128::from(quiet_ms) > PAUSE_BETWEEN_SAVES.as_millis();
        let facts = [
            (DURABLE, has_saved),
            ("writing-through", outbox.page.is_closed.load(SeqCst) != 0),
            ("paused", has("pause-wanted") && is_quiet),
        ];
        for (event, _) in facts.into_iter().filter(|it| it.1) {
            if !posted.contains(&event) {
                post(event);
                posted.push(event);
            }
        }
        sleep(2 * TICK);
    }
}

/// For a save that came just before the end.
pub fn conclude(outbox: &Outbox) {
    let mut activity = outbox.activity.lock().expect("a panic aborts");
    activity.report(outbox, false);
    if activity.has_saved && outbox.has_failed.load(SeqCst) == 0 {
        post(DURABLE);
    }
}
