//! Tells `stoker_resumable` how the job's saves stand, through the files that
//! src/stoker/runtime/checkpoint/job.py describes.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;

use stoker_protocol::outputs::{AgentLine, Query, Ruling};
use stoker_protocol::tuning::{PAUSE_BETWEEN_SAVES, TICK};

use super::Outbox;

pub const FAILED: &str = "failed";
const DURABLE: &str = "durable";

/// This node's counts, as the sequencer has last heard of them.
#[derive(Default)]
pub struct Activity {
    changes: u64,
}

fn folder() -> Option<PathBuf> {
    std::env::var_os("STOKER_JOB_FOLDER").map(PathBuf::from)
}

pub fn post(event: &str) {
    folder().inspect(|folder| _ = File::create(folder.join(event)));
}

impl Activity {
    pub fn report(&mut self, outbox: &Outbox) {
        let changes = outbox.page.changes.load(SeqCst);
        let is_saving =
            outbox.files().values().any(|it| it.contents().is_some() && it.has_local_writer());
        if (std::mem::replace(&mut self.changes, changes) != changes || is_saving)
            && folder().is_some()
        {
            outbox.link.tell(&AgentLine::Active { has_saved: outbox.page.saves.load(SeqCst) > 0 });
        }
    }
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
    if outbox.page.saves.load(SeqCst) > 0 && outbox.has_failed.load(SeqCst) == 0 {
        post(DURABLE);
    }
}
