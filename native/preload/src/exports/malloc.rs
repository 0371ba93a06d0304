//! Gives the codecs, which are written in C, the library's own allocator. The linker's `--wrap`
//! sends their calls here (hatch_build.py), and the program's malloc is not replaced.

use std::alloc::{
    Layout, {self},
};
use std::ptr::null_mut;

/// Holds the block's size, and keeps malloc's alignment.
const HEADER_BYTES: usize = 16;

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.checked_add(HEADER_BYTES)?, HEADER_BYTES).ok()
}

fn allocate(bytes: Option<usize>, with: unsafe fn(Layout) -> *mut u8) -> *mut u8 {
    let Some(layout) = bytes.and_then(layout) else { return null_mut() };
    // SAFETY: the layout is not empty, and starts with room for the header.
    unsafe {
        let header = with(layout);
        if header.is_null() {
            return header;
        }
        header.cast::<Layout>().write(layout);
        header.add(HEADER_BYTES)
    }
}

#[unsafe(no_mangle)]
extern "C" fn __wrap_malloc(bytes: usize) -> *mut u8 {
    allocate(Some(bytes), alloc::alloc)
}

#[unsafe(no_mangle)]
extern "C" fn __wrap_calloc(count: usize, bytes: usize) -> *mut u8 {
    allocate(count.checked_mul(bytes), alloc::alloc_zeroed)
}

/// # Safety
/// `block` is null, or came from one of the functions above.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_free(block: *mut u8) {
    if !block.is_null() {
        // SAFETY: `allocate` wrote the header.
        unsafe {
            let header = block.sub(HEADER_BYTES);
            alloc::dealloc(header, header.cast::<Layout>().read());
        }
    }
}

const _: () = assert!(size_of::<Layout>() <= HEADER_BYTES);
