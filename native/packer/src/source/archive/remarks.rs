//! What the user is told of merged archives at the end.

use std::path::PathBuf;

use super::ReadOptions;
use crate::error::{Result, fail, show};
use crate::progress;
use crate::source::{mention, mention_special};

#[derive(Default)]
pub struct Remarks {
    pub replaced: Vec<PathBuf>,
    pub special: Vec<PathBuf>,
    pub absolute: Vec<PathBuf>,
    pub outward_links: Vec<PathBuf>,
    pub inner_archives: Vec<PathBuf>,
    pub inner_archive_bytes: u64,
    pub file_bytes: u64,
}

impl Remarks {
    /// Prints the notices, or refuses a `--nested` that did nothing.
    pub fn report(&self, options: &ReadOptions) -> Result<()> {
        if options.nested && self.inner_archives.is_empty() && !options.allow_loss {
            fail!(
                "--nested found no archive inside the archives. Leave it out, or, to make a folder \
                 of each archive, run: tar -c ARCHIVE... | stoker pack - --nested -o PACK"
            );
        }
        mention("kept the last of", "that the archives repeat", "name", &self.replaced);
        mention("removed the leading / from", "in the archives", "name", &self.absolute);
        mention("kept", "to outside the pack", "link", &self.outward_links);
        mention_special(&self.special);
        if !options.nested && self.inner_archive_bytes > self.file_bytes / 2 {
            progress::notice(&format!(
                "most of the data is in archives that stay files, such as {}. Add --nested to \
                 make a folder of each.",
                show(&self.inner_archives[0])
            ));
        }
        Ok(())
    }
}
