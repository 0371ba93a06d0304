//! Open files, and the descriptors that stand for them.

pub mod cached;
pub mod contents;
pub mod copies;
pub mod file;
mod file_ref;
pub mod fork;
pub mod handover;
pub mod listing;
pub mod locks;
pub mod mapping;
pub mod parked;
pub mod position;
pub mod table;
