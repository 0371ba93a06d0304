//! Runs the sequencer against agents that exist only as messages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use stoker_protocol::control::{Report, decode, encode};
use stoker_protocol::datasets::below;
use stoker_protocol::outputs::{
    AgentLine, Directive, Operation, Query, QueuedChange, RawPath, Ruling, SequencerLine,
};
use stoker_protocol::tuning::RAISE_TIMEOUT;

use super::log::{BacklogEntry, EntryState, OperationLog};
use super::sequencer::{Sequencer, SequencerOutlet};

#[derive(Default)]
struct SentLines {
    lines: VecDeque<(u32, Vec<u8>)>,
    reports: Vec<Report>,
    count: usize,
}

impl SequencerOutlet for SentLines {
    fn send(&mut self, node: u32, line: &SequencerLine) {
        self.lines.push_back((node, encode(line)));
    }

    fn report(&mut self, report: Report) {
        self.reports.push(report);
    }
}

struct SimulatedJob {
    sequencer: Sequencer<SentLines>,
    committed: Vec<Operation>,
    silent: Option<u32>,
}

impl SimulatedJob {
    fn new(nodes: u32) -> Self {
        let mut sequencer = Sequencer::new(SentLines::default(), nodes as usize);
        (0..nodes).for_each(|node| assert!(sequencer.enrol(node, format!("n{node}"))));
        Self { sequencer, committed: Vec::new(), silent: None }
    }

    /// Lets the agents obey until all is quiet, and returns the last answer.
    fn tell(&mut self, node: u32, line: &AgentLine) -> Option<Ruling> {
        self.receive(node, line);
        self.deliver()
    }

    fn receive(&mut self, node: u32, line: &AgentLine) {
        self.sequencer.outlet.count += 1;
        self.sequencer.receive(node, decode(&encode(line)).unwrap(), Duration::ZERO);
    }

    fn deliver(&mut self) -> Option<Ruling> {
        let mut answer = None;
        while let Some((node, line)) = self.sequencer.outlet.lines.pop_front() {
            self.sequencer.outlet.count += 1;
            match decode::<SequencerLine>(&line).unwrap().directive {
                _ if Some(node) == self.silent => {}
                Directive::Answer { ruling, .. } => answer = Some(ruling),
                Directive::Raise { round } => {
                    self.receive(node, &AgentLine::Raised { round, open: vec![] })
                }
                Directive::Commit(batch) => {
                    self.committed.extend(batch.iter().map(|it| it.1.clone()));
                    self.receive(node, &AgentLine::Committed { serial: batch.last().unwrap().0 });
                }
                _ => {}
            }
        }
        answer
    }

    fn ask(&mut self, node: u32, query: Query) -> Option<Ruling> {
        self.tell(node, &AgentLine::Ask { ticket: 0, query })
    }

    fn hold(&mut self, node: u32, id: u64, real: &str) -> Option<Ruling> {
        self.ask(node, Query::Hold { id, real: path(real), inode: id, bytes: 0 })
    }

    fn queue(&mut self, node: u32, id: u64, operation: Operation) -> Option<Ruling> {
        self.ask(
            node,
            Query::Queue(Box::new(QueuedChange { id, operation, seen: vec![], draft: None })),
        )
    }

    fn ready(&mut self, node: u32, id: u64) {
        self.tell(node, &AgentLine::Ready { id, bytes: 1000, age_ms: 0 });
    }

    fn has_stopped(&self) -> bool {
        self.sequencer.outlet.reports.iter().any(|it| matches!(it, Report::Stop { .. }))
    }
}

fn path(text: &str) -> RawPath {
    text.as_bytes().into()
}

/// Each writer makes its shard under another name, and renames it. Returns the messages.
fn sharded_save(nodes: u32) -> usize {
    let (mut job, writers) = (SimulatedJob::new(nodes), u64::from(nodes) * 8);
    let name = |rank| format!("/scratch/project/user/run/checkpoint-5000/__{rank}_0.distcp");
    for rank in 0..writers {
        let (node, temporary) = (rank as u32 / 8, name(rank) + ".tmp");
        assert!(matches!(job.hold(node, rank, &temporary), Some(Ruling::Queued(_))));
        for looked in [&temporary, &temporary, &name(rank)] {
            job.ask(node, Query::Look { path: path(looked) });
        }
        job.queue(
            node,
            writers + rank,
            Operation::Rename { from: path(&temporary), to: path(&name(rank)) },
        );
    }
    job.queue(0, 2 * writers, Operation::Remove { path: path("/scratch/project/user/run/old") });
    (1..writers).rev().for_each(|rank| job.ready(rank as u32 / 8, rank));
    assert!(job.committed.is_empty());
    job.ready(0, 0);
    assert_eq!(job.committed.len() as u64, 2 * writers + 1);
    let notice =
        |it: &Report| if let Report::Notice { text } = it { Some(text.clone()) } else { None };
    let notices = Vec::from_iter(job.sequencer.outlet.reports.iter().filter_map(notice));
    let start = format!("/scratch/project/user/run/checkpoint-5000 ({writers} large files");
    assert!(matches!(&notices[..], [only] if only.starts_with(&start)), "{notices:?}");
    job.sequencer.outlet.count
}

/// `make bench` times it.
#[test]
fn four_thousand_writers_cost_no_more_messages_for_each_file_than_a_few() {
    let (few, many) = (sharded_save(2), sharded_save(512));
    assert!(many <= 256 * few && many < 13 * 4096, "{few} {many}");
}

#[test]
fn a_silent_node_keeps_a_backlog_from_beginning() {
    let mut job = SimulatedJob { silent: Some(1), ..SimulatedJob::new(2) };
    assert_eq!(job.hold(0, 1, "/a"), None);
    job.sequencer.advance(2 * RAISE_TIMEOUT);
    assert_eq!(job.deliver(), Some(Ruling::Refused));
}

#[test]
fn only_a_node_that_is_lost_with_contents_stops_the_job() {
    for (lost, is_fatal) in [(1, true), (2, false)] {
        let mut job = SimulatedJob::new(3);
        job.hold(0, 1, "/a");
        job.hold(1, 2, "/b");
        job.queue(2, 3, Operation::Remove { path: path("/old") });
        job.sequencer.lose(lost, Duration::ZERO);
        job.ready(0, 1);
        (!is_fatal).then(|| job.ready(1, 2));
        assert_eq!(
            (job.has_stopped(), job.committed.len()),
            (is_fatal, if is_fatal { 1 } else { 3 })
        );
    }
}

/// For each path, the one that it had before any operation.
type Origins = BTreeMap<Vec<u8>, Vec<u8>>;

fn carry_out(tree: &mut Origins, operation: &Operation) {
    let Operation::Rename { from, to } = operation else {
        return tree.retain(|path, _| below(operation.target(), path).is_none());
    };
    tree.retain(|path, _| below(&to.0, path).is_none());
    let renamed = |path: Vec<u8>| {
        below(&from.0, &path).map_or(path.clone(), |_| [&to.0, &path[from.0.len()..]].concat())
    };
    *tree =
        std::mem::take(tree).into_iter().map(|(path, origin)| (renamed(path), origin)).collect();
}

#[test]
fn the_log_shows_what_its_operations_would_leave() {
    let names = ["/a", "/b", "/c"];
    let nested = names.iter().flat_map(|top| names.map(|name| format!("{top}{name}")));
    let all =
        Vec::from_iter(names.map(String::from).into_iter().chain(nested).map(String::into_bytes));
    for seed in 0..300 {
        let (mut rng, mut log) = (fastrand::Rng::with_seed(seed), OperationLog::default());
        let mut tree = Origins::from_iter(all.iter().map(|it| (it.clone(), it.clone())));
        for id in 0..rng.u64(1..12) {
            let Some(from) = rng.choice(tree.keys()).cloned() else { break };
            let to = [&from[..from.len() - 2], rng.choice(names).unwrap().as_bytes()].concat();
            let operation = match from == to {
                true => Operation::Remove { path: RawPath(from) },
                false => Operation::Rename { from: RawPath(from), to: RawPath(to) },
            };
            carry_out(&mut tree, &operation);
            let (state, made_at) = (EntryState::Ready, Duration::ZERO);
            log.push(BacklogEntry {
                id,
                operation,
                node: 0,
                is_draft: false,
                is_held: false,
                state,
                bytes: 0,
                made_at,
            });
        }
        for it in &all {
            assert_eq!(
                log.place(it).ok().unwrap().real.map(|it| it.0).as_ref(),
                tree.get(it),
                "{seed}"
            );
            let name = tree.iter().find(|(_, origin)| *origin == it).map(|(name, _)| name.clone());
            assert_eq!(log.follow(it).ok().unwrap(), name, "{seed}");
        }
        let changed = BTreeSet::from_iter(
            names
                .iter()
                .filter(|it| tree.get(it.as_bytes()).is_none_or(|was| was != it.as_bytes())),
        );
        let touched = log.touched_names(b"").ok().unwrap();
        assert!(changed.iter().all(|it| touched.contains(&it.as_bytes()[1..])), "{seed}");
    }
}
