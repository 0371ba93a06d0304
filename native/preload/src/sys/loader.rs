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
    let (mut symbol, mut handle) = (MaybeUninit::uninit(), null_mut());
    let mut sizes = [SearchRow { word: 0, number: 0 }; 2];
    // SAFETY: in glibc a link map is a handle. The second buffer has the size that the first call
    // asks for, and the loader points each row at a C string within it.
    unsafe {
        let address = with_exposed_provenance(address);
        if libc::dladdr1(address, symbol.as_mut_ptr(), &mut handle, RTLD_DL_LINKMAP) == 0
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
