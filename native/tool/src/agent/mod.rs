//! The node agent: stages its share of the packs in a private folder, on demand and in the
//! background, serves it to its own and other nodes, and removes it. `session` tells the story.

mod buffer;
mod cache;
mod catalog;
mod debug_sections;
mod expand;
mod extraction;
mod fill;
mod free_space;
mod home;
mod indexes;
mod interface;
mod inventory;
mod kept;
pub mod local_folder;
mod mappings;
mod memory;
mod messages;
mod node_share;
mod open_files;
mod pacing;
mod packed_file;
mod parallel;
mod peers;
mod placement;
mod programs;
mod readahead;
mod replies;
mod run_folder;
mod server;
mod session;
mod staged_file;
mod statistics;
mod store;
mod whole_file;
mod writeback;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use self::catalog::Mounted;
use self::home::Home;
use self::kept::Kept;
use self::messages::EventSink;
use self::run_folder::RunFolder;
use self::session::Session;
use crate::error::{Result, fail, show};
use crate::interrupt;

#[derive(clap::Args)]
pub struct Options {
    packs: Vec<PathBuf>,
    /// What each pack had when the run began.
    #[arg(long)]
    pack_id: Vec<String>,
    /// A folder or file to cache, without links in its path.
    #[arg(long)]
    cache: Vec<PathBuf>,
    /// 16 hexadecimal digits.
    #[arg(long)]
    run_id: String,
    /// Where the private folder goes. Variables expand here, on this node.
    #[arg(long)]
    local: OsString,
    #[arg(long)]
    capacity: Option<u64>,
    #[arg(long)]
    job_memory: Option<u64>,
    /// There are other nodes to serve.
    #[arg(long)]
    peers: bool,
    #[arg(long)]
    interface: Option<String>,
    /// Stage partitions too, and not only the index.
    #[arg(long)]
    partitions: bool,
    /// Fill only on the order `finish`.
    #[arg(long)]
    stage_first: bool,
    #[arg(long)]
    keep: bool,
    #[arg(long)]
    extract: bool,
    #[arg(long)]
    cold: bool,
}

impl Options {
    /// Names what the run stages. Runs with the same contents stage the same files.
    fn contents(&self) -> Vec<String> {
        self.pack_id.iter().cloned().chain(self.cache.iter().map(show)).collect()
    }
}

pub fn serve(options: &Options) -> Value {
    let events = EventSink::new(host());
    // One descriptor for each reader.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    match run(options, &events) {
        Ok(stats) => events.event("done", json!({ "stats": stats })),
        Err(error) => events.event("failed", json!({ "error": error.0 })),
    }
}

fn run(options: &Options, events: &Arc<EventSink>) -> Result<Value> {
    let signals = Signals::new([SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2]);
    let mut signals = signals.expect("these can be caught");
    let handle = signals.handle();
    let packs = open_packs(options)?;
    let items = catalog::items(&packs);
    let index_bytes = catalog::total_bytes(&items[..packs.len()]);
    let home = Home::settle(options, events, index_bytes, catalog::total_bytes(&items))?;
    let stats = std::thread::scope(|scope| {
        scope.spawn(|| remove_when_ended(&mut signals, &home.folder));
        let stats = Session { options, home: &home, events, orders: read_orders() }.run(packs);
        handle.close();
        stats
    });
    interrupt::request();
    home.folder.remove();
    stats
}

/// Each once, although a pack may be mounted twice.
fn open_packs(options: &Options) -> Result<Vec<Mounted>> {
    let mut packs = Vec::<Mounted>::new();
    for (folder, id) in options.packs.iter().zip(&options.pack_id) {
        let pack = Mounted::open(folder.clone())?;
        if pack.id() != *id {
            fail!("{} was repacked while this run was starting. Run it again.", show(folder));
        }
        if packs.iter().all(|known| known.id() != *id) {
            packs.push(pack);
        }
    }
    Ok(packs)
}

/// Removes what killed runs left on this node, and unless `spare_kept`, what runs kept.
pub fn clean(local: &OsStr, spare_kept: bool) -> Result<Value> {
    let (host, mut kept_bytes) = (host(), 0);
    let local = local_folder::resolve(local)?;
    if let Some(kept) = local.as_ref().filter(|_| !spare_kept).map(|it| Kept::new(it, &host)) {
        kept_bytes = kept.bytes();
        kept.clear();
    }
    // An agent that stepped aside had its folder in one of the fallbacks.
    let fallbacks = local_folder::writable(&local_folder::FALLBACKS).filter(|_| spare_kept);
    let leftovers: usize =
        local.into_iter().chain(fallbacks).map(|it| home::tidy(&it, &host)).sum();
    Ok(json!({ "host": host, "kept_bytes": kept_bytes, "leftovers": leftovers }))
}

/// Slurm's warning signals reach every step, but are meant for the user's command. On SIGTERM the
/// folder goes at once, before a SIGKILL can strand it, and serving goes on from open files.
fn remove_when_ended(signals: &mut Signals, folder: &RunFolder) {
    if signals.forever().any(|signal| ![SIGUSR1, SIGUSR2].contains(&signal)) {
        interrupt::request();
        folder.remove();
    }
}

fn read_orders() -> mpsc::Receiver<String> {
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(|line| line.ok()).for_each(|line| _ = sender.send(line));
        interrupt::request();
    });
    orders
}

fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
