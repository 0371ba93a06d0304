//! Runs the programs, and loads the libraries, of packs and of cached environments.
//!
//! The kernel and the dynamic loader bypass libc. So before either is called, this layer follows
//! their search, has each such ELF file on the way made real in the node's `tree`, and gives
//! them paths in that tree. A cached environment's large library is a link there, and gets an `overlay`.

mod cached;
mod dependencies;
mod elf;
pub mod launch;
pub mod load;
pub mod originals;
pub mod overlay;
mod search;
mod srun;
mod stub;
mod tree;
pub mod unseen;
pub mod variables;
