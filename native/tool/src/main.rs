//! The native half of the `stoker` command. Each subcommand prints one JSON object, or one line
//! of error. Only the Python package calls it, so its interface promises nothing.

mod exec;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use stoker_node::disk::{cleaning, evict, local_folder};
use stoker_node::net::interface;
use stoker_node::options::AgentOptions;
use stoker_packer::automatic::{PackHome, pruning};
use stoker_packer::error::{Error, Result};
use stoker_packer::pack::Pack;
use stoker_packer::pack::index_file::IndexFile;
use stoker_packer::{access, compare, interrupt, packing, progress, timing, unpack, verify};

#[derive(Parser)]
enum Command {
    Pack(packing::PackOptions),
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
        quick: bool,
    },
    /// Lists the user's automatic packs in a folder, or removes them.
    Packs {
        folder: PathBuf,
        #[arg(long)]
        clean: bool,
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
    Evict(evict::EvictOptions),
    TimeReading(timing::Reading),
    TimeDecoding {
        pack: PathBuf,
    },
    Agent(AgentOptions),
    /// Leads a run, as its standard input says.
    Lead,
    /// Asks this user's leaders on this host.
    Status {
        #[arg(long)]
        job: Option<String>,
    },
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
    /// A node-local folder or `auto` on this node, and what kind of storage that is.
    Expand {
        folder: OsString,
        /// Where `auto` finds no disk with `room` bytes free, it may take memory.
        #[arg(long)]
        or_memory: bool,
        #[arg(long, default_value_t = 0)]
        room: u64,
    },
}

fn run(command: Command) -> Result<Value> {
    Ok(match command {
        Command::Pack(options) => packing::pack(&options)?,
        Command::Header { pack } => IndexFile::open(&pack)?.describe()?,
        Command::Info { pack } => Pack::open(&pack)?.describe(),
        Command::Verify { pack } => verify::verify(&Pack::open(&pack)?)?,
        Command::Compare { pack, source, quick } => {
            json!({ "differences": compare::compare(&Pack::open_index(&pack)?, &source, quick)? })
        }
        Command::Packs { folder, clean: true } => pruning::clean(&PackHome::within(&folder))?,
        Command::Packs { folder, .. } => PackHome::within(&folder).describe(),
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
        Command::Agent(options) => {
            prepare_service("agent");
            stoker_node::session::serve(options)?;
            std::process::exit(0)
        }
        Command::Lead => {
            prepare_service("leader");
            stoker_leader::process::lead(|named| {
                interface::address(named).or_else(|_| interface::address(None)).ok()
            })
            .map_err(|error| {
                Error(format!(
                    "cannot start the node agents: {error}. Check the PATH and the limits."
                ))
            })?;
            std::process::exit(0)
        }
        Command::Status { job } => {
            let runs = stoker_leader::status::ask_all(job.as_deref()).map_err(|error| {
                Error(format!("a run does not answer: {error}. It may be suspended; try again."))
            })?;
            json!({ "runs": runs })
        }
        Command::Exec { argv, leave_run } => exec::become_command(&argv, leave_run),
        Command::Clean { folder, spare_kept } => json!(cleaning::clean(&folder, spare_kept)?),
        Command::Expand { folder, or_memory, room } => {
            json!(local_folder::describe(&folder, or_memory, room)?)
        }
    })
}

/// Raises the limit on descriptors, and starts the log that `$STOKER_LOG` asks for.
fn prepare_service(role: &'static str) {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let (host, start) = (rustix::system::uname(), std::time::Instant::now());
    let mut log = env_logger::Builder::from_env("STOKER_LOG");
    log.format(move |out, record| {
        let (level, host) =
            (record.level().as_str().to_lowercase(), host.nodename().to_string_lossy());
        let elapsed_s = start.elapsed().as_secs_f64();
        writeln!(out, "stoker: {level}: {role} on {host} at {elapsed_s:.3} s: {}", record.args())
    });
    log.init();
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
