//! Archives as a source: one pass over their members, which are merged into one tree.

mod cpio;
mod decompress;
mod digests;
mod formats;
mod input;
mod libarchive;
mod merge;
mod names;
mod pax;
mod remarks;
mod sparse;
mod tar;
mod zip;

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::io::{
    ErrorKind, Read, {self},
};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::SeekFrom;
use stoker_format::tree::Tree;
use stoker_protocol::datasets::exclusions::Exclusions;

use self::input::Input;
use self::merge::Merger;
use super::Piece;
use crate::error::{Context, Error, Result, fail, show};
use crate::{interrupt, progress};

const NS_PER_S: i64 = 1_000_000_000;

pub struct ReadOptions<'a> {
    pub broadcast: &'a [PathBuf],
    pub exclusions: &'a Exclusions,
    /// Whether an archive inside an archive becomes a folder.
    pub nested: bool,
    pub allow_loss: bool,
    /// Whether even excluded members are read, for their digests.
    pub digests_all: bool,
    /// A folder for the copy of a piped archive that cannot be read from front to back.
    pub scratch: &'a Path,
}

/// Passes every block of every file to `take`, and returns the tree that they belong to, and the
/// digests of the archives' files and links.
pub fn read(
    paths: &[PathBuf],
    options: &ReadOptions,
    take: &mut dyn FnMut(Piece) -> Result<()>,
) -> Result<(Tree, Vec<u64>)> {
    let mut merger = Merger::new(options, take);
    for path in paths {
        let input = Input::open(path).cannot("read", path)?;
        let name = if path == "-" { "standard input".into() } else { show(path) };
        let archive = Archive::new(name, None, options);
        let before = input.size_and_time();
        let read = formats::read(&mut &input, input.seekable(), &archive, &mut |member| {
            merger.add(&archive, member)
        });
        if input.size_and_time() != before {
            fail!(
                "{} changed while it was being packed. Pack again once it is done.",
                archive.name
            );
        }
        read?;
    }
    merger.finish()
}

/// One entry of an archive, in any format.
struct ArchiveMember<'a> {
    path: Vec<u8>,
    permissions: u32,
    mtime_ns: i64,
    content: Content<'a>,
}

enum Content<'a> {
    File { size: u64, bytes: &'a mut dyn Read },
    Folder,
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    Special,
}

type TakeMember<'a> = &'a mut dyn FnMut(ArchiveMember) -> Result<()>;

/// The archive that is being read, which words what is wrong with it.
struct Archive<'a> {
    name: String,
    /// Where the members go, if this archive is itself a member of another.
    folder: Option<PathBuf>,
    options: &'a ReadOptions<'a>,
    /// Tells it from every other archive, also from those that were joined to it with `cat`.
    number: Cell<u64>,
}

impl<'a> Archive<'a> {
    fn new(name: String, folder: Option<PathBuf>, options: &'a ReadOptions<'a>) -> Self {
        let archive = Self { name, folder, options, number: Cell::default() };
        archive.begin_another();
        archive
    }

    fn begin_another(&self) {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        self.number.set(COUNT.fetch_add(1, Ordering::Relaxed));
    }

    fn damaged(&self, cause: impl Display) -> Error {
        let cause = cause.to_string().replace(char::is_control, " ");
        Error(format!(
            "{} is not a whole tar or zip archive ({cause:.120}). Download or copy it again.",
            self.name
        ))
    }

    /// Tells a failure of the file system, or an interruption, from damage.
    fn unreadable(&self, error: io::Error) -> Error {
        if let Err(interrupted) = interrupt::check() {
            return interrupted;
        }
        match error.kind() {
            _ if error.raw_os_error().is_some() => {
                Err::<(), _>(error).cannot("read", &self.name).unwrap_err()
            }
            ErrorKind::UnexpectedEof => Error(format!(
                "{} is not a whole tar or zip archive: it is cut short. Download it again, or, if \
                 it comes in parts, join them: cat PARTS | stoker pack - -o PACK",
                self.name
            )),
            _ => self.damaged(error),
        }
    }

    fn unsupported(&self, form: &str, remedy: &str) -> Error {
        Error(format!("{} is {form}, which is not supported. {remedy}", self.name))
    }

    /// Refuses an archive that tar would read but that has probably lost something.
    fn probably_incomplete(&self, sign: &str) -> Result<()> {
        if !self.options.allow_loss {
            fail!(
                "{} seems to be incomplete: {sign}. Download it again, or add --allow-loss to \
                 pack what is there.",
                self.name
            );
        }
        self.possibly_incomplete(sign);
        Ok(())
    }

    /// Warns if the file system has a hole in `file`, before `data_end` if that is known. In a
    /// format without checksums, nothing else shows a hole that lies within one member.
    fn check_for_hole(&self, file: Option<&File>, data_end: Option<u64>) {
        let hole = file.and_then(|file| {
            let data_end = data_end.or_else(|| Some(file.metadata().ok()?.len()))?;
            rustix::fs::seek(file, SeekFrom::Hole(0)).ok().filter(|&at| at < data_end)
        });
        if let Some(at) = hole {
            self.possibly_incomplete(&format!("the file system holds no data for it at byte {at}"));
        }
    }

    fn possibly_incomplete(&self, sign: &str) {
        let name = &self.name;
        progress::notice(&format!(
            "warning: {name} may be incomplete: {sign}. Check its checksum."
        ));
    }
}
