//! The native half of the `stoker` command. Each subcommand prints one JSON object, or one line
//! of error. Only the Python package calls it, so its interface promises nothing.

mod access;
mod agent;
mod compare;
mod error;
mod evict;
mod exec;
mod index_file;
mod interrupt;
mod pack;
mod packer;
mod page_cache;
mod progress;
mod source;
mod timing;
mod unpack;
mod verify;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use serde_json::{Value, json};

use crate::agent::local_folder;
use crate::error::Result;
use crate::pack::Pack;

#[derive(Parser)]
enum Command {
    Pack(packer::Options),
    Header {
        pack: PathBuf,
    },
    Info {
        pack: PathBuf,
    },
    Verify {
        pack: PathBuf,
    },
    Compare {
        pack: PathBuf,
        source: PathBuf,
        #[arg(long)]
        sample: bool,
    },
    Unpack {
        pack: PathBuf,
        folder: PathBuf,
    },
    /// Closes a file or a folder to everybody who may not read `source`.
    Narrow {
        copy: PathBuf,
        source: PathBuf,
    },
    Evict(evict::Options),
    TimeReading(timing::Reading),
    TimeDecoding {
        pack: PathBuf,
    },
    Agent(agent::Options),
    /// Becomes a command, which is looked for through the preload library.
    Exec {
        /// Gives it the environment that it would have had without Stoker.
        #[arg(long)]
        leave_run: bool,
        #[arg(required = true)]
        argv: Vec<OsString>,
    },
    Clean {
        folder: OsString,
        #[arg(long)]
        spare_kept: bool,
    },
    /// A node-local folder or `auto` on this node, and its file system's type if that is a network's.
    Expand {
        folder: OsString,
    },
}

fn run(command: Command) -> Result<Value> {
    Ok(match command {
        Command::Pack(options) => packer::pack(&options)?,
        Command::Header { pack } => index_file::IndexFile::open(&pack)?.describe()?,
        Command::Info { pack } => Pack::open(&pack)?.describe(),
        Command::Verify { pack } => verify::verify(&Pack::open(&pack)?)?,
        Command::Compare { pack, source, sample } => {
            let compare = if sample { compare::sampled } else { compare::complete };
            json!({ "differences": compare(&Pack::open_index(&pack)?, &source)? })
        }
        Command::Unpack { pack, folder } => {
            interrupt::catch_signals();
            let pack = Pack::open(&pack)?;
            unpack::unpack(&pack, &folder)?;
            pack.describe()
        }
        Command::Narrow { copy, source } => {
            access::narrow_to_readers(&copy, &source).map(|()| json!({}))?
        }
        Command::Evict(options) => json!(evict::evict(&options)?),
        Command::TimeReading(options) => timing::read_files(&options)?,
        Command::TimeDecoding { pack } => timing::decode_files(&Pack::open(&pack)?)?,
        Command::Agent(options) => agent::serve(&options),
        Command::Exec { argv, leave_run } => exec::become_command(&argv, leave_run),
        Command::Clean { folder, spare_kept } => agent::clean(&folder, spare_kept)?,
        Command::Expand { folder } => {
            let path = local_folder::require(&folder)?;
            let network = local_folder::network_type(&path);
            json!({ "path": path.as_os_str().as_encoded_bytes(), "network": network })
        }
    })
}

fn main() -> ExitCode {
    let command = Command::parse();
    if !matches!(command, Command::Exec { .. }) {
        // SAFETY: ignoring a signal runs no code. A write past `ulimit -f` then fails as on a full disk.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    }
    match run(command) {
        Ok(result) => {
            progress::emit(&result);
            ExitCode::SUCCESS
        }
        Err(error) => {
            progress::emit(&json!({ "error": error.0 }));
            ExitCode::FAILURE
        }
    }
}
