//! The node agent: stages its share of the packs in a private folder, serves it to other nodes,
//! and removes it.

mod client;
mod expand;
mod extraction;
mod folder;
mod health;
mod interface;
mod kept;
mod messages;
mod placement;
mod room;
mod server;
mod session;
mod shelf;
mod staging;
mod transfer;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::mpsc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use self::folder::Folder;
use self::kept::Kept;
use self::messages::Voice;
use self::session::Session;
use crate::error::{Context, Result, as_path, fail, show};
use crate::interrupt;

#[derive(clap::Args)]
pub struct Options {
    packs: Vec<PathBuf>,
    /// What each pack had when the run began.
    #[arg(long)]
    pack_id: Vec<String>,
    #[arg(long)]
    index_bytes: Vec<u64>,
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
    /// Copy partitions too, and not only the index.
    #[arg(long)]
    partitions: bool,
    #[arg(long)]
    keep: bool,
    #[arg(long)]
    extract: bool,
    #[arg(long)]
    cold: bool,
}

pub fn serve(options: &Options) -> Value {
    let voice = Voice::new(host());
    // One descriptor for each partition and each reader.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let signals = Signals::new([SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2]);
    let mut signals = signals.expect("these can be caught");
    let handle = signals.handle();

    let stats = local_folder(&options.local).and_then(|local| {
        let folder = Folder::create(&local, &options.run_id, &voice.host)?;
        std::thread::scope(|scope| {
            scope.spawn(|| remove_when_ended(&mut signals, &folder));
            let orders = read_orders();
            let stats =
                Session { options, local: &local, folder: &folder, voice: &voice, orders }.run();
            handle.close();
            stats
        })
    });
    match stats {
        Ok(stats) => voice.event("done", json!({ "stats": stats })),
        Err(error) => voice.event("failed", json!({ "error": error.0 })),
    }
}

/// Removes what killed runs left on this node, and unless `spare_kept`, what runs kept.
pub fn clean(local: &OsStr, spare_kept: bool) -> Result<Value> {
    let (local, host) = (local_folder(local)?, host());
    let kept = Kept::new(&local, &host);
    let kept_bytes = if spare_kept { 0 } else { kept.bytes() };
    if !spare_kept {
        kept.clear();
    }
    Ok(
        json!({ "host": host, "kept_bytes": kept_bytes, "leftovers": folder::reclaim(&local, &host) }),
    )
}

/// Slurm's warning signals reach every step, but are meant for the user's command. On SIGTERM the
/// folder goes at once, before a SIGKILL can strand it, and serving goes on from open files.
fn remove_when_ended(signals: &mut Signals, folder: &Folder) {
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

pub fn local_folder(given: &OsStr) -> Result<PathBuf> {
    match expand::expand(given.as_bytes(), &|name| std::env::var_os(name)) {
        Ok(path) => std::path::absolute(as_path(&path)).cannot("use", as_path(&path)),
        Err(name) => fail!(
            "${name} is not set, so {} names no folder. Set it, or give another local folder.",
            show(given)
        ),
    }
}
