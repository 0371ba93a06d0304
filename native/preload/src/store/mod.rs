//! The mounts and datasets, their entries, and where the bytes of their files come from.

pub mod agent;
pub mod datasets;
pub mod environment;
mod local_copy;
pub mod mounts;
pub mod node;
pub mod outputs;
pub mod pack;
pub mod partitions;
pub mod sources;
mod staged;
pub mod status;
