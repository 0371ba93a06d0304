//! What an agent tells the leader and the debug log.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::io::Write;
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use stoker_protocol::control::{Report, encode};
use stoker_protocol::statistics::Switch;

pub struct EventSink {
    pub host: String,
    /// Bytes written so far, for the progress shown on a terminal.
    pub written_bytes: AtomicU64,
    leader: Mutex<TcpStream>,
    topics: Mutex<HashSet<String>>,
    switches: Mutex<BTreeMap<Switch, u64>>,
}

pub fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl EventSink {
    pub fn new(leader: TcpStream) -> Self {
        let (written_bytes, topics, switches) = Default::default();
        Self { host: host(), written_bytes, leader: leader.into(), topics, switches }
    }

    /// An agent that has lost its leader goes on serving, so a failure is ignored.
    pub fn report(&self, report: &Report) {
        let _ = self.leader.lock().expect("a panic aborts").write_all(&encode(report));
    }

    /// Returns whether the topic is new.
    pub fn warn(&self, topic: &str, text: &str) -> bool {
        let is_new = self.topics.lock().expect("a panic aborts").insert(topic.into());
        if is_new {
            self.report(&Report::Warning { topic: topic.into(), text: text.into() });
        }
        is_new
    }

    pub fn switch(&self, switch: Switch, reason: impl Display) {
        log::debug!("{}: {reason}", serde_json::json!(switch).as_str().unwrap_or_default());
        *self.switches.lock().expect("a panic aborts").entry(switch).or_default() += 1;
    }

    pub fn switches(&self) -> BTreeMap<Switch, u64> {
        self.switches.lock().expect("a panic aborts").clone()
    }
}
