//! Runs an environment's own Python, which alone can make bytecode for it.

use std::io::{
    BufRead, BufReader, Read, Write, {self},
};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use indicatif::ProgressBar;
use rayon::prelude::*;

use crate::error::{Context, Result};
use crate::source::environment::interpreter;
use crate::{interrupt, progress};

const SCRIPT: &str = include_str!("compile.py");
/// Fewer do not repay the start of one more interpreter.
const LEAST_FILES_PER_PROCESS: usize = 50;

pub struct Compiler {
    python: PathBuf,
    /// Such as `cpython-312`.
    pub cache_tag: String,
}

impl Compiler {
    /// `None` if the environment has no Python that runs on this machine.
    pub fn find(root: &Path) -> Option<Self> {
        let python = interpreter(root)?;
        let (cache_tag, _) = run(&python, &[], &ProgressBar::hidden()).ok()?;
        Some(Self { python, cache_tag })
    }

    /// The .pyc file for each source, or nothing for one that does not compile.
    pub fn compile(&self, sources: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
        let count = sources.len().div_ceil(LEAST_FILES_PER_PROCESS);
        let (count, bar) =
            (count.min(rayon::current_num_threads()), progress::counter("compiling"));
        // Neighbours are alike in size, so the files are dealt out in turn.
        let share = |first| Vec::from_iter(sources.iter().skip(first).step_by(count));
        let shares: io::Result<Vec<_>> = (0..count)
            .into_par_iter()
            .map(|first| Ok(run(&self.python, &share(first), &bar)?.1.into_iter()))
            .collect();
        interrupt::check()?;
        let mut shares = shares.cannot("compile bytecode with", &self.python)?;
        Ok((0..sources.len()).filter_map(|number| shares[number % count].next()).collect())
    }
}

fn run(
    python: &Path,
    sources: &[&PathBuf],
    bar: &ProgressBar,
) -> io::Result<(String, Vec<Vec<u8>>)> {
    let mut command = Command::new(python);
    let settings = std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"PYTHON"));
    settings.for_each(|(name, _)| _ = command.env_remove(name));
    // No code of the environment's packages runs, and the same sources give the same bytes.
    command.args(["-S", "-B", "-c", SCRIPT]).env("PYTHONHASHSEED", "0").current_dir("/");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
    let paths =
        Vec::from_iter(sources.iter().map(|it| [it.as_os_str().as_bytes(), b"\0"].concat()));
    let sent = input.write_all(&paths.concat());
    drop(input);
    let results = sent.and_then(|()| receive(BufReader::new(output), sources.len(), bar));
    match child.wait()?.success() {
        true => results,
        false => Err(io::Error::other("it ended with an error")),
    }
}

fn receive(
    mut output: impl BufRead,
    count: usize,
    bar: &ProgressBar,
) -> io::Result<(String, Vec<Vec<u8>>)> {
    let mut tag = String::new();
    output.read_line(&mut tag)?;
    let tag = tag.strip_suffix('\n').ok_or(io::ErrorKind::UnexpectedEof)?.into();
    let next = |_| {
        interrupt::check().map_err(|_| io::ErrorKind::Interrupted)?;
        let (mut length, mut bytes) = ([0; 8], Vec::new());
        output.read_exact(&mut length)?;
        output.by_ref().take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
        bytes.shrink_to_fit();
        bar.inc(1);
        Ok(bytes)
    };
    Ok((tag, (0..count).map(next).collect::<io::Result<_>>()?))
}
