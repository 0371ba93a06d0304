//! The node agent: stages its share of the packs in a private folder, on demand and in the
//! background, serves it to its own and other nodes, and removes it. `session` tells the story.
//!
//! Each module uses only those after it: `session`, `replies`, `statistics`, `outbox`, `datasets`,
//! `objects`, `net`, `disk`, `events` and `options`.

mod datasets;
pub mod disk;
mod events;
pub mod net;
mod objects;
pub mod options;
mod outbox;
mod replies;
pub mod session;
#[cfg(test)]
mod simulation;
mod statistics;
