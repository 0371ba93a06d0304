//! Turns a call of exec or posix_spawn into one that the kernel can carry out.

use std::borrow::Cow;

use rustix::fd::AsRawFd;
use rustix::fs;

use super::cached::CachedProgram;
use super::dependencies::{Object, Search};
use super::search::{
    Found, find, {self},
};
use super::variables::{
    LIBRARY_PATH, PRELOAD, Word, value, word, {self},
};
use super::{elf, srun, tree, unseen};
use crate::store::environment;
use crate::sys::files::zeroed;
use crate::sys::text::own_link;
use crate::{Errno, Result};

/// Linux reads this much of a `#!` line, and follows this many.
const LINE_BYTES: usize = 256;
const MOST_SCRIPTS: usize = 4;
const SHELL: &[u8] = b"/bin/sh";

#[derive(Clone)]
pub struct Launch<'a> {
    pub path: Vec<u8>,
    pub argv: Vec<Word<'a>>,
    pub variables: Vec<Word<'a>>,
}

/// What the start of a program's file says.
enum Format {
    Elf,
    /// With its interpreter, and that one's argument if it has one.
    Script(Vec<Vec<u8>>),
    Unknown,
}

impl Launch<'_> {
    /// Searches PATH for a bare name. Returns whether anything differs from libc's own search.
    pub fn search(&mut self, search_path: Option<&[u8]>) -> bool {
        let found = search::command(&self.path, search_path);
        self.path = found.path;
        found.has_met_mount
    }

    /// Returns whether the launch had to change. With `has_shell`, a file of no known format is a
    /// shell script, as for execvp.
    pub fn prepare(&mut self, has_shell: bool) -> Result<bool> {
        if self.path.is_empty() {
            return Ok(false);
        }
        match self.resolve(0) {
            Err(Errno::NOEXEC) if has_shell => {
                self.interpret(vec![SHELL.into()]);
                Ok(true)
            }
            outcome => outcome,
        }
    }

    fn resolve(&mut self, scripts: usize) -> Result<bool> {
        let found = find(&self.path)?;
        if !matches!(found, Found::Real(_)) {
            found.check_runnable()?;
        }
        let has_launcher = srun::is_srun(&self.path) && srun::add_launcher(self);
        let copy =
            if let Found::Cached(file) = &found { file.place_as(&self.path, None) } else { None };
        let format = match &copy {
            Some(copy) => Format::of(&Found::Real(copy.clone())),
            None => Format::of(&found),
        };
        let has_changed = match (format?, found) {
            (Format::Elf, Found::Cached(file)) => {
                // One that runs without this library would miss the files around its copy.
                let copy =
                    copy.filter(|it| !unseen::makes_own_calls(&start_of(it, unseen::PAGE_BYTES)));
                self.move_to(copy.unwrap_or(file.real)) | self.place_libraries(true)?
            }
            (Format::Script(_), _) if scripts == MOST_SCRIPTS => return Err(Errno::LOOP),
            (Format::Script(interpreter), found) => self.script(found, interpreter, scripts)?,
            (Format::Unknown, Found::Packed(_)) => return Err(Errno::NOEXEC),
            (Format::Unknown, Found::Real(real) | Found::Cached(CachedProgram { real, .. })) => {
                self.move_to(real)
            }
            (Format::Elf, Found::Packed(node)) => {
                let placed = tree::place_as(node, &self.path)?;
                self.move_to(placed) | self.place_libraries(true)?
            }
            (Format::Elf, Found::Real(real)) => self.move_to(real) | self.place_libraries(false)?,
        };
        Ok(has_changed || has_launcher)
    }

    /// The kernel is left to start a real script, unless its interpreter needs the store.
    fn script(&mut self, found: Found, interpreter: Vec<Vec<u8>>, scripts: usize) -> Result<bool> {
        let mut interpreted = self.clone();
        interpreted.interpret(interpreter);
        match (interpreted.resolve(scripts + 1)?, found) {
            (false, Found::Real(real) | Found::Cached(CachedProgram { real, .. })) => {
                Ok(self.move_to(real))
            }
            (_, found) => {
                *self = interpreted;
                found.check_runnable().map(|()| true)
            }
        }
    }

    fn interpret(&mut self, interpreter: Vec<Vec<u8>>) {
        let script = std::mem::replace(&mut self.path, interpreter[0].clone());
        let words = interpreter.into_iter().chain([script]).map(word);
        self.argv.splice(..self.argv.len().min(1), words);
    }

    fn move_to(&mut self, real: Vec<u8>) -> bool {
        std::mem::replace(&mut self.path, real) != self.path
    }

    /// Returns whether the loader must be told where some of them are.
    fn place_libraries(&mut self, is_packed: bool) -> Result<bool> {
        let Some(program) = read_program(&self.path) else { return Ok(false) };
        let (rpath, given) = (program.rpath.clone(), self.library_path().to_vec());
        let mut search = Search::new(&given, &rpath, Vec::new());
        let has_preloads = self.place_preloads(&mut search, &program)?;
        if is_packed || search.meets_mount(&program) {
            search.follow(program)?;
        }
        let mut folders = search.missed_folders;
        if folders.is_empty() {
            return Ok(has_preloads);
        }
        folders.extend(Some(given).filter(|given| !given.is_empty()));
        variables::set_for_loader(&mut self.variables, LIBRARY_PATH, &folders.join(&b':'));
        Ok(true)
    }

    /// Returns whether LD_PRELOAD names a packed file by its path.
    fn place_preloads(&mut self, search: &mut Search, program: &Object) -> Result<bool> {
        let given = value(&self.variables, PRELOAD).unwrap_or_default();
        let mut items = Vec::from_iter(given.split(|byte| b": ".contains(byte)).map(Cow::from));
        for item in items.iter_mut().filter(|item| may_be_placed(item)) {
            let library = if !item.contains(&b'/') {
                search.library(item, &search.folders(program))?
            } else if let Some(real) = search.make_real(item)?.filter(|real| real[..] != item[..]) {
                *item = real.into();
                Object::read(item)
            } else {
                None
            };
            library.map(|library| search.follow(library)).transpose()?;
        }
        let has_moved = items.iter().any(|item| matches!(item, Cow::Owned(_)));
        if has_moved {
            let moved = items.join(&b':');
            variables::set_for_loader(&mut self.variables, PRELOAD, &moved);
        }
        Ok(has_moved)
    }

    fn library_path(&self) -> &[u8] {
        value(&self.variables, LIBRARY_PATH).unwrap_or_default()
    }

    /// Whether a process without this library would fail to start `path` as the job sees it.
    pub(super) fn needs_store(&self, path: &[u8]) -> bool {
        let mut path = path.to_vec();
        for _ in 0..=MOST_SCRIPTS {
            match Format::of(&Found::Real(path.clone())) {
                _ if search::is_diverted(&path) => return true,
                Ok(Format::Script(mut interpreter)) => path = interpreter.swap_remove(0),
                _ => break,
            }
        }
        let preloads = value(&self.variables, PRELOAD).unwrap_or_default();
        let search = Search::new(self.library_path(), &[], Vec::new());
        preloads
            .split(|byte| b": ".contains(byte))
            .any(|it| may_be_placed(it) && search::is_diverted(it))
            || read_program(&path).is_some_and(|program| search.meets_mount(&program))
    }
}

/// Stoker may be installed in the packed environment. Its libraries stay where they are, since they
/// pass their own path on to children, and other nodes do not have this one's tree.
fn may_be_placed(preloaded: &[u8]) -> bool {
    !preloaded.is_empty() && !environment::is_own_library(preloaded)
}

/// A program's `$ORIGIN`, unlike a library's, is where its links end.
fn read_program(path: &[u8]) -> Option<Object> {
    let file = elf::open(path)?;
    let link = own_link(file.as_raw_fd());
    let real = fs::readlink(&link[..], Vec::new()).map(|real| real.into_bytes());
    Object::read(real.as_deref().unwrap_or(path))
}

/// Empty if the real file at `path` cannot be read.
fn start_of(path: &[u8], bytes: usize) -> Vec<u8> {
    let mut start = vec![0; bytes];
    let read = elf::open(path).and_then(|it| rustix::io::pread(it, &mut start, 0).ok());
    start.truncate(read.unwrap_or(0));
    start
}

impl Format {
    /// A real file that cannot be read is the kernel's to judge.
    fn of(found: &Found) -> Result<Self> {
        let start = match found {
            Found::Packed(node) if node.entry().size == 0 => Vec::new(),
            Found::Packed(node) => {
                let mut block = zeroed(node.entry().block_bytes(0))?;
                match node.pack.read_block(node.entry(), 0, &mut block) {
                    Err(_) if node.mount.source.is_some() => {
                        return Self::of(&Found::Real(node.path()));
                    }
                    read => read.map(|_| block)?,
                }
            }
            Found::Real(path) | Found::Cached(CachedProgram { real: path, .. }) => {
                start_of(path, LINE_BYTES)
            }
        };
        Ok(Self::parse(&start[..start.len().min(LINE_BYTES)]))
    }

    fn parse(start: &[u8]) -> Self {
        let Some(rest) = start.strip_prefix(b"#!") else {
            return if start.starts_with(elf::MAGIC) { Self::Elf } else { Self::Unknown };
        };
        let is_blank = |byte: &u8| b" \t".contains(byte);
        let trimmed = |text: &[u8]| {
            let first = text.iter().position(|byte| !is_blank(byte))?;
            Some(text[first..=text.iter().rposition(|byte| !is_blank(byte))?].to_vec())
        };
        let line = rest.split(|byte| b"\n\0".contains(byte)).next().and_then(trimmed);
        let words = line.map(|line| line.splitn(2, is_blank).filter_map(trimmed).collect());
        words.map_or(Self::Unknown, Self::Script)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_line_gives_an_interpreter_and_at_most_one_argument() {
        let words = |start: &str| match Format::parse(start.as_bytes()) {
            Format::Script(words) => String::from_utf8(words.join(&b'|')).ok(),
            _ => None,
        };
        assert_eq!(words("#! /bin/env \t-S a  b \nrest").unwrap(), "/bin/env|-S a  b");
        assert_eq!(words("#!/bin/sh").unwrap(), "/bin/sh");
        assert_eq!([words("#! \n/bin/sh"), words("echo")], [None, None]);
    }
}
