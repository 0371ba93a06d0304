//! Open files, and the descriptors that stand for them.

pub mod asynchronous;
pub mod contents;
pub mod copies;
pub mod file;
mod file_ref;
mod follower;
pub mod fork;
pub mod handover;
pub mod listing;
pub mod live;
pub mod locks;
pub mod mapping;
pub mod parked;
pub mod position;
pub mod shadows;
pub mod table;
mod whole;
pub mod written;
