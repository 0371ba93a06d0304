//! The library's own allocator, which signal handlers and children of fork may use at any time.
//!
//! It takes no lock, and never enters the program's malloc, which a handler may have interrupted.
//! Sizes are rounded up to a power of two, and freed blocks are kept for the next use.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::free_list::FreeList;

const MIN_BLOCK_BYTES: usize = 32;
/// Larger blocks come straight from the kernel, and go back to it.
const MAX_BLOCK_BYTES: usize = 1 << 20;
const MAX_ALIGNMENT: usize = 4096;
/// The least that is asked of the kernel at once.
const CHUNK_BYTES: usize = 64 << 10;
/// The start of the arena serves a process's first needs with no system call. The rest is a
/// reserve for when the kernel has no address space left to give, and its end is for small blocks.
const FIRST_USE_BYTES: usize = 128 << 10;
const LARGE_RESERVE_BYTES: usize = 1 << 20;
const ARENA_BYTES: usize = LARGE_RESERVE_BYTES + (256 << 10);

#[repr(align(4096))]
struct Arena(UnsafeCell<[u8; ARENA_BYTES]>);
// SAFETY: `ARENA_USED` hands out each byte once.
unsafe impl Sync for Arena {}

static ARENA: Arena = Arena(UnsafeCell::new([0; ARENA_BYTES]));
static ARENA_USED: AtomicUsize = AtomicUsize::new(0);
/// By the logarithm of the block size.
static FREE: [FreeList; MAX_BLOCK_BYTES.ilog2() as usize + 1] = [const { FreeList::new() }; _];

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: a block is in one free list or has one owner, and is aligned to its size or to a page.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = match block_bytes(layout) {
            _ if layout.align() > MAX_ALIGNMENT => None,
            Some(bytes) => free_list(bytes).pop().or_else(|| refill(bytes)),
            None => from_kernel(layout.size()),
        };
        block.map_or(null_mut(), NonNull::as_ptr)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is the caller's, and the new block is that large.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() && block_bytes(layout).is_some() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` made the block for this layout, and the caller has done with it.
        unsafe {
            match block_bytes(layout) {
                Some(bytes) => free_list(bytes).push(NonNull::new_unchecked(block)),
                None => _ = munmap(block.cast(), layout.size()),
            }
        }
    }
}

/// `None` for what is too large for the free lists.
fn block_bytes(layout: Layout) -> Option<usize> {
    let bytes = layout.size().max(layout.align()).max(MIN_BLOCK_BYTES);
    (bytes <= MAX_BLOCK_BYTES).then(|| bytes.next_power_of_two())
}

fn free_list(block_bytes: usize) -> &'static FreeList {
    &FREE[block_bytes.ilog2() as usize]
}

/// Cuts new memory into blocks, returns the first and frees the others.
#[cold]
fn refill(block_bytes: usize) -> Option<NonNull<u8>> {
    let (few, many) = (block_bytes.max(MAX_ALIGNMENT), block_bytes.max(CHUNK_BYTES));
    let from_arena = |limit| {
        let take = |used| Some(used + few).filter(|&end| end <= limit);
        let at = ARENA_USED.fetch_update(Relaxed, Relaxed, take).ok()?;
        Some((NonNull::new(ARENA.0.get().cast::<u8>().wrapping_add(at))?, few))
    };
    let (start, bytes) =
        from_arena(FIRST_USE_BYTES).or_else(|| Some((from_kernel(many)?, many))).or_else(|| {
            from_arena(if few < CHUNK_BYTES { ARENA_BYTES } else { LARGE_RESERVE_BYTES })
        })?;
    for at in (block_bytes..bytes).step_by(block_bytes) {
        // SAFETY: each block lies in the new memory, which is never unmapped.
        unsafe { free_list(block_bytes).push(start.add(at)) };
    }
    Some(start)
}

fn from_kernel(bytes: usize) -> Option<NonNull<u8>> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses a free address.
    let start = unsafe { mmap_anonymous(null_mut(), bytes, access, MapFlags::PRIVATE) };
    NonNull::new(start.ok()?.cast())
}

#[cfg(test)]
mod tests {
    #[test]
    fn blocks_never_overlap_between_threads() {
        let churn = |seed: u64| {
            let mut state = seed;
            let mut held: Vec<Vec<u8>> = vec![Vec::new(); 64];
            for _ in 0..20_000 {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
                let (slot, scale) = ((state >> 58) as usize, (state >> 40) % 2000);
                assert!(held[slot].iter().all(|&byte| byte == (seed * 64) as u8 + slot as u8));
                let bytes = if scale == 0 { 1_100_000 } else { (state >> 20) as usize % 300 };
                held[slot] = vec![0; bytes];
                assert!(held[slot].iter().all(|&byte| byte == 0));
                held[slot].fill((seed * 64) as u8 + slot as u8);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || churn(seed))));
    }
}
