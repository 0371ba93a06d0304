//! The order of the job's changes in buffered folders. `log` has the operations, `sequencer`
//! decides in memory and without waiting, and `service` is its I/O and clock.
//!
//! It runs in the first agent and not beside `stoker run`, since Slurm kills everything in the batch
//! step as soon as the batch shell has died, while other steps get the grace period.

mod log;
mod saves;
pub mod sequencer;
pub mod service;
#[cfg(test)]
mod tests;
