//! The conversation with `stoker run` (src/stoker/store/agents.py), in JSON lines. Standard input
//! is the same for every agent, and keeps the token out of command lines and the environment.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use stoker_staging::protocol::Token;

use crate::progress;

const HEARTBEAT: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
pub struct Plan {
    pub token: Token,
    pub nodes: Vec<Node>,
    /// Files that were changed after this are not cached.
    pub launched_ns: u64,
    /// The numbers of the cached folders that are the same on every node.
    pub caches: Vec<usize>,
}

#[derive(Deserialize)]
pub struct Node {
    pub host: String,
    pub address: SocketAddr,
    pub room_bytes: u64,
}

/// Sends this agent's events to `stoker run`.
pub struct EventSink {
    pub host: String,
    /// While `stoker run` waits for this agent, it must hear that the agent lives.
    pub is_awaited: AtomicBool,
    /// Bytes written so far, for the progress shown on a terminal.
    pub written_bytes: AtomicU64,
    topics: Mutex<HashSet<String>>,
}

impl EventSink {
    pub fn new(host: String) -> Arc<Self> {
        let sink = Arc::new(Self {
            host,
            is_awaited: true.into(),
            written_bytes: 0.into(),
            topics: Mutex::default(),
        });
        let beating = sink.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(HEARTBEAT);
                if beating.is_awaited.load(Relaxed) {
                    beating.emit(
                        "alive",
                        json!({ "written_bytes": beating.written_bytes.load(Relaxed) }),
                    );
                }
            }
        });
        sink
    }

    pub fn emit(&self, event: &str, fields: Value) {
        progress::emit(&self.event(event, fields));
    }

    pub fn event(&self, event: &str, mut fields: Value) -> Value {
        (fields["event"], fields["host"]) = (event.into(), self.host.clone().into());
        fields
    }

    /// Users see one warning on each topic, however many nodes give it.
    pub fn warn(&self, topic: &str, text: &str) {
        if self.topics.lock().expect("a panic aborts").insert(topic.into()) {
            self.emit("warning", json!({ "topic": topic, "text": text }));
        }
    }
}
