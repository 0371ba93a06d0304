//! Asks the dynamic loader what it has loaded, and where it would search. Unlike the rest of the
//! library this calls libc, and so it serves only dlopen, which no signal handler may call.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::ptr::{null_mut, with_exposed_provenance};

const RTLD_DL_LINKMAP: c_int = 2;

struct SearchPathListing {
    paths: Vec<Vec<u8>>,
    address: u64,
    holder: Vec<u8>,
}

pub struct MappedLibrary {
    /// What the loader has added to the file's addresses.
    pub base: u64,
    pub path: Vec<u8>,
    pub dynamic: Vec<[u64; 2]>,
}

/// The start of glibc's `struct link_map`, as in link.h.
#[repr(C)]
struct LinkMap {
    base: u64,
    name: *const c_char,
    dynamic: *const [u64; 2],
    next: *const LinkMap,
}

/// glibc's `Dl_serinfo` is one of these, with a size and a count, and then one for each folder.
#[repr(C)]
#[derive(Clone, Copy)]
struct SearchRow {
    word: usize,
    number: c_uint,
}

/// The path of each loaded file, and that of the one that holds `address`. The program's
/// own path is empty.
pub fn loaded_files(address: usize) -> (Vec<Vec<u8>>, Vec<u8>) {
    let mut listing =
        SearchPathListing { paths: Vec::new(), address: address as u64, holder: Vec::new() };
    // SAFETY: `list` takes this kind of data, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(list), (&raw mut listing).cast()) };
    (listing.paths, listing.holder)
}

/// # Safety
/// Only `dl_iterate_phdr` calls it, with a `SearchPathListing` as its data.
unsafe extern "C" fn list(file: *mut libc::dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
    // SAFETY: glibc describes a loaded file, and passes on the data that it was given.
    let (file, listing, path, segments) = unsafe {
        let segments = std::slice::from_raw_parts((*file).dlpi_phdr, (*file).dlpi_phnum.into());
        (
            &*file,
            &mut *data.cast::<SearchPathListing>(),
            CStr::from_ptr((*file).dlpi_name),
            segments,
        )
    };
    let within = listing.address.wrapping_sub(file.dlpi_addr);
    if segments.iter().any(|it| within.wrapping_sub(it.p_vaddr) < it.p_memsz) {
        listing.holder = path.to_bytes().into();
    }
    listing.paths.push(path.to_bytes().into());
    0
}

/// The folders in which dlopen looks when the file that holds `address` calls it.
pub fn search_path(address: usize) -> Vec<Vec<u8>> {
    let handle = link_map(address).cast_mut().cast::<c_void>();
    let mut sizes = [SearchRow { word: 0, number: 0 }; 2];
    // SAFETY: in glibc a link map is a handle. The second buffer has the size that the first call
    // asks for, and the loader points each row at a C string within it.
    unsafe {
        if handle.is_null()
            || libc::dlinfo(handle, libc::RTLD_DI_SERINFOSIZE, sizes.as_mut_ptr().cast()) != 0
        {
            return Vec::new();
        }
        let mut rows = vec![sizes[0]; 1 + sizes[0].word.div_ceil(size_of::<SearchRow>())];
        if libc::dlinfo(handle, libc::RTLD_DI_SERINFO, rows.as_mut_ptr().cast()) != 0 {
            return Vec::new();
        }
        let folder = |row: &SearchRow| CStr::from_ptr(with_exposed_provenance::<c_char>(row.word));
        rows[1..=sizes[0].number as usize].iter().map(|row| folder(row).to_bytes().into()).collect()
    }
}

/// Those that came after this library, relocated or not. `dl_iterate_phdr` would look up their
/// thread-local storage, which a new one does not have yet. The caller must hold the loader's lock.
pub fn mapped_libraries() -> impl Iterator<Item = MappedLibrary> {
    // SAFETY: a link map is null or valid, and the lock keeps the list as it is.
    let follow = |map: *const LinkMap| unsafe { map.as_ref() };
    let first = follow(link_map((link_map as *const ()).expose_provenance()));
    let all = std::iter::successors(first, move |it| follow(it.next));
    // SAFETY: the name is a C string, and a dynamic section ends with an entry whose tag is 0.
    all.filter(|it| !it.dynamic.is_null()).map(|it| unsafe {
        MappedLibrary {
            base: it.base,
            path: CStr::from_ptr(it.name).to_bytes().into(),
            dynamic: (0..)
                .map(|at| *it.dynamic.add(at))
                .take_while(|entry| entry[0] != 0)
                .collect(),
        }
    })
}

/// That of the file that holds `address`, or null.
fn link_map(address: usize) -> *const LinkMap {
    let (mut symbol, mut map) = (MaybeUninit::uninit(), null_mut());
    // SAFETY: both results have a place.
    unsafe {
        libc::dladdr1(
            with_exposed_provenance(address),
            symbol.as_mut_ptr(),
            &mut map,
            RTLD_DL_LINKMAP,
        )
    };
    map.cast()
}
