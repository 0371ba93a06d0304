//! Whole jobs in one thread, on a simulated network and clock, with seeded delays and failures.
//!
//! The placement, the client, the control messages, the leader and each node's ledger and validity
//! page are the real ones. The agents' disks and their answers to reads are models.
//! `cargo test simulation -- --nocapture` prints the figures.

mod control_plane;
mod data_plane;

use std::time::Duration;

use stoker_protocol::datasets::state::ANY_PATH;
use stoker_protocol::tuning::{LEASE, MOST_CHANGE_MESSAGES};

use self::control_plane::{ControlPlane, Fault};
use self::data_plane::{DataPlane, SimulatedData};

const READS_PER_NODE: usize = 32;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn growth(label: &str, figure: impl Fn(usize) -> f64) -> f64 {
    let (few, many) = (figure(32), figure(512));
    println!("{label}: {few:.2} messages on 32 nodes, and {many:.2} on 512");
    many / few
}

fn messages_per_read(nodes: usize, dataset: SimulatedData, epochs: usize) -> f64 {
    let job = DataPlane::new(nodes, dataset, 1);
    (0..epochs).for_each(|_| _ = job.epoch());
    assert_eq!(job.source_reads(), nodes * READS_PER_NODE, "each sample leaves its source once");
    job.messages() as f64 / (epochs * nodes * READS_PER_NODE) as f64
}

#[test]
fn a_read_costs_as_many_messages_on_512_nodes_as_on_32() {
    let datasets = [
        ("a cached file", SimulatedData::Cached),
        ("a pack that needs all nodes", SimulatedData::Packed { nodes_per_copy: usize::MAX }),
        ("a pack in groups of 8", SimulatedData::Packed { nodes_per_copy: 8 }),
        ("a pack that fits on each node", SimulatedData::Packed { nodes_per_copy: 1 }),
    ];
    for (label, dataset) in datasets {
        for epochs in [1, 3] {
            let label = format!("{label}, over {epochs} epochs from cold");
            let growth = growth(&label, |nodes| messages_per_read(nodes, dataset, epochs));
            assert!((0.8..1.2).contains(&growth), "{label}: {growth}");
        }
    }
}

#[test]
fn a_node_has_as_many_control_messages_on_512_nodes_as_on_32() {
    let per_node = |nodes| {
        let mut job = ControlPlane::started(nodes, 2);
        for second in 0..20 {
            // Every node opens the same log for writing, and one replaces a file of its own.
            (0..nodes).for_each(|node| job.change(node, 7));
            job.change(second as usize, 100 + second);
            job.run_for(seconds(1));
        }
        assert_eq!(job.stop(), (nodes, vec![]));
        job.messages as f64 / nodes as f64
    };
    assert!((0.8..1.2).contains(&growth("a node's control, over 20 s", per_node)));
}

#[test]
fn a_lost_node_costs_only_its_own_cached_files() {
    const LOST: usize = 77;
    let (mut control, data) =
        (ControlPlane::started(512, 3), DataPlane::new(512, SimulatedData::Cached, 3));
    assert!(data.epoch().is_empty());
    control.strike(LOST, Fault::Killed);
    data.kill(LOST);
    control.change(5, 1234);
    control.run_for(2 * LEASE);
    assert_eq!((control.unconfirmed(), control.untracked()), (0, vec![LOST]));
    let owners_of_unserved = data.epoch();
    assert!(!owners_of_unserved.is_empty() && owners_of_unserved.iter().all(|&it| it == LOST));
    assert_eq!(data.source_reads(), 512 * READS_PER_NODE);
    assert_eq!(control.stop(), (511, vec![format!("n{LOST}")]));
}

#[test]
fn a_lost_holder_of_a_pack_has_one_stand_in() {
    let job = DataPlane::new(512, SimulatedData::Packed { nodes_per_copy: usize::MAX }, 4);
    job.epoch();
    job.kill(300);
    assert!(job.epoch().is_empty());
    assert_eq!(job.source_reads(), 513 * READS_PER_NODE);
}

/// `ControlPlane` checks at each confirmation that no node could still serve the file.
#[test]
fn no_node_serves_a_changed_file_whatever_fails() {
    for seed in 0..12 {
        let nodes = if seed == 0 { 512 } else { 24 };
        let (mut job, mut rng) =
            (ControlPlane::started(nodes, seed), fastrand::Rng::with_seed(seed));
        let mut killed = Vec::new();
        for _ in 0..60 {
            let node = rng.usize(..nodes);
            match rng.u8(..10) {
                0 if killed.len() < 3 => {
                    job.strike(node, Fault::Killed);
                    killed.push(node);
                }
                1 => job.strike(node, Fault::Stalled(Duration::from_millis(rng.u64(..25_000)))),
                2 => job.change(node, ANY_PATH),
                _ => job.change(node, rng.u64(1..40)),
            }
            job.run_for(Duration::from_millis(rng.u64(..600)));
        }
        job.run_for(seconds(50));
        killed.sort();
        killed.dedup();
        assert_eq!((job.unconfirmed(), job.untracked()), (0, killed.clone()), "seed {seed}");
        assert_eq!(job.stop().0, nodes - killed.len(), "a node that was only busy is not lost");
    }
}

#[test]
fn a_silent_node_holds_changes_up_only_once() {
    let mut job = ControlPlane::started(32, 5);
    job.strike(9, Fault::Stalled(seconds(100)));
    job.change(0, 1);
    job.run_for(LEASE + seconds(1));
    for inode in 2..50 {
        job.change(0, inode);
        job.run_for(Duration::from_millis(100));
        assert_eq!((job.unconfirmed(), job.untracked()), (0, vec![9]));
    }
}

#[test]
fn messages_about_changes_end_however_many_files_change() {
    let mut job = ControlPlane::started(512, 6);
    for inode in 1..2000 {
        job.change(0, inode);
        job.run_until_confirmed();
    }
    assert_eq!(job.untracked().len(), 512);
    assert!(job.messages < 3 * MOST_CHANGE_MESSAGES);
    assert_eq!(job.notices().len(), 1);
}
