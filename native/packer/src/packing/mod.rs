//! Writes a pack, or brings an existing one up to date.

mod archives;
mod bytecode;
mod choice;
mod compiler;
pub mod lock;
mod loss;
mod options;
pub(crate) mod output;
pub(crate) mod partitions;
mod pipeline;
pub(crate) mod reuse;
mod scrub;
mod striping;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;
use stoker_format::layout::{BLOCK_BYTES, Header, INDEX_NAME, MAX_PARTITION_BYTES, PAGE_BYTES};
use stoker_format::tree::{Extras, Tree};
use stoker_format::{EntryId, IndexError, Kind, Partition};
use stoker_protocol::datasets::exclusions::Exclusions;

use self::bytecode::{Bytecode, Compiled};
use self::choice::{CodecChoice, CodecOption};
use self::compiler::Compiler;
use self::loss::LossGuard;
pub use self::options::PackOptions;
use self::output::Output;
use self::partitions::PartitionWriter;
use self::reuse::Reused;
use crate::access::Survey;
use crate::error::{Error, Result, as_path, fail, show};
use crate::pack::Pack;
use crate::pack::fingerprints::{
    Fingerprint, Fingerprints, {self},
};
use crate::pack::settings::Settings;
use crate::source::environment::{
    is_environment, {self},
};
use crate::source::folder::Folder;
use crate::source::{mention, mention_special};
use crate::{interrupt, progress};

/// One run of `stoker pack`, once it has the pack's folder to itself.
struct Packer<'a> {
    options: &'a PackOptions,
    is_environment: bool,
    codec: CodecOption,
    exclusions: Exclusions,
    output: Output,
    /// The pack that is being replaced, if its index can be read.
    old: Option<Pack>,
    choice: OnceLock<CodecChoice>,
}

/// A source whose files have all been written or found in the old pack.
struct WrittenSource {
    tree: Tree,
    reused: Reused,
    /// One for each entry that came from the folder. Archives have none.
    fingerprints: Option<Vec<Fingerprint>>,
    /// Of all that the archives hold. A folder has none.
    digests: Option<Vec<u64>>,
    /// The size of the reused partitions that were copied to clear them.
    scrubbed_bytes: u64,
}

pub fn pack(options: &PackOptions) -> Result<Value> {
    interrupt::catch_signals();
    let codec = CodecOption::parse(&options.settings.codec)?;
    let exclusions = Exclusions::parse(&options.settings.exclude).map_err(Error)?;
    if !(PAGE_BYTES..=MAX_PARTITION_BYTES).contains(&options.settings.partition_bytes) {
        fail!("the partition size must be between 4K and 2G.");
    }
    let folder = options.source_folder()?;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(options.threads).build_global();
    pool.expect("nothing has used the pool yet");
    let output = Output::claim(&options.output, folder)?;
    striping::spread(output.draft_folder());
    let old = old_pack(options)?;
    let (is_environment, choice) = (folder.is_some_and(is_environment), OnceLock::new());
    let packer = Packer { options, is_environment, codec, exclusions, output, old, choice };
    packer.run(folder).map_err(|error| packer.output.explain(error))
}

/// A damaged index has nothing left to lose, but one that others can read may.
fn old_pack(options: &PackOptions) -> Result<Option<Pack>> {
    let old = Pack::open_index(&options.output).ok();
    if let (None, Some(remedy)) = (&old, &options.refuse_loss) {
        let cause = match fs::read(options.output.join(INDEX_NAME)) {
            Ok(index) if Header::parse(&index, 0).err() == Some(IndexError::Newer) => {
                "was written by a newer Stoker"
            }
            Err(error) if error.kind() != ErrorKind::NotFound => "cannot be read",
            _ => return Ok(None),
        };
        fail!(
            "the pack {} {cause}, and may hold the only copy of its files. {remedy}",
            show(&options.output)
        );
    }
    Ok(old)
}

impl Packer<'_> {
    fn run(&self, folder: Option<&Path>) -> Result<Value> {
        let mut settings = self.options.settings.clone();
        settings.environment = self.is_environment;
        let mut writer = PartitionWriter::new(&self.output, settings.partition_bytes);
        let mut survey = Survey::new(&self.options.output)?;
        for source in &self.options.sources {
            survey.add_path(if source == "-" { Path::new("/dev/stdin") } else { source });
        }
        let WrittenSource { mut tree, reused, fingerprints, digests, scrubbed_bytes } = match folder
        {
            Some(folder) => self.write_folder(folder, &mut survey, &mut writer)?,
            None => self.write_archives(&survey, &mut writer)?,
        };
        let (partitions, new_bytes) = writer.finish(&mut tree, &reused)?;
        if let (Some(guard), Some(digests)) = (self.guard(), digests) {
            guard.check_archives(&tree, &self.choice.wait().dictionary, &digests)?;
        }
        self.mention_exclusions();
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
            fingerprints::encode(&header.pack_id, &in_order, survey.found_no_file_acl())
        });
        let named = partitions.iter().map(Partition::file_name).collect();
        self.output.commit(&index, &named, fingerprints.as_deref())?;
        drop((index, fingerprints));
        let pruned = if self.options.prune { self.output.prune(&named)? } else { 0 };
        if let Some(path) = survey.narrowed_by() {
            progress::notice(&match folder {
                Some(_) => format!("the pack is closed to users who may not read {}.", show(path)),
                None => "only you can read the pack, since its data came through a pipe.".into(),
            });
        }
        let mut description = Pack::open_index(&self.options.output)?.describe();
        description["pruned_partitions"] = pruned.into();
        description["new_bytes"] = (new_bytes + scrubbed_bytes).into();
        Ok(description)
    }

    fn write_folder(
        &self,
        path: &Path,
        survey: &mut Survey,
        writer: &mut PartitionWriter,
    ) -> Result<WrittenSource> {
        let broadcast = &self.options.settings.broadcast;
        let known = self.old.as_ref().and_then(Fingerprints::load);
        survey.assume_no_acl(
            known.as_ref().map(Fingerprints::of_files_without_acl).unwrap_or_default(),
        );
        let (folder, mut tree) = Folder::scan(path, &self.exclusions, Some(survey))?;
        self.output.admit(survey.readers())?;
        mention("followed", "out of the dataset", "link", &folder.followed);
        mention_special(&folder.skipped);
        self.check_broadcast(&tree)?;
        let old = self.old.as_ref().filter(|_| !self.options.rebuild);
        let obstacle = old.and_then(|old| reuse::obstacle(old, &self.options.settings));
        let old = old.filter(|_| obstacle.is_none());
        let bytecode = self.plan_bytecode(path, &mut tree, old);
        let carried = bytecode.as_ref().map(|it| it.carried.clone()).unwrap_or_default();
        let mut reused = match old {
            Some(old) => reuse::find(old, known.as_ref(), &folder, &tree, broadcast, &carried)?,
            None => Reused::default(),
        };
        if let Some(guard) = self.guard() {
            guard.check_folder(path, &tree, &reused, self.options.generated)?;
        }
        obstacle.inspect(|why| progress::notice(&format!("writing every file anew, since {why}.")));
        let gains_readers = old.is_some() && self.output.gains_readers();
        if let Some(old) = old.filter(|_| reused.dictionary.is_some()) {
            let must_go =
                |path: PathBuf| self.options.prune || self.exclusions.covers(&path, false);
            if gains_readers || reuse::dropped_from_dictionary(old, &tree).any(must_go) {
                reused.forget_dictionary(&old.index);
            }
        }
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
        let scrubbed_bytes = match old.filter(|_| self.options.prune || gains_readers) {
            Some(old) => scrub::scrub(old, &mut reused, &self.output)?,
            None => 0,
        };
        let fingerprints = Some(folder.fingerprints.clone());
        Ok(WrittenSource { tree, reused, fingerprints, digests: None, scrubbed_bytes })
    }

    fn guard(&self) -> Option<LossGuard<'_>> {
        Some(LossGuard { old: self.old.as_ref()?, remedy: self.options.refuse_loss.as_ref()? })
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

    fn check_broadcast(&self, tree: &Tree) -> Result<()> {
        let ids = 0..tree.entries.len() as EntryId;
        let folders = ids.filter(|&id| tree.entry(id).kind() == Kind::Directory);
        for wanted in &self.options.settings.broadcast {
            if !folders.clone().any(|id| as_path(&tree.path(id)) == wanted) {
                fail!("the dataset has no folder {} to broadcast. Check its name.", show(wanted));
            }
        }
        Ok(())
    }

    fn mention_exclusions(&self) {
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
    }
}
