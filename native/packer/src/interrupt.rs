//! Turns a request to stop into an error, so that partial output is removed on the way out.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::error::{Result, fail};

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// The end of the `stoker` command counts as a request too, so that killing it leaves no packer.
pub fn catch_signals() {
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, REQUESTED.clone()).expect("these can be caught");
    }
}

pub fn request() {
    REQUESTED.store(true, Ordering::Relaxed);
}

pub fn check() -> Result<()> {
    if REQUESTED.load(Ordering::Relaxed) {
        fail!("interrupted. Nothing was changed.");
    }
    Ok(())
}
