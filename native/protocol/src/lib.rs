//! What the library, the agents and the leader share: data frames and their client, control
//! messages, the files in a run's folder, and the tuning values. Only a staged file's trailer is
//! shared between runs, so only that has a version.

pub mod client;
pub mod control;
pub mod counters;
pub mod datasets;
pub mod frames;
pub mod mapping;
pub mod outputs;
pub mod routes;
pub mod statistics;
pub mod tcp;
pub mod trailer;
pub mod tree;
pub mod tuning;
