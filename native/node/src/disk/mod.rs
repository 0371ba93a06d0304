//! The node's own storage: its folder, its room, and the files that are staged or kept there.

pub(crate) mod buffer_folder;
pub mod cleaning;
pub mod evict;
mod expand;
pub(crate) mod extraction;
pub(crate) mod free_space;
pub(crate) mod home;
pub(crate) mod inventory;
mod kept;
pub mod local_folder;
mod memory;
mod node_share;
pub(crate) mod open_files;
mod page_cache;
pub(crate) mod run_folder;
pub(crate) mod staged_file;
mod writeback;
