//! Tells readers where their peers are, reports those that readers gave up on, and lets them back
//! once they answer again. The agent does that waiting, so that no reader has to.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Zeroable, cast_slice};
use stoker_format::peers::{DOWN_NAME, PEERS_NAME, Peer};

use super::client;
use super::folder::Folder;
use super::messages::{Plan, Voice};
use crate::error::Result;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_secs(30);

pub struct Health {
    down: File,
    plan: Arc<Plan>,
    voice: Arc<Voice>,
}

impl Health {
    pub fn start(folder: &Folder, plan: Arc<Plan>, voice: Arc<Voice>) -> Result<Arc<Self>> {
        let peers = plan.nodes.iter().map(|node| node.address.map_or(Peer::zeroed(), Peer::new));
        folder
            .write(PEERS_NAME, &[&plan.token, cast_slice(&peers.collect::<Vec<_>>())].concat())?;
        let down = folder.write(DOWN_NAME, &vec![0; plan.nodes.len()])?;
        let health = Arc::new(Self { down, plan, voice });
        let watcher = health.clone();
        std::thread::spawn(move || watcher.watch());
        Ok(health)
    }

    /// Returns the nodes that are down.
    pub fn report(&self) -> Vec<usize> {
        let mut flags = vec![0; self.plan.nodes.len()];
        let _ = self.down.read_exact_at(&mut flags, 0);
        let down: Vec<_> = (0..flags.len()).filter(|&node| flags[node] != 0).collect();
        for host in down.iter().map(|&node| &self.plan.nodes[node].host) {
            let text =
                format!("{host} does not answer; reading replicas or the shared pack instead.");
            self.voice.warn(&format!("down {host}"), &text);
        }
        down
    }

    fn watch(&self) {
        let mut calm_since = Instant::now();
        loop {
            std::thread::sleep(LOOK_EVERY);
            let down = self.report();
            let is_due = calm_since.elapsed() > RETRY_EVERY;
            for &node in down.iter().filter(|_| is_due) {
                if self.plan.nodes[node]
                    .address
                    .is_some_and(|at| client::answers(at, self.plan.token))
                {
                    let _ = self.down.write_all_at(&[0], node as u64);
                }
            }
            if down.is_empty() || is_due {
                calm_since = Instant::now();
            }
        }
    }
}
