//! The core of the preload library. The C files in libc/ call `exports`, and nothing else.
//!
//! System calls are made directly, never through libc, so no hook can re-enter another. A call
//! that concerns no mount takes no lock and allocates nothing.

mod descriptors;
mod exports;
mod mounts;
mod node;
mod pack;
mod partitions;
mod paths;
mod process;
mod remote;
mod staged;
mod status;

use rustix::io::{Errno, Result};

fn notice(message: &str) {
    let _ = rustix::io::write(rustix::stdio::stderr(), format!("stoker: {message}\n").as_bytes());
}
