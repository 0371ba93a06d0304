//! Writes a pack, or brings an existing one up to date.

mod bytecode;
mod choice;
mod compiler;
mod lock;
mod output;
mod partitions;
mod pipeline;
mod reuse;
mod uninstalled;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;
use stoker_format::layout::{BLOCK_BYTES, Header, MAX_PARTITION_BYTES, PAGE_BYTES};
use stoker_format::tree::{Extras, Tree};
use stoker_format::{EntryId, Kind};

use self::bytecode::{Bytecode, Compiled};
use self::choice::{CodecChoice, CodecOption};
use self::compiler::Compiler;
use self::output::Output;
use self::partitions::PartitionWriter;
use self::pipeline::Queue;
use self::reuse::Reused;
use crate::error::{Result, as_path, fail, show};
use crate::pack::Pack;
use crate::pack::fingerprints::{self, Fingerprint};
use crate::pack::settings::Settings;
use crate::source::archive::{self, ReadOptions};
use crate::source::environment::{self, is_bytecode, is_environment};
use crate::source::exclude::Exclusions;
use crate::source::folder::Folder;
use crate::source::{Piece, mention, mention_special};
use crate::{compare, interrupt, progress};

/// How much of the start of archives is held in memory to choose the codecs from.
const SAMPLED_ARCHIVE_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Absolute paths, or `-` for standard input.
    #[arg(required = true)]
    sources: Vec<PathBuf>,
    #[arg(long)]
    output: PathBuf,
    #[command(flatten)]
    settings: Settings,
    #[arg(long)]
    threads: usize,
    #[arg(long)]
    prune: bool,
    #[arg(long)]
    rebuild: bool,
    /// Make a folder of each archive inside the archives.
    #[arg(long)]
    nested: bool,
    /// Pack a tar that seems to be incomplete, with a warning.
    #[arg(long)]
    allow_incomplete: bool,
    /// Refuse to drop files from an existing pack, and name this remedy.
    #[arg(long)]
    refuse_loss: Option<String>,
}

/// One run of `stoker pack`, once it has the pack's folder to itself.
struct Packer<'a> {
    options: &'a Options,
    is_environment: bool,
    codec: CodecOption,
    exclusions: Exclusions,
    output: Output,
    /// The pack that is being replaced, if its index can be read.
    old: Option<Pack>,
    choice: OnceLock<CodecChoice>,
}

/// A source whose files have all been written or found in the old pack.
struct Written {
    tree: Tree,
    reused: Reused,
    /// One for each entry that came from the folder. Archives have none.
    fingerprints: Option<Vec<Fingerprint>>,
}

pub fn pack(options: &Options) -> Result<Value> {
    interrupt::catch_signals();
    let codec = CodecOption::parse(&options.settings.codec)?;
    let exclusions = Exclusions::parse(&options.settings.exclude)?;
    if !(PAGE_BYTES..=MAX_PARTITION_BYTES).contains(&options.settings.partition_bytes) {
        fail!("the partition size must be between 4K and 2G.");
    }
    let folder = source_folder(options)?;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(options.threads).build_global();
    pool.expect("nothing has used the pool yet");
    let output = Output::claim(&options.output, folder)?;
    let old = Pack::open_index(&options.output).ok();
    let (is_environment, choice) = (folder.is_some_and(is_environment), OnceLock::new());
    let packer = Packer { options, is_environment, codec, exclusions, output, old, choice };
    packer.run(folder).map_err(|error| packer.output.explain(error))
}

/// The folder to pack, or `None` if the sources are archives.
fn source_folder(options: &Options) -> Result<Option<&Path>> {
    let Some(folder) = options.sources.iter().find(|path| path.is_dir()) else { return Ok(None) };
    if options.sources.len() > 1 {
        fail!("{} is one of several sources. Give one folder, or only archives.", show(folder));
    }
    if options.nested {
        fail!(
            "--nested needs an archive, and {} is a folder. Pipe it in: \
             tar -cC FOLDER . | stoker pack - --nested -o PACK",
            show(folder)
        );
    }
    Ok(Some(folder))
}

impl Packer<'_> {
    fn run(&self, folder: Option<&Path>) -> Result<Value> {
        let mut settings = self.options.settings.clone();
        settings.environment = self.is_environment;
        let mut writer = PartitionWriter::new(&self.output, settings.partition_bytes);
        let Written { mut tree, reused, fingerprints } = match folder {
            Some(folder) => self.write_folder(folder, &mut writer)?,
            None => self.write_archives(&mut writer)?,
        };
        let (partitions, new_bytes) = writer.finish(&mut tree, &reused)?;
        let (index, order) = tree.into_index_and_order(&Extras {
            partitions: &partitions,
            dictionary: &self.choice.wait().dictionary,
            source: folder.map_or(&[], |folder| folder.as_os_str().as_bytes()),
            settings: &settings.to_json(),
        });
        let header: Header = bytemuck::pod_read_unaligned(&index[..size_of::<Header>()]);
        let fingerprints = fingerprints.map(|values| {
            let value = |id| values.get(id as usize).copied().unwrap_or(fingerprints::UNKNOWN);
            let in_order: Vec<_> = order.into_iter().map(value).collect();
            fingerprints::encode(&header.pack_id, &in_order)
        });
        self.output.commit(&index, fingerprints.as_deref())?;
        drop((index, fingerprints));
        let pruned = if self.options.prune { self.output.prune(&partitions)? } else { 0 };
        let mut description = Pack::open_index(&self.options.output)?.describe();
        description["pruned_partitions"] = pruned.into();
        description["new_bytes"] = new_bytes.into();
        Ok(description)
    }

    fn write_folder(&self, path: &Path, writer: &mut PartitionWriter) -> Result<Written> {
        let broadcast = &self.options.settings.broadcast;
        let (folder, mut tree) = Folder::scan(path, &self.exclusions)?;
        mention("followed", "out of the dataset", "link", &folder.followed);
        mention_special(&folder.skipped);
        self.check_tree(&tree)?;
        let old = self.reusable_pack();
        let bytecode = self.plan_bytecode(path, &mut tree, old);
        let carried = bytecode.as_ref().map(|it| it.carried.clone()).unwrap_or_default();
        let mut reused = match old {
            Some(old) => reuse::find(old, &folder, &tree, broadcast, &carried)?,
            None => Reused::default(),
        };
        let compiled = match bytecode {
            Some(bytecode) => bytecode.compile(path, &mut tree, &mut reused)?,
            None => Compiled::default(),
        };
        let mut files: Vec<_> = (0..tree.entries.len() as EntryId).collect();
        files.retain(|&id| {
            tree.entry(id).kind() == Kind::File
                && tree.entry(id).inode == id
                && !reused.contains(id)
        });
        let pieces = |id| {
            let made = compiled.pieces(id, &tree, broadcast);
            let found = made.is_none().then(|| folder.pieces(&tree, id, broadcast));
            made.into_iter().flatten().chain(found.into_iter().flatten())
        };
        let sample = self.codec.needs_sample().then(|| choice::sample_files(&tree, &files, pieces));
        let choice = CodecChoice::make(self.codec, &sample.unwrap_or_default(), reused.dictionary)?;
        self.choice.get_or_init(|| choice);
        let bar = progress::bytes_bar("packing", files.iter().map(|&id| tree.entry(id).size).sum());
        // Large files go from smallest to largest, which is the order in which they are staged.
        files.sort_by_key(|&id| tree.entry(id).size.max(BLOCK_BYTES));
        pipeline::run(&self.choice, writer, &bar, |queue| {
            files.into_iter().flat_map(pieces).try_for_each(|piece| queue.push(piece))
        })?;
        Ok(Written { tree, reused, fingerprints: Some(folder.fingerprints.clone()) })
    }

    fn plan_bytecode(&self, root: &Path, tree: &mut Tree, old: Option<&Pack>) -> Option<Bytecode> {
        let compiler = self.is_environment.then(|| Compiler::find(root))?;
        if compiler.is_none() && environment::expects_python(root) {
            progress::notice(&format!(
                "warning: {} does not run here, so the pack gets no new bytecode. Pack where it does.",
                show(root.join("bin/python"))
            ));
        }
        // Only the pack of an environment is known to have valid bytecode.
        let old = old.map(|old| &old.index).filter(|old| Settings::is_environment(old));
        Some(Bytecode::plan(compiler?, tree, &self.exclusions, old))
    }

    fn reusable_pack(&self) -> Option<&Pack> {
        let old = self.old.as_ref().filter(|_| !self.options.rebuild)?;
        let obstacle = reuse::obstacle(old, &self.options.settings);
        obstacle.inspect(|why| progress::notice(&format!("writing every file anew, since {why}.")));
        obstacle.is_none().then_some(old)
    }

    /// Reads the archives once, so that they may be pipes.
    fn write_archives(&self, writer: &mut PartitionWriter) -> Result<Written> {
        let options = ReadOptions {
            broadcast: &self.options.settings.broadcast,
            exclusions: &self.exclusions,
            nested: self.options.nested,
            allow_incomplete: self.options.allow_incomplete,
            scratch: self.output.draft_folder(),
        };
        let choose_and_queue = |first: &mut Vec<Piece>, queue: &mut Queue| {
            if self.choice.get().is_none() {
                let choice = CodecChoice::make(self.codec, &choice::sample_first(first), None)?;
                self.choice.get_or_init(|| choice);
            }
            first.drain(..).try_for_each(|piece| queue.push(piece))
        };
        let tree =
            pipeline::run(&self.choice, writer, &progress::byte_counter("packing"), |queue| {
                let (mut held, mut seen_bytes) = (Vec::new(), 0);
                let tree = archive::read(&self.options.sources, &options, &mut |piece| {
                    seen_bytes += piece.length() + size_of::<Piece>();
                    held.push(piece);
                    if self.codec.needs_sample() && seen_bytes < SAMPLED_ARCHIVE_BYTES {
                        return Ok(());
                    }
                    choose_and_queue(&mut held, queue)
                })?;
                choose_and_queue(&mut held, queue).map(|()| tree)
            })?;
        self.check_tree(&tree)?;
        Ok(Written { tree, reused: Reused::default(), fingerprints: None })
    }

    /// Checks the options against the files that were found.
    fn check_tree(&self, tree: &Tree) -> Result<()> {
        let ids = 0..tree.entries.len() as EntryId;
        let folders = ids.filter(|&id| tree.entry(id).kind() == Kind::Directory);
        for wanted in &self.options.settings.broadcast {
            if !folders.clone().any(|id| as_path(&tree.path(id)) == wanted) {
                fail!("the dataset has no folder {} to broadcast. Check its name.", show(wanted));
            }
        }
        if let (Some(old), Some(remedy)) = (&self.old, &self.options.refuse_loss) {
            self.check_loss(tree, old, remedy)?;
        }
        for pattern in self.exclusions.unused() {
            progress::notice(&format!("--exclude {pattern:?} matches nothing in the dataset."));
        }
        let earlier = self.old.as_ref().and_then(|old| Settings::of(&old.index));
        for pattern in earlier.iter().flat_map(|settings| &settings.exclude) {
            if !self.options.settings.exclude.contains(pattern) {
                progress::notice(&format!(
                    "the old pack had --exclude {pattern:?}; this one has not."
                ));
            }
        }
        Ok(())
    }

    /// Refuses to drop files, since after a scratch purge the old pack may hold their only copy.
    fn check_loss(&self, tree: &Tree, old: &Pack, remedy: &str) -> Result<()> {
        let mut lost = compare::unmatched(&old.index, &compare::counterparts(tree, &old.index));
        if self.is_environment {
            let uninstalled = uninstalled::files(old, &self.options.sources[0], &lost);
            let is_missed = |path: PathBuf| !is_bytecode(&path) && !uninstalled.contains(&path);
            lost.retain(|&id| is_missed(old.entry_path(id)));
        }
        lost.retain(|&id| {
            old.index.entry(id).kind() != Kind::Directory
                && !self.exclusions.covers(&old.entry_path(id), false)
        });
        if let Some(&first) = lost.first() {
            let (count, total) = (lost.len(), old.index.header.files);
            fail!(
                "repacking {} would lose {count} of its {total} files, which the source no longer \
                 has (such as {}). {remedy}",
                show(&old.folder),
                show(old.entry_path(first)),
            );
        }
        Ok(())
    }
}
