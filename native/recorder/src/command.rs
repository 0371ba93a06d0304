//! How much of a process's command line its counters keep, since the arguments may hold secrets.
//!
//! src/stoker/redaction.py knows which they are. So a whole command goes only to a collector, which
//! redacts it, or comes from Python already redacted.

use std::sync::OnceLock;

use rustix::fs::{
    Mode, OFlags, {self},
};

use crate::layout::{COMMAND_BYTES, CountersHeader};

static REDACTED: OnceLock<([u8; COMMAND_BYTES], bool)> = OnceLock::new();

/// The words end with NULs. Forked children inherit them.
pub fn set_redacted(words: &[u8]) {
    let (mut command, length) = ([0; COMMAND_BYTES], words.len().min(COMMAND_BYTES));
    command[..length].copy_from_slice(&words[..length]);
    let _ = REDACTED.set((command, length < words.len()));
}

pub fn describe(header: &mut CountersHeader, has_collector: bool) {
    if let Some(&(command, is_cut)) = REDACTED.get() {
        (header.command, header.is_command_cut) = (command, is_cut.into());
        return;
    }
    let length = fs::open(c"/proc/self/cmdline", OFlags::CLOEXEC, Mode::empty())
        .and_then(|file| rustix::io::read(file, &mut header.command[..]))
        .unwrap_or(0);
    if !has_collector {
        let kept = program_length(&header.command[..length]);
        header.command[kept..].fill(0);
        header.is_command_cut = (kept + 1 < length).into();
    }
}

/// The bytes that name the program: for Python, up to its script, its module or its first import.
fn program_length(command: &[u8]) -> usize {
    let mut words = command.split(|&byte| byte == 0);
    let program = words.next().unwrap_or_default();
    let name = program.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let (mut length, mut is_code) = (program.len(), false);
    for word in words.filter(|_| name.starts_with(b"python")) {
        let is_plain = |byte: &&u8| !is_code || byte.is_ascii_alphabetic() || b" ._".contains(byte);
        length += 1 + word.iter().take_while(is_plain).count();
        if is_code || !word.starts_with(b"-") {
            break;
        }
        is_code = word.ends_with(b"c");
    }
    length
}
