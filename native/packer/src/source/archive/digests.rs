//! Remembers what the members of archives held, so that none is lost to another unnoticed.

use std::io::{
    Read, {self},
};

use xxhash_rust::xxh3::Xxh3Default;

/// A reader that sums up what passes through it.
pub struct Digesting<'a> {
    source: &'a mut dyn Read,
    digest: Xxh3Default,
}

impl<'a> Digesting<'a> {
    pub fn new(source: &'a mut dyn Read) -> Self {
        Self { source, digest: Xxh3Default::new() }
    }

    /// Reads the rest, and gives the digest of it all.
    pub fn finish(mut self) -> io::Result<u64> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(self.digest())
    }

    pub fn digest(&self) -> u64 {
        self.digest.digest()
    }
}

impl Read for Digesting<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(out)?;
        self.digest.update(&out[..length]);
        Ok(length)
    }
}

/// Where an entry of the merged tree came from.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// The archive's `number`.
    pub archive: u64,
    /// Of a file's contents or a link's target. A folder has none.
    pub digest: Option<u64>,
}

impl Origin {
    /// Within one archive, a repeated name is an update, as `tar -r` makes.
    pub fn conflicts_with(&self, later: &Self) -> bool {
        self.archive != later.archive && self.digest.is_some() && self.digest != later.digest
    }
}
