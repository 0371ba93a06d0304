//! The agent's connections: from readers and peers, to peers, and to the leader.

mod admission;
pub mod interface;
pub(crate) mod leader;
pub(crate) mod peers;
pub(crate) mod server;
