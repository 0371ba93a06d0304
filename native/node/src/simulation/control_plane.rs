//! The leader and each node's ledger, joined by links that keep their messages in order.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use stoker_leader::leader::{AgentId, Leader, Outlet};
use stoker_protocol::control::{
    Event, Hello, LaunchTerms, Order, Report, RunStatus, RunStep, decode, encode,
};
use stoker_protocol::datasets::state::{ANY_PATH, CacheValidity, announcement};
use stoker_protocol::tuning::{HEARTBEAT, TICK};

use crate::datasets::changes::ChangeLedger;

pub enum Fault {
    Killed,
    /// The agent does nothing for this long, while its node's readers go on.
    Stalled(Duration),
}

#[derive(Default)]
struct Mailbag {
    orders: Vec<(AgentId, Rc<Order>)>,
    events: Vec<Event>,
    notices: Vec<String>,
}

enum Happening {
    ToLeader(AgentId, Vec<u8>),
    ToAgent(AgentId, Rc<Order>),
    Heartbeat(AgentId),
    Disconnection(AgentId),
    Tick,
}

struct SimulatedAgent {
    ledger: ChangeLedger,
    validity: &'static CacheValidity,
    is_alive: bool,
    stalled_until: Duration,
    backlog: Vec<Rc<Order>>,
    /// When the last message arrives, to the leader and from it.
    links: [Duration; 2],
    /// The stamp that its pending `ANY_PATH` must outdate, on each node.
    stamps: Vec<u64>,
}

pub struct ControlPlane {
    leader: Leader<Mailbag>,
    agents: Vec<SimulatedAgent>,
    /// By their time, and then in the order in which they were planned.
    future: BTreeMap<(Duration, usize), Happening>,
    planned: usize,
    now: Duration,
    rng: fastrand::Rng,
    pub messages: usize,
}

impl ControlPlane {
    pub fn started(nodes: usize, seed: u64) -> Self {
        let mut job = Self {
            leader: Leader::new(Mailbag::default(), vec![nodes], Default::default()),
            agents: (0..nodes).map(|_| SimulatedAgent::new()).collect(),
            future: BTreeMap::new(),
            planned: 0,
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            messages: 0,
        };
        job.plan(TICK, Happening::Tick);
        for node in 0..nodes {
            assert_eq!(job.leader.join(0, format!("n{node}"), job.now), Some(node));
            job.happen(Happening::Heartbeat(node));
            job.report(node, &Report::Hello(Box::new(hello(node))));
        }
        assert!(matches!(job.next_event(), Event::Joined(groups) if groups[0].len() == nodes));
        job.leader.step(
            RunStep::Start(LaunchTerms { datasets: vec![0], ..LaunchTerms::default() }),
            job.now,
        );
        assert!(matches!(job.next_event(), Event::Ready(_)));
        assert_eq!(job.untracked(), Vec::<usize>::new(), "every node has its lease at the start");
        job
    }

    /// A process on `node` changes `inode`. If its agent fails, it asks the next.
    pub fn change(&mut self, node: usize, inode: u64) {
        let mut nodes = (node..self.agents.len()).chain(0..node);
        let node = nodes.find(|&it| self.is_awake(it)).expect("some agent works");
        let change = if inode == ANY_PATH { inode } else { announcement(inode, true) };
        if !self.agents[node].ledger.pending.contains(&change)
            && let Some(report) = self.agents[node].ledger.announce(change)
        {
            if inode == ANY_PATH {
                self.agents[node].stamps =
                    self.agents.iter().map(|it| it.validity.horizon_at(0).now.0).collect();
            }
            self.report(node, &report);
        }
    }

    pub fn strike(&mut self, node: usize, fault: Fault) {
        match fault {
            Fault::Killed => {
                self.agents[node].is_alive = false;
                let at = self.arrival(node, 0);
                self.plan(at, Happening::Disconnection(node));
            }
            Fault::Stalled(time) => self.agents[node].stalled_until = self.now + time,
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        self.run_while(|job| job.now < end);
    }

    pub fn run_until_confirmed(&mut self) {
        self.run_while(|job| !job.agents[0].ledger.pending.is_empty());
    }

    /// Returns how many nodes gave their figures, and which were lost.
    pub fn stop(&mut self) -> (usize, Vec<String>) {
        self.leader.stop(self.now);
        for node in Vec::from_iter((0..self.agents.len()).filter(|&it| self.is_awake(it))) {
            self.report(node, &Report::Done(Box::default()));
            self.agents[node].is_alive = false;
        }
        let Event::Summary(groups) = self.next_event() else { panic!("there is no summary") };
        (groups[0].nodes.len(), groups[0].lost.clone())
    }

    pub fn unconfirmed(&self) -> usize {
        self.agents.iter().filter(|it| it.is_alive).map(|it| it.ledger.pending.len()).sum()
    }

    /// The nodes whose readers do not use cached small files.
    pub fn untracked(&self) -> Vec<usize> {
        (0..self.agents.len()).filter(|&node| !self.is_tracked(node)).collect()
    }

    pub fn notices(&self) -> &[String] {
        &self.leader.outlet.notices
    }

    fn next_event(&mut self) -> Event {
        self.run_while(|job| job.leader.outlet.events.is_empty());
        self.leader.outlet.events.remove(0)
    }

    fn run_while(&mut self, goes_on: impl Fn(&Self) -> bool) {
        while goes_on(self) {
            for (node, order) in std::mem::take(&mut self.leader.outlet.orders) {
                let at = self.arrival(node, 1);
                self.plan(at, Happening::ToAgent(node, order));
            }
            let ((at, _), happening) = self.future.pop_first().expect("there is always a tick");
            assert!(at < Duration::from_secs(600), "the job hangs");
            self.now = at;
            self.happen(happening);
        }
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::ToLeader(node, line) => {
                self.leader.report(node, decode(&line).unwrap(), self.now)
            }
            Happening::ToAgent(node, order) => {
                self.agents[node].backlog.push(order);
                self.work_off(node);
            }
            Happening::Heartbeat(node) => {
                if self.is_awake(node) {
                    let asked_ms = self.now.as_millis() as u64;
                    self.report(
                        node,
                        &Report::Heartbeat { asked_ms, written_bytes: 0, samples: 0 },
                    );
                }
                self.work_off(node);
                self.plan(self.now + HEARTBEAT, Happening::Heartbeat(node));
            }
            Happening::Disconnection(node) => self.leader.disconnected(node, self.now),
            Happening::Tick => {
                self.leader.tick(self.now);
                self.plan(self.now + TICK, Happening::Tick);
            }
        }
    }

    fn work_off(&mut self, node: usize) {
        if !self.is_awake(node) {
            return;
        }
        for order in std::mem::take(&mut self.agents[node].backlog) {
            match *order {
                Order::Start(_) => self.report(node, &Report::Ready(Default::default())),
                Order::Confirm { change, .. } => self.check_that_nobody_serves(change >> 2, node),
                _ => {}
            }
            if let Some(report) = self.agents[node].ledger.obey(&order) {
                self.report(node, &report);
            }
        }
    }

    fn check_that_nobody_serves(&self, inode: u64, sender: usize) {
        for (node, SimulatedAgent { validity, .. }) in self.agents.iter().enumerate() {
            let knows = match inode {
                ANY_PATH => validity.horizon_at(0).now.0 != self.agents[sender].stamps[node],
                _ => validity.is_changed(inode),
            };
            assert!(knows || !self.is_tracked(node), "n{node} may serve the old inode {inode}");
        }
    }

    fn is_tracked(&self, node: usize) -> bool {
        self.agents[node].validity.horizon_at(self.now.as_millis() as u64).is_tracked
    }

    fn is_awake(&self, node: usize) -> bool {
        self.agents[node].is_alive && self.agents[node].stalled_until <= self.now
    }

    fn report(&mut self, node: usize, report: &Report) {
        let at = self.arrival(node, 0);
        self.plan(at, Happening::ToLeader(node, encode(report)));
    }

    /// One message in a hundred is held up.
    fn arrival(&mut self, node: usize, direction: usize) -> Duration {
        let most_us = if self.rng.u8(..100) == 0 { 30_000 } else { 500 };
        let link = &mut self.agents[node].links[direction];
        *link = (self.now + Duration::from_micros(self.rng.u64(50..most_us))).max(*link);
        self.messages += 1;
        *link
    }

    fn plan(&mut self, at: Duration, happening: Happening) {
        self.planned += 1;
        self.future.insert((at, self.planned), happening);
    }
}

impl SimulatedAgent {
    fn new() -> Self {
        let words = (0..size_of::<CacheValidity>() / 8).map(|_| AtomicU64::new(0));
        let validity = CacheValidity::in_words(Vec::from_iter(words).leak()).unwrap();
        let (mut ledger, stalled_until, backlog, links, stamps): (ChangeLedger, _, _, _, _) =
            Default::default();
        ledger.attach(validity);
        Self { ledger, validity, is_alive: true, stalled_until, backlog, links, stamps }
    }
}

impl Outlet for Mailbag {
    fn order(&mut self, agents: &[AgentId], order: &Order) {
        let order = Rc::new(decode(&encode(order)).unwrap());
        self.orders.extend(agents.iter().map(|&agent| (agent, Rc::clone(&order))));
    }

    fn disconnect(&mut self, _: AgentId) {}

    fn interrupt(&mut self) {}

    fn event(&mut self, event: Event) {
        self.events.push(event);
    }

    fn notice(&mut self, text: &str) {
        self.notices.push(text.into());
    }

    fn status(&mut self, _: &RunStatus) {}
}

fn hello(node: usize) -> Hello {
    Hello {
        sequencer: None,
        host: format!("n{node}"),
        address: SocketAddr::from(([10, 0, 0, 1], node as u16)),
        stages: true,
        room_bytes: 1 << 30,
        room_rule: String::new(),
        datasets: Vec::new(),
        environments: Vec::new(),
        folder: Vec::new(),
        extracted: None,
    }
}
