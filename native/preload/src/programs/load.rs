//! Turns a call of dlopen into one that the dynamic loader can carry out.

use once_cell::race::OnceBox;
use rustix::fd::OwnedFd;

use super::dependencies::{Object, Search, expand};
use super::search::{Found, find, is_diverted};
use super::{stub, tree, variables};
use crate::sys::loader;
use crate::sys::text::{PathBuffer, read_link};
use crate::{Errno, Result};

pub struct Load {
    pub name: Vec<u8>,
    /// To be loaded first, and unloaded afterwards.
    pub stub: Option<OwnedFd>,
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
        follow_bare_name(&mut search, name, caller_path, caller)?;
    }
    if search.missed_names.is_empty() {
        return Ok((real != name).then_some(Load { name: real, stub: None }));
    }
    // The library itself comes first, so that symbols are looked for in the usual order.
    let needed = [&[real.clone()], &search.missed_names[..]].concat();
    let stub = stub::make(&needed, &search.missed_folders.join(&b':'))?;
    Ok(Some(Load { name: real, stub: Some(stub) }))
}

fn follow_bare_name(
    search: &mut Search,
    name: &[u8],
    caller_path: &[u8],
    caller: usize,
) -> Result<()> {
    let calling = Object::read(caller_path).unwrap_or_default();
    if !search.meets_mount(&calling) && !is_diverted(caller_path) {
        return Ok(());
    }
    // The loader's own list adds what the caller inherited, but drops folders that it cannot see.
    let folders = [search.folders(&calling), loader::search_path(caller)].concat();
    let Some((library, folder)) = search.library_and_folder(name, &folders)? else { return Ok(()) };
    search.follow(library)?;
    // A stub does not have the caller's search path.
    if !search.missed_names.is_empty() {
        search.missed_folders.insert(0, folder);
    }
    Ok(())
}

fn program() -> &'static Program {
    static PROGRAM: OnceBox<Program> = OnceBox::new();
    PROGRAM.get_or_init(|| {
        let mut path = PathBuffer::new();
        let _ = read_link(b"/proc/self/exe", &mut path);
        Box::new(Program { rpath: Object::read(&path).unwrap_or_default().rpath, path })
    })
}
