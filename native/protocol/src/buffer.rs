//! What a node's agent and its writers share about buffered folders.

use std::net::SocketAddr;

use crate::frames::Token;

/// In the node's buffer folder: the signals, then the coordinator's token.
pub const FILE_NAME: &str = "coordinator";
/// Two words: how often writers have been told to ask again where to write, and whether the run has
/// ended with everything drained.
pub const SIGNAL_BYTES: usize = 16;

/// What starts a connection to the coordinator (src/stoker/store/buffer/server.py).
pub fn greeting(token: &Token, body: &[u8]) -> Vec<u8> {
    [token, &(body.len() as u32).to_le_bytes()[..], body].concat()
}

pub fn parse_address(text: &[u8]) -> Option<SocketAddr> {
    str::from_utf8(text).ok()?.parse().ok()
}
