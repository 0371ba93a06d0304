//! Runs the programs, and loads the libraries, of packs and of cached environments.
//!
//! The kernel and the dynamic loader bypass libc. So before either is called, this layer follows
//! their search, has each such ELF file on the way made real in the node's `tree`, and gives
//! them paths in that tree.

mod cached;
mod dependencies;
mod elf;
pub mod launch;
pub mod load;
pub mod originals;
mod search;
mod srun;
mod stub;
mod tree;
pub mod unseen;
pub mod variables;
