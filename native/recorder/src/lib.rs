//! Counts a process's file I/O in a mapped file, which outlives the process however it ends.
//!
//! Nothing that runs inside a program's call allocates, since the caller may be an allocator.

mod calls;
mod command;
mod control;
mod counters;
mod descriptors;
mod exports;
mod layout;
mod lookup;
mod names;
mod opens;
mod phases;
mod place;
mod process;
mod recorder;
mod region;
mod summary;
mod threads;
