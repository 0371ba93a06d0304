//! The mounts and caches, their entries, and where the bytes of their files come from.

pub mod agent;
pub mod cache;
pub mod environment;
mod local_copy;
pub mod mounts;
pub mod node;
pub mod pack;
pub mod partitions;
pub mod sources;
mod staged;
pub mod status;
