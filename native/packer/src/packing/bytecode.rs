//! Gives each module of an environment valid bytecode in the pack, and leaves the source as it is.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use stoker_format::layout::{BLOCK_BYTES, MAX_NAME_BYTES};
use stoker_format::tree::Tree;
use stoker_format::{Entry, EntryId, Index, Kind, ROOT};
use stoker_protocol::datasets::exclusions::Exclusions;

use super::compiler::Compiler;
use super::reuse::Reused;
use crate::compare;
use crate::error::{Result, as_path, fail, show};
use crate::source::environment::BYTECODE_FOLDER;
use crate::source::{Data, Piece, block_offsets, class_of, is_broadcast};

pub struct Bytecode {
    compiler: Compiler,
    modules: Vec<Module>,
    /// The folders of bytecode by their parents, and the files in them by folder and name.
    folders: HashMap<EntryId, EntryId>,
    files: HashMap<(EntryId, Vec<u8>), EntryId>,
    /// Entries that stand for the old pack's bytecode of a module that has not changed.
    pub carried: HashSet<EntryId>,
}

struct Module {
    source: EntryId,
    /// Of its .pyc file.
    name: Vec<u8>,
    carried: Option<EntryId>,
}

/// Files whose contents come from the compiler, and not from the folder.
#[derive(Default)]
pub struct Compiled(HashMap<EntryId, Vec<u8>>);

impl Bytecode {
    /// Finds the modules, and gives those that `old` has in the same state its bytecode.
    pub fn plan(
        compiler: Compiler,
        tree: &mut Tree,
        exclusions: &Exclusions,
        old: Option<&Index>,
    ) -> Self {
        let ids = 1..tree.entries.len() as EntryId;
        let parent = |id| tree.entry(id).parent;
        let is_cache = |id| {
            tree.name(id) == BYTECODE_FOLDER.as_bytes() && tree.entry(id).kind() == Kind::Directory
        };
        let folders = ids.clone().filter(|&id| is_cache(id)).map(|id| (parent(id), id)).collect();
        let cached = ids.clone().filter(|&id| is_cache(parent(id)));
        let files = cached.map(|id| ((parent(id), tree.name(id).into()), id)).collect();
        let modules = ids.filter_map(|id| Module::at(tree, id, &compiler.cache_tag, exclusions));
        let mut modules: Vec<_> = modules.collect();
        let mut plan =
            Self { compiler, modules: Vec::new(), folders, files, carried: HashSet::new() };
        if let Some(old) = old {
            let counterparts = compare::counterparts(tree, old);
            for module in &mut modules {
                let packed = counterparts[module.source as usize];
                let cached = packed.and_then(|packed| module.bytecode_in(old, packed, tree));
                module.carried = cached.map(|cached| plan.put(tree, module, cached.size));
            }
        }
        plan.carried = modules.iter().filter_map(|module| module.carried).collect();
        Self { modules, ..plan }
    }

    /// Adds the bytecode of the other modules, and of those whose old bytecode is of no use.
    pub fn compile(
        mut self,
        root: &Path,
        tree: &mut Tree,
        reused: &mut Reused,
    ) -> Result<Compiled> {
        let mut modules = std::mem::take(&mut self.modules);
        modules.retain(|module| !module.carried.is_some_and(|id| reused.contains(id)));
        let paths = modules.iter().map(|module| root.join(as_path(&tree.path(module.source))));
        let (paths, mut compiled) = (Vec::from_iter(paths), HashMap::new());
        for ((module, bytes), path) in modules.iter().zip(self.compiler.compile(&paths)?).zip(paths)
        {
            if !bytes.is_empty() {
                compiled.insert(self.put(tree, module, bytes.len() as u64), bytes);
            } else if module.carried.is_some() {
                fail!("{} no longer compiles. Pack again with --rebuild.", show(path));
            }
        }
        reused.forget(|id| compiled.contains_key(&id));
        Ok(Compiled(compiled))
    }

    /// Makes or replaces the entry of a module's .pyc file.
    fn put(&mut self, tree: &mut Tree, module: &Module, size: u64) -> EntryId {
        let Entry { parent, mtime_ns, .. } = *tree.entry(module.source);
        let folder = *self.folders.entry(parent).or_insert_with(|| {
            let Entry { mode, mtime_ns, .. } = *tree.entry(parent);
            let folder = Entry { mode, mtime_ns, ..Entry::default() };
            tree.add(parent, BYTECODE_FOLDER.as_bytes(), folder, b"")
        });
        let known = self.files.entry((folder, module.name.clone()));
        let inode = *known.or_insert_with(|| tree.add(folder, &module.name, Entry::default(), b""));
        let entry = &mut tree.entries[inode as usize];
        *entry = Entry { size, mtime_ns, inode, mode: Entry::FILE | 0o644, ..*entry };
        inode
    }
}

impl Module {
    fn at(tree: &Tree, id: EntryId, cache_tag: &str, exclusions: &Exclusions) -> Option<Self> {
        let stem = tree.name(id).strip_suffix(b".py")?;
        let name = [stem, b".", cache_tag.as_bytes(), b".pyc"].concat();
        let is_excluded = || {
            let folder = tree.path(tree.entry(id).parent);
            exclusions.covers(&as_path(&folder).join(BYTECODE_FOLDER).join(as_path(&name)), false)
        };
        let is_wanted = tree.entry(id).kind() == Kind::File
            && name.len() <= MAX_NAME_BYTES
            && is_importable(tree, id)
            && (exclusions.is_empty() || !is_excluded());
        is_wanted.then_some(Self { source: id, name, carried: None })
    }

    /// Python itself trusts bytecode while its source has the same size and time.
    fn bytecode_in<'a>(&self, old: &Index<'a>, packed: EntryId, tree: &Tree) -> Option<&'a Entry> {
        let (before, now) = (old.entry(packed), tree.entry(self.source));
        let is_same = (before.size, before.mtime_ns) == (now.size, now.mtime_ns);
        let folder = old.child(before.parent, BYTECODE_FOLDER.as_bytes()).filter(|_| is_same)?;
        let folder = Some(folder).filter(|&id| old.entry(id).kind() == Kind::Directory)?;
        Some(old.entry(old.child(folder, &self.name)?)).filter(|it| it.kind() == Kind::File)
    }
}

/// Whether a file lies under lib/python3.12 or the like. A base installation of conda also holds
/// other environments, which are for other interpreters.
fn is_importable(tree: &Tree, id: EntryId) -> bool {
    let parent = |&id: &EntryId| Some(tree.entry(id).parent).filter(|&parent| parent != ROOT);
    let folders = Vec::from_iter(std::iter::successors(parent(&id), parent));
    let [.., version, top] = folders[..] else { return false };
    tree.name(top).starts_with(b"lib") && tree.name(version).starts_with(b"py")
}

impl Compiled {
    /// The blocks of one file, if it is among these.
    pub fn pieces(
        &self,
        id: EntryId,
        tree: &Tree,
        broadcast: &[PathBuf],
    ) -> Option<impl Iterator<Item = Piece> + use<'_>> {
        let bytes = self.0.get(&id)?;
        let (file_bytes, is_usually_mapped) = (bytes.len() as u64, false);
        let class = class_of(file_bytes, is_broadcast(as_path(&tree.path(id)), broadcast));
        let blocks = block_offsets(file_bytes).zip(bytes.chunks(BLOCK_BYTES as usize));
        Some(blocks.map(move |(offset, block)| {
            let data = Data::Loaded(block.into());
            Piece { id, file_bytes, offset, class, is_usually_mapped, data }
        }))
    }
}
