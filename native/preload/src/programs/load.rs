//! Turns a call of dlopen into one that the dynamic loader can carry out.

use once_cell::race::OnceBox;
use rustix::fd::OwnedFd;

use super::dependencies::{Object, Search, expand};
use super::overlay::{self, PlannedOverlay};
use super::search::{Found, find, is_diverted};
use super::{stub, tree, variables};
use crate::sys::loader;
use crate::sys::text::{PathBuffer, read_link};
use crate::{Errno, Result};

pub struct Load {
    pub name: Vec<u8>,
    /// The last is to be loaded first, and unloaded afterwards. It needs the others.
    stubs: Vec<OwnedFd>,
    overlays: Vec<PlannedOverlay>,
    loaded_before: Vec<Vec<u8>>,
}

impl Load {
    pub fn stub_path(&self) -> Option<Vec<u8>> {
        self.stubs.last().map(stub::path_of)
    }

    pub fn apply_overlays(&self) {
        overlay::apply(&self.overlays, &self.loaded_before);
    }
}

/// The running program.
struct Program {
    path: Vec<u8>,
    rpath: Vec<Vec<u8>>,
}

/// `None` if the loader can take the call as it is. `caller` is an address in the calling file.
pub fn prepare(name: &[u8], only_if_loaded: bool, caller: usize) -> Result<Option<Load>> {
    let (loaded, caller_path) = loader::loaded_files(caller);
    let caller_path = Some(&caller_path).filter(|it| !it.is_empty()).unwrap_or(&program().path);
    let mut search = Search::new(variables::own_library_path(), &program().rpath, loaded);
    let mut real = name.to_vec();
    search.overlays = Some(Vec::new());
    if name.contains(&b'/') {
        let given = expand(name, caller_path);
        real = match find(&given)? {
            Found::Packed(node) if only_if_loaded => tree::path_of(node).ok_or(Errno::NOENT)?,
            Found::Packed(node) => tree::place_as(node, &given)?,
            Found::Cached(file) => search.copy_or_original(file, &given),
            Found::Real(real) => real,
        };
        let library = if only_if_loaded { None } else { Object::read(&real) };
        if let Some(library) = library.filter(|it| is_diverted(&given) || search.meets_mount(it)) {
            search.follow(library)?;
        }
    } else if !only_if_loaded && !search.has(name) {
        real = follow_bare_name(&mut search, name, caller_path, caller)?.unwrap_or(real);
    }
    let is_new = !only_if_loaded && !search.loaded.contains(&real);
    let overlays = search.overlays.filter(|_| is_new).unwrap_or_default();
    // A lack of descriptors costs only the overlays.
    let hook = (!overlays.is_empty()).then(|| stub::make_hook(search.depth).ok());
    let mut stubs = hook.flatten().unwrap_or_default();
    // The library itself comes first, so that symbols are looked for in the usual order.
    let mut needed = [&[real.clone()], &search.missed_names[..]].concat();
    needed.extend(stubs.last().map(stub::path_of));
    if needed.len() > 1 {
        stubs.push(stub::make(&needed, &search.missed_folders.join(&b':'))?);
    }
    let load = Load { name: real, stubs, overlays, loaded_before: search.loaded };
    Ok(Some(load).filter(|it| it.name != name || !it.stubs.is_empty()))
}

/// Returns the library's path if only its overlay needs a stub, which does not have the caller's search path.
fn follow_bare_name(
    search: &mut Search,
    name: &[u8],
    caller_path: &[u8],
    caller: usize,
) -> Result<Option<Vec<u8>>> {
    let calling = Object::read(caller_path).unwrap_or_default();
    if !search.meets_mount(&calling) && !is_diverted(caller_path) {
        return Ok(None);
    }
    // The loader's own list adds what the caller inherited, but drops folders that it cannot see.
    let folders = [search.folders(&calling), loader::search_path(caller)].concat();
    let Some((library, folder)) = search.library_and_folder(name, &folders)? else {
        return Ok(None);
    };
    search.follow(library)?;
    if !search.missed_names.is_empty() {
        search.missed_folders.insert(0, folder);
        return Ok(None);
    }
    let has_overlays = search.overlays.as_ref().is_some_and(|it| !it.is_empty());
    Ok(has_overlays.then(|| [&folder, name].join(&b'/')))
}

fn program() -> &'static Program {
    static PROGRAM: OnceBox<Program> = OnceBox::new();
    PROGRAM.get_or_init(|| {
        let mut path = PathBuffer::new();
        let _ = read_link(b"/proc/self/exe", &mut path);
        Box::new(Program { rpath: Object::read(&path).unwrap_or_default().rpath, path })
    })
}
