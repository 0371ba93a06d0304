//! The node agent: stages packs in a private folder, keeps them until its standard input ends or
//! it is told to stop, and removes them. It prints one JSON line when ready, and one when done.

mod expand;
mod extraction;
mod staging;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::mpsc;

use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use self::staging::Staging;
use crate::error::{Context, Result, as_path, fail, show};
use crate::{interrupt, progress};

#[derive(clap::Args)]
pub struct Options {
    /// Pack folders. Readers find the Nth in the subfolder N.
    packs: Vec<PathBuf>,
    /// The id that each pack had when the run began.
    #[arg(long)]
    pack_id: Vec<String>,
    #[arg(long)]
    run_id: String,
    /// Where the private folder goes. Variables expand here, on this node.
    #[arg(long)]
    local: OsString,
    /// Copy the partitions too, and not only the index.
    #[arg(long)]
    partitions: bool,
    /// Restore the packs as real files, in a folder with the same name on every node.
    #[arg(long)]
    extract: bool,
    #[arg(long)]
    cold: bool,
}

pub fn serve(options: &Options) -> Value {
    let stop = stop_requests();
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let staged =
        local_folder(&options.local).and_then(|local| Staging::new(options, &local, &host));
    let staging = match staged {
        Ok(staging) => staging,
        Err(error) => return json!({ "event": "failed", "host": host, "error": error.0 }),
    };
    let folder = staging.prefix.as_os_str().as_bytes();
    let extracted = staging.extraction.as_ref().map(|made| made.folder.as_os_str().as_bytes());
    progress::emit(
        &json!({ "event": "ready", "folder": folder, "host": host, "extracted": extracted }),
    );
    let _ = stop.recv();
    json!({ "event": "done", "host": host, "stats": staging.finish() })
}

/// Slurm's warning signals reach every step, but are meant for the user's command. On SIGTERM
/// the folder goes at once, before a SIGKILL can strand it: readers keep what they have mapped,
/// and take the rest from the shared pack.
fn stop_requests() -> mpsc::Receiver<()> {
    let (sender, receiver) = mpsc::channel();
    let stop = move || {
        interrupt::request();
        let _ = sender.send(());
    };
    let on_signal = stop.clone();
    let signals = Signals::new([SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2]);
    let mut signals = signals.expect("these can be caught");
    std::thread::spawn(move || {
        signals.forever().find(|signal| ![SIGUSR1, SIGUSR2].contains(signal));
        on_signal();
    });
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        stop();
    });
    receiver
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
