//! The bytes of an archive, from a file or a pipe, with a look ahead.

use std::fs::File;
use std::io::{
    BufRead, Read, {self},
};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::interrupt;

/// A file or a pipe. A wait for a silent pipe ends when the packer is interrupted.
pub struct Input {
    file: File,
    is_regular: bool,
}

impl Input {
    /// `-` is standard input.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = if path == "-" {
            io::stdin().as_fd().try_clone_to_owned()?.into()
        } else {
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?
        };
        Ok(Self { is_regular: file.metadata()?.is_file(), file })
    }

    pub fn seekable(&self) -> Option<&File> {
        self.is_regular.then_some(&self.file)
    }

    pub fn size_and_time(&self) -> Option<(u64, SystemTime)> {
        let status = self.seekable()?.metadata().ok()?;
        Some((status.len(), status.modified().ok()?))
    }
}

impl Read for &Input {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        const TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
        loop {
            interrupt::check().map_err(|error| io::Error::other(error.0))?;
            let mut waiting = [PollFd::new(&self.file, PollFlags::IN)];
            let ready = if self.is_regular { Ok(1) } else { poll(&mut waiting, Some(&TIMEOUT)) };
            if !matches!(ready, Ok(0) | Err(Errno::INTR)) {
                return (&self.file).read(out);
            }
        }
    }
}

/// A buffered reader that can promise a number of bytes to look at, as `BufReader` cannot.
pub struct Lookahead<'a> {
    source: &'a mut dyn Read,
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
}

impl<'a> Lookahead<'a> {
    pub fn new(source: &'a mut dyn Read, capacity: usize) -> Self {
        Self { source, buffer: vec![0; capacity].into(), start: 0, end: 0 }
    }

    /// The next bytes, unconsumed: at least `wanted` of them, unless the source ends first.
    pub fn peek(&mut self, wanted: usize) -> io::Result<&[u8]> {
        while self.end - self.start < wanted {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            match self.source.read(&mut self.buffer[self.end..])? {
                0 => break,
                length => self.end += length,
            }
        }
        Ok(&self.buffer[self.start..self.end])
    }
}

impl Read for Lookahead<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(out)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for Lookahead<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.peek(1)
    }

    fn consume(&mut self, length: usize) {
        self.start += length;
    }
}
