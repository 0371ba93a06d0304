//! The leader of a run. It starts the agents, keeps track of them, and tells all of them about the
//! job's changes. `leader` decides, in memory and without waiting. `process` is its I/O and clock.
//! `backlog` orders the changes in buffered folders.

pub mod backlog;
mod changes;
mod connections;
pub mod leader;
mod membership;
pub mod process;
pub mod status;
