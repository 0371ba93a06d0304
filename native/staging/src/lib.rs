//! What a node's agent and its readers share: the files in a run's folder, the protocol between
//! nodes, and its client. Only a staged file's trailer and the cache's table are shared between
//! runs, so only they have a version.

pub mod cache;
pub mod client;
pub mod counters;
pub mod mapping;
pub mod protocol;
pub mod routes;
pub mod trailer;
