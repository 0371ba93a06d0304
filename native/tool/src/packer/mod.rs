//! Writes a pack.

mod choice;
mod output;
mod partitions;
mod pipeline;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use stoker_format::layout::{MAX_PARTITION_BYTES, PAGE_BYTES};
use stoker_format::tree::{Extras, Tree};
use stoker_format::{EntryId, Kind};

use self::choice::{Choice, Request};
use self::output::Output;
use self::partitions::Writer;
use crate::error::{Result, as_path, fail, show};
use crate::pack::Pack;
use crate::source::folder::Folder;
use crate::{compare, interrupt, progress};

#[derive(clap::Args)]
pub struct Options {
    /// Absolute paths.
    #[arg(required = true)]
    sources: Vec<PathBuf>,
    #[arg(long)]
    output: PathBuf,
    #[arg(long)]
    codec: String,
    #[arg(long)]
    partition_bytes: u64,
    #[arg(long)]
    broadcast: Vec<PathBuf>,
    #[arg(long)]
    threads: usize,
    #[arg(long)]
    prune: bool,
    /// Refuse to drop files from an existing pack, and name this remedy.
    #[arg(long)]
    refuse_loss: Option<String>,
}

pub fn pack(options: &Options) -> Result<Value> {
    interrupt::catch_signals();
    let request = Request::parse(&options.codec)?;
    if !(PAGE_BYTES..=MAX_PARTITION_BYTES).contains(&options.partition_bytes) {
        fail!("the partition size must be between 4K and 2G.");
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(options.threads).build_global();
    pool.expect("nothing has used the pool yet");
    let [source] = &options.sources[..] else { fail!("give one folder to pack.") };
    let output = Output::claim(&options.output, source)?;
    let mut writer = Writer::new(&output, options.partition_bytes);

    let (folder, mut tree) = Folder::scan(source)?;
    mention("followed", "out of the dataset", "link", &folder.followed);
    mention("skipped", "such as a socket, pipe or device", "special file", &folder.skipped);
    check_tree(&tree, options)?;
    let pieces = |id| folder.pieces(&tree, id, &options.broadcast);
    let choice = Choice::make(request, &choice::sample(&tree, pieces))?;
    let files = (0..).zip(&tree.entries).filter(|(id, e)| e.kind() == Kind::File && e.inode == *id);
    let bar = progress::bytes_bar("packing", files.clone().map(|(_, file)| file.size).sum());
    pipeline::run(&choice, &mut writer, &bar, |queue| {
        files.flat_map(|(id, _)| pieces(id)).try_for_each(|piece| queue.push(piece))
    })?;

    let partitions = writer.finish(&mut tree)?;
    let (dictionary, source) = (&choice.dictionary[..], source.as_os_str().as_bytes());
    let index = tree.into_index(&Extras { partitions: &partitions, dictionary, source });
    let pruned = output.commit(&index, options.prune.then_some(&partitions))?;
    drop(index);
    let mut description = Pack::open_index(&options.output)?.describe();
    description["pruned_partitions"] = pruned.into();
    Ok(description)
}

fn mention(verb: &str, detail: &str, noun: &str, paths: &[PathBuf]) {
    if let Some(first) = paths.first() {
        let (count, plural) = (paths.len(), if paths.len() > 1 { "s" } else { "" });
        progress::notice(&format!("{verb} {count} {noun}{plural} {detail}: see {}", show(first)));
    }
}

fn check_tree(tree: &Tree, options: &Options) -> Result<()> {
    let ids = 0..tree.entries.len() as EntryId;
    let folders = ids.filter(|&id| tree.entry(id).kind() == Kind::Directory);
    for wanted in &options.broadcast {
        if !folders.clone().any(|id| as_path(&tree.path(id)) == wanted) {
            fail!("the dataset has no folder {} to broadcast. Check its name.", show(wanted));
        }
    }
    options.refuse_loss.as_ref().map_or(Ok(()), |remedy| check_loss(tree, &options.output, remedy))
}

/// After a scratch purge, the old pack may hold the only copy of some files.
fn check_loss(tree: &Tree, output: &Path, remedy: &str) -> Result<()> {
    let Ok(old) = Pack::open_index(output) else { return Ok(()) };
    let mut lost = compare::unmatched(&old.index, &compare::counterparts(tree, &old.index));
    lost.retain(|&id| old.index.entry(id).kind() != Kind::Directory);
    if let Some(&first) = lost.first() {
        let (count, total) = (lost.len(), old.index.header.files);
        fail!(
            "repacking {} would lose {count} of its {total} files, which the source no longer has \
             (such as {}). {remedy}",
            show(output),
            show(old.entry_path(first)),
        );
    }
    Ok(())
}
