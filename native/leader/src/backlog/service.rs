//! The sequencer as a thread, with one connection to each agent.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use rustix::net::sockopt;
use stoker_protocol::control::{Report, decode, encode};
use stoker_protocol::frames::Token;
use stoker_protocol::outputs::{Enrolment, SequencerLine};
use stoker_protocol::tuning::{AGENT_TIMEOUT, MOST_STRANGERS, SHORT_TICK, TICK};
use subtle::ConstantTimeEq;

use super::sequencer::{Sequencer, SequencerOutlet};
use crate::connections::{ConnectionKey, Connections, LONGEST_GREETING};

struct AgentLinks<R> {
    connections: Connections,
    keys: HashMap<u32, ConnectionKey>,
    report: R,
}

/// Serves `count` agents for good.
pub fn serve(
    listener: &TcpListener,
    token: Token,
    count: usize,
    report: impl FnMut(Report),
) -> io::Result<()> {
    // Connections inherit these. A node that has lost power sends no reset.
    sockopt::set_tcp_nodelay(listener, true)?;
    sockopt::set_socket_keepalive(listener, true)?;
    sockopt::set_tcp_keepidle(listener, AGENT_TIMEOUT)?;
    sockopt::set_tcp_keepintvl(listener, AGENT_TIMEOUT)?;
    let mut connections = Connections::new()?;
    let listener_key = connections.watch(listener)?;
    let mut sequencer =
        Sequencer::new(AgentLinks { connections, keys: HashMap::new(), report }, count);
    let (mut nodes, mut strangers, start) = (HashMap::new(), BTreeSet::new(), Instant::now());
    loop {
        for key in sequencer.outlet.connections.wait(TICK) {
            let connections = &mut sequencer.outlet.connections;
            if key == listener_key {
                match listener.accept().and_then(|(stream, _)| connections.add(stream)) {
                    Ok(key) => _ = strangers.insert(key),
                    Err(_) => std::thread::sleep(SHORT_TICK),
                }
                if strangers.len() > MOST_STRANGERS + count {
                    strangers.pop_first().into_iter().for_each(|key| connections.close(key));
                }
            } else if read(&mut sequencer, key, &mut nodes, &token, start.elapsed()).is_none() {
                sequencer.outlet.connections.close(key);
                strangers.remove(&key);
                nodes
                    .remove(&key)
                    .into_iter()
                    .for_each(|node| sequencer.lose(node, start.elapsed()));
            } else if nodes.contains_key(&key) {
                strangers.remove(&key);
            }
        }
        sequencer.advance(start.elapsed());
    }
}

/// `None` ends the connection.
fn read<R: FnMut(Report)>(
    sequencer: &mut Sequencer<AgentLinks<R>>,
    key: ConnectionKey,
    nodes: &mut HashMap<ConnectionKey, u32>,
    own_token: &Token,
    now: Duration,
) -> Option<()> {
    let most_bytes = if nodes.contains_key(&key) { usize::MAX } else { LONGEST_GREETING };
    for line in sequencer.outlet.connections.receive(key, most_bytes)? {
        if let Some(&node) = nodes.get(&key) {
            sequencer.receive(node, decode(&line).ok()?, now);
            continue;
        }
        let Enrolment { token, node, host } = decode(&line).ok()?;
        (token.ct_eq(own_token).into() && sequencer.enrol(node, host)).then_some(())?;
        sequencer.outlet.keys.insert(node, key);
        nodes.insert(key, node);
    }
    Some(())
}

impl<R: FnMut(Report)> SequencerOutlet for AgentLinks<R> {
    fn send(&mut self, node: u32, line: &SequencerLine) {
        self.connections.send(self.keys[&node], &encode(line));
    }

    fn report(&mut self, report: Report) {
        (self.report)(report);
    }
}
