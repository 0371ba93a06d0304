//! Writes, reads and compares packs. Each module uses only those after it: `automatic`, `packing`,
//! `compare`, `unpack`, `verify`, `timing`, `source`, `access`, `pack`, `progress`, `interrupt` and `error`.

pub mod access;
pub mod automatic;
pub mod compare;
pub mod error;
pub mod interrupt;
pub mod pack;
pub mod packing;
pub mod progress;
pub mod source;
pub mod timing;
pub mod unpack;
pub mod verify;
