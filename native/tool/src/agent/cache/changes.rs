//! Tells every node of the job's own changes, by way of `stoker run` (src/stoker/store/changes.py).
//! That reaches hosts outside the allocation too, and needs no connection between any two nodes.

use std::collections::{HashMap, HashSet};
use std::sync::{Condvar, Mutex};

use serde::Deserialize;
use serde_json::json;
use stoker_staging::cache::state::{ANY_PATH, State};

use crate::agent::messages::EventSink;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Each agent notes these inodes, and answers.
    Apply { round: u64, inodes: Vec<u64>, is_tracked: bool },
    /// All have answered. For each host, it gives the last announcement that this covers.
    Confirm(HashMap<String, u64>),
}

#[derive(Default)]
pub struct Changes {
    tickets: Mutex<Tickets>,
    confirmed: Condvar,
}

#[derive(Default)]
struct Tickets {
    issued: u64,
    confirmed: u64,
    /// Inodes that this node has applied, and that all have.
    applied: Vec<u64>,
    known_everywhere: HashSet<u64>,
    is_ending: bool,
    has_ended: bool,
}

impl Changes {
    /// Returns when every node has noted `inode`.
    pub fn announce(&self, events: &EventSink, inode: u64) {
        let mut tickets = self.tickets.lock().expect("a panic aborts");
        if tickets.has_ended || tickets.known_everywhere.contains(&inode) {
            return;
        }
        tickets.issued += 1;
        let ticket = tickets.issued;
        events.emit("change", json!({ "inode": inode, "ticket": ticket }));
        drop(self.confirmed.wait_while(tickets, |it| it.confirmed < ticket && !it.has_ended));
    }

    pub fn obey(&self, order: Order, state: &State, events: &EventSink) {
        let tickets = &mut *self.tickets.lock().expect("a panic aborts");
        match order {
            Order::Apply { round, inodes, is_tracked } => {
                inodes.iter().for_each(|&inode| state.note_change(inode));
                if !is_tracked {
                    state.stop_tracking();
                }
                (tickets.applied, tickets.is_ending) = (inodes, !is_tracked);
                events.emit("applied", json!({ "round": round }));
            }
            Order::Confirm(hosts) => {
                let lasting = tickets.applied.drain(..).filter(|&inode| inode != ANY_PATH);
                tickets.known_everywhere.extend(lasting);
                tickets.confirmed = hosts.get(&events.host).copied().unwrap_or(tickets.confirmed);
                tickets.has_ended = tickets.is_ending;
                self.confirmed.notify_all();
            }
        }
    }
}
