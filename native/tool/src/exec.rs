//! Starts a command for a launcher that does not have the preload library, as `stoker run` itself
//! and Slurm's daemon do not. This process has it, and so finds and runs packed programs.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, exit};

use stoker_packer::error::show;
use stoker_packer::progress;

const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

/// If the command cannot run, this ends with the status that a shell would give.
pub fn become_command(argv: &[OsString], leaves_run: bool) -> ! {
    if leaves_run {
        // SAFETY: this process has one thread.
        unsafe { stoker_interpose::submission::leave_run() };
    }
    let error = Command::new(&argv[0]).args(&argv[1..]).exec();
    let text = error.to_string();
    let (name, cause) = (show(&argv[0]), text.split(" (os error").next().unwrap_or_default());
    progress::notice(&format!("cannot run {name}: {cause}. Check the command and the PATH."));
    exit(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN })
}
