//! Reads the rarer formats and compressions through libarchive's programs, bsdtar and bsdcat.

use std::fs::File;
use std::io::{
    BufRead, BufReader, ErrorKind, Read, Seek, {self},
};
use std::process::{Command, Stdio};
use std::thread;

use super::{Archive, TakeMember, tar};
use crate::error::{Context, Result, fail};
use crate::interrupt;

/// Has bsdtar turn the archive into a tar. `form` completes "the archive is ...".
pub fn read(file: &File, form: &str, archive: &Archive, take: TakeMember) -> Result<()> {
    // GNU's format takes names as bytes.
    let argv = ["bsdtar", "-cPf", "-", "--format=gnutar", "-b", "1", "@-"];
    run(&argv, file, form, archive, |converted| tar::read(converted, None, archive, take))
}

/// Passes the decompressed bytes to `read`, which can then judge whether they are whole.
pub fn decompress(
    file: &File,
    form: &str,
    archive: &Archive,
    read: impl FnOnce(&mut dyn Read) -> Result<()>,
) -> Result<()> {
    run(&["bsdcat"], file, form, archive, read)
}

fn run(
    argv: &[&str],
    mut file: &File,
    form: &str,
    archive: &Archive,
    read: impl FnOnce(&mut dyn Read) -> Result<()>,
) -> Result<()> {
    let program = argv[0];
    let stdin = file.rewind().and_then(|()| file.try_clone()).cannot("read", &archive.name)?;
    let mut command = Command::new(program);
    // The locale makes the names of 7-Zip and RAR into UTF-8.
    command.args(&argv[1..]).env("LC_ALL", "C.UTF-8");
    let started = command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    if started.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        fail!(
            "{} is {form}, which is not supported without {program}. Install that (conda's \
             package is libarchive), or extract the archive and pack the folder.",
            archive.name
        );
    }
    let mut child = started.cannot("run", program)?;
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
    let first_error = thread::spawn(move || {
        let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
        let _ = stderr.read_until(b'\n', &mut line);
        let _ = io::copy(&mut stderr, &mut io::sink());
        String::from_utf8_lossy(&line).trim().replace(char::is_control, " ")
    });
    let mut output = BufReader::with_capacity(64 << 10, stdout);
    let result = read(&mut output);
    if result.is_err() {
        let _ = child.kill();
    }
    let status = child.wait().cannot("run", program)?;
    let error = first_error.join().expect("a panic aborts");
    interrupt::check()?;
    // bsdtar only warns of some members that it cannot read.
    if !error.is_empty() || (result.is_ok() && !status.success()) {
        let cause = if error.is_empty() { status.to_string() } else { error };
        fail!("{} is {form}, and cannot be read whole ({cause:.120}). Check it.", archive.name);
    }
    result
}
