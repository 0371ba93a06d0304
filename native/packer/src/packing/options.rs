//! What `stoker pack` was asked to do.

use std::path::{Path, PathBuf};

use crate::error::{Result, fail, show};
use crate::pack::settings::Settings;

#[derive(clap::Args)]
pub struct PackOptions {
    /// Absolute paths, or `-` for standard input.
    #[arg(required = true)]
    pub sources: Vec<PathBuf>,
    #[arg(long)]
    pub output: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
    #[arg(long)]
    pub threads: usize,
    #[arg(long)]
    pub prune: bool,
    #[arg(long)]
    pub rebuild: bool,
    /// Make a folder of each archive inside the archives.
    #[arg(long)]
    pub nested: bool,
    /// Pack archives that seem to be incomplete, that overwrite each other, or that nest nothing.
    #[arg(long)]
    pub allow_loss: bool,
    /// The folder is laid out from a recipe, so a name that has gone from it is no loss.
    #[arg(long)]
    pub generated: bool,
    /// Refuse to drop files from an existing pack, and name this remedy.
    #[arg(long)]
    pub refuse_loss: Option<String>,
}

impl PackOptions {
    /// The folder to pack, or `None` if the sources are archives.
    pub fn source_folder(&self) -> Result<Option<&Path>> {
        let Some(folder) = self.sources.iter().find(|path| path.is_dir()) else { return Ok(None) };
        if self.sources.len() > 1 {
            fail!("{} is one of several sources. Give one folder, or only archives.", show(folder));
        }
        if self.nested {
            fail!(
                "--nested needs an archive, and {} is a folder. Pipe it in: \
             tar -cC FOLDER . | stoker pack - --nested -o PACK",
                show(folder)
            );
        }
        Ok(Some(folder))
    }
}
