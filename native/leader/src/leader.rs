//! What the leader decides. It is told the time with each input, and acts only through its `Outlet`.

use std::collections::HashSet;
use std::time::Duration;

use log::debug;
use stoker_protocol::control::{
    Event, GroupSummary, LaunchTerms, Order, Plan, PlannedNode, Report, RunLabel, RunPhase,
    RunStatus, RunStep,
};
use stoker_protocol::statistics::Shortfall;
use stoker_protocol::tuning::STATUS_TIMEOUT;

use crate::changes::Rounds;
pub use crate::membership::AgentId;
use crate::membership::{Member, Presence};

const NOT_STARTED: &str = "the node agents did not start. Check the messages above.";
const STOPPED: &str = "staging was stopped. Check the job's memory and time limits.";

/// None of these may wait.
pub trait Outlet {
    fn order(&mut self, agents: &[AgentId], order: &Order);
    fn disconnect(&mut self, agent: AgentId);
    fn event(&mut self, event: Event);
    /// Has `stoker run` end its command.
    fn interrupt(&mut self);
    /// A line for the user.
    fn notice(&mut self, text: &str);
    /// For all who have asked.
    fn status(&mut self, status: &RunStatus);
}

/// What `stoker run` is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Awaited {
    Hellos,
    Readiness,
    Obedience,
    Nothing,
    Summary,
}

pub struct Leader<O> {
    pub outlet: O,
    label: RunLabel,
    group_sizes: Vec<usize>,
    members: Vec<Member>,
    awaited: Awaited,
    /// Who has yet to do it.
    laggards: HashSet<AgentId>,
    shortfall: Option<Shortfall>,
    has_datasets: bool,
    /// In the paced sweeps of all nodes.
    samples: u64,
    rounds: Rounds,
    warned: HashSet<String>,
    /// Why the run was stopped.
    fatal_error: Option<String>,
    /// The agent that orders a backlog, while there is one.
    sequencer: Option<AgentId>,
    /// When `stoker status` asked, and who has yet to answer.
    status_query: Option<(Duration, HashSet<AgentId>)>,
}

impl<O: Outlet> Leader<O> {
    pub fn new(outlet: O, group_sizes: Vec<usize>, label: RunLabel) -> Self {
        Self {
            outlet,
            label,
            group_sizes,
            members: Vec::new(),
            awaited: Awaited::Hellos,
            laggards: HashSet::new(),
            shortfall: None,
            has_datasets: false,
            samples: 0,
            rounds: Rounds::default(),
            warned: HashSet::new(),
            fatal_error: None,
            sequencer: None,
            status_query: None,
        }
    }

    /// `None` for an agent that the run has no place for.
    pub fn join(&mut self, group: usize, host: String, now: Duration) -> Option<AgentId> {
        if self.awaited != Awaited::Hellos || group >= self.group_sizes.len() {
            return None;
        }
        if self.members.iter().any(|member| member.group == group && member.host == host) {
            self.fail("two nodes have the same host name. Ask for other nodes.".into());
            return None;
        }
        debug!("the agent on {host} has joined");
        self.laggards.insert(self.members.len());
        self.members.push(Member::new(host, group, now));
        Some(self.members.len() - 1)
    }

    pub fn report(&mut self, agent: AgentId, report: Report, now: Duration) {
        let member = &mut self.members[agent];
        member.heard_at = now;
        match report {
            Report::Hello(hello) => {
                member.hello = Some(*hello);
                self.note_done(agent, Awaited::Hellos);
            }
            Report::Ready(shortfall) => {
                self.shortfall = self.shortfall.take().or((member.group == 0).then_some(shortfall));
                self.note_done(agent, Awaited::Readiness);
            }
            Report::Obeyed => self.note_done(agent, Awaited::Obedience),
            Report::Heartbeat { asked_ms, written_bytes, samples } => {
                self.samples += samples;
                self.samples -= std::mem::replace(&mut member.samples, samples);
                if member.renew_lease(now) {
                    self.outlet.order(&[agent], &Order::Lease { asked_ms, samples: self.samples });
                }
                self.show_progress(agent, written_bytes);
            }
            Report::Warning { topic, text } => {
                member.warnings.push(text.clone());
                self.warn(topic, &self.placed(agent, &text));
            }
            Report::Change { change } => {
                debug!("change {change} is announced on {}", member.host);
                if let Some((agents, order)) = self.rounds.announce(agent, change) {
                    self.outlet.order(&agents, &order);
                }
            }
            Report::Stop { error } => self.stop_for(error),
            Report::Notice { text } => self.outlet.notice(&text),
            Report::Backlog { is_waiting } => self.sequencer = is_waiting.then_some(agent),
            Report::Applied { round } => {
                if self.rounds.note_applied(agent, round, now) {
                    debug!("{} is fenced for a while, since it held a change up", member.host);
                    member.fence(now);
                }
            }
            Report::Status(statistics) => {
                member.statistics = Some(*statistics);
                self.status_query.iter_mut().for_each(|(_, asked)| _ = asked.remove(&agent));
            }
            Report::Done(statistics) => {
                member.statistics = Some(*statistics);
                self.part_with(agent, Presence::Ended);
            }
            Report::Failed { error } => {
                member.statistics = None;
                self.fail(self.placed(agent, &error));
                self.part_with(agent, Presence::Ended);
            }
        }
        self.advance(now);
    }

    pub fn step(&mut self, step: RunStep, now: Duration) {
        let (awaited, order) = match step {
            RunStep::Start(launch) => return self.start(launch, now),
            RunStep::StopBuffering => {
                return self.outlet.order(&self.live(|_| true), &Order::StopBuffering);
            }
            RunStep::Finish => (Awaited::Obedience, Order::Finish),
            RunStep::Evict => (Awaited::Obedience, Order::Evict),
            RunStep::Persist => (Awaited::Obedience, Order::Persist),
        };
        let agents = self.live(|member| member.group == 0);
        debug!("the agents are told to {order:?}");
        self.outlet.order(&agents, &order);
        self.wait_for(awaited, agents, now);
    }

    /// The agents have been told to end.
    pub fn stop(&mut self, now: Duration) {
        // The interrupt may have caught `stoker run` as it was reading this for the first time.
        if let Some(error) = self.fatal_error.clone() {
            self.outlet.event(Event::Stopped(error));
        }
        self.wait_for(Awaited::Summary, self.live(|_| true), now);
    }

    /// Its connection has ended.
    pub fn disconnected(&mut self, agent: AgentId, now: Duration) {
        self.lose(agent);
        self.advance(now);
    }

    /// The command that starts a group has ended, or has said why one of its agents did.
    pub fn group_failed(&mut self, error: Option<String>) {
        if self.awaited == Awaited::Hellos {
            self.fail(error.unwrap_or(NOT_STARTED.into()));
        }
    }

    pub fn ask_status(&mut self, now: Duration) {
        if self.status_query.is_none() {
            let agents = self.live(|_| true);
            agents.iter().for_each(|&agent| self.members[agent].statistics = None);
            self.outlet.order(&agents, &Order::SendStatus);
            self.status_query = Some((now, agents.into_iter().collect()));
        }
        self.advance(now);
    }

    /// For the time-outs.
    pub fn tick(&mut self, now: Duration) {
        for agent in self.rounds.expire_leases(now) {
            debug!(
                "{} has lost its lease, so a change goes on without it",
                self.members[agent].host
            );
        }
        for agent in self.live(|member| member.is_silent(now)) {
            if self.laggards.contains(&agent) {
                self.lose(agent);
            } else {
                self.do_without(agent);
            }
        }
        self.advance(now);
    }

    fn start(&mut self, launch: LaunchTerms, now: Duration) {
        debug!("the plan goes out, with {} datasets", launch.datasets.len());
        self.has_datasets = !launch.datasets.is_empty();
        for group in 0..self.group_sizes.len() {
            let hellos = self.in_order(group).into_iter().flat_map(|member| member.hello.clone());
            let nodes = hellos.map(|it| PlannedNode {
                host: it.host,
                address: it.address,
                room_bytes: it.room_bytes,
            });
            let plan = Plan { nodes: nodes.collect(), launch: launch.clone(), sweeps: group == 0 };
            self.outlet.order(&self.live(|member| member.group == group), &Order::Start(plan));
        }
        self.wait_for(Awaited::Readiness, self.live(|_| true), now);
    }

    fn wait_for(&mut self, awaited: Awaited, agents: Vec<AgentId>, now: Duration) {
        (self.awaited, self.laggards) = (awaited, agents.into_iter().collect());
        self.advance(now);
    }

    fn note_done(&mut self, agent: AgentId, awaited: Awaited) {
        if self.awaited == awaited {
            self.laggards.remove(&agent);
        }
    }

    fn advance(&mut self, now: Duration) {
        if self.rounds.is_over_budget() {
            self.stop_tracking("many files of a dataset are changing");
        }
        for (agents, order) in self.rounds.advance(&self.members, now) {
            self.outlet.order(&agents, &order);
        }
        let is_due = |(asked_at, asked): &mut (Duration, HashSet<_>)| {
            asked.is_empty() || now - *asked_at > STATUS_TIMEOUT
        };
        if self.status_query.take_if(is_due).is_some() {
            self.outlet.status(&self.status(now));
        }
        if let Some(event) = self.laggards.is_empty().then(|| self.outcome()).flatten() {
            debug!("the wait for {:?} is over", self.awaited);
            self.awaited = Awaited::Nothing;
            self.outlet.event(event);
        }
    }

    /// What to tell `stoker run`, now that no agent lags.
    fn outcome(&self) -> Option<Event> {
        let groups = (0..self.group_sizes.len()).map(|group| self.in_order(group));
        let has_stopped = || self.live(|member| member.group == 0).is_empty();
        Some(match self.awaited {
            Awaited::Nothing => return None,
            Awaited::Hellos if self.members.len() < self.group_sizes.iter().sum() => return None,
            Awaited::Hellos => Event::Joined(
                groups.map(|all| all.iter().flat_map(|it| it.hello.clone()).collect()).collect(),
            ),
            Awaited::Summary => Event::Summary(groups.map(|all| summarise(&all)).collect()),
            _ if has_stopped() => Event::Failed(STOPPED.into()),
            Awaited::Readiness => Event::Ready(self.shortfall.clone().unwrap_or_default()),
            Awaited::Obedience => Event::Obeyed {},
        })
    }

    fn fail(&mut self, error: String) {
        if !matches!(self.awaited, Awaited::Nothing | Awaited::Summary) {
            self.awaited = Awaited::Nothing;
            self.laggards.clear();
            self.outlet.event(Event::Failed(error));
        }
    }

    /// Before the command starts, `stoker run` is listening. Afterwards it finds the error at its end.
    fn stop_for(&mut self, error: String) {
        if self.fatal_error.is_some() {
            return;
        }
        self.fatal_error = Some(error.clone());
        match self.awaited {
            Awaited::Nothing => self.outlet.interrupt(),
            Awaited::Summary => {}
            _ => (self.awaited, self.laggards) = (Awaited::Nothing, HashSet::new()),
        }
        self.outlet.event(Event::Stopped(error));
    }

    fn lose(&mut self, agent: AgentId) {
        if !self.members[agent].is_live() {
            return;
        }
        self.group_failed(None);
        let host = &self.members[agent].host;
        let text = format!("the agent on {host} died or hung, and its figures are missing.");
        let error = format!(
            "the agent on {host} was lost while files were undrained. The shared folder is as the \
             job left it some time earlier, so it can resume from what is there."
        );
        self.warn(format!("lost {host}"), &text);
        if self.sequencer == Some(agent) {
            self.stop_for(error);
        }
        self.members[agent].statistics = None;
        self.part_with(agent, Presence::Lost);
        self.do_without(agent);
    }

    /// A node's processes announce their changes through a peer if their own agent fails. Without
    /// any, the other group would not hear of them.
    fn do_without(&mut self, agent: AgentId) {
        let is_alone = self.group_sizes[self.members[agent].group] == 1;
        if is_alone && self.group_sizes.len() > 1 && self.awaited != Awaited::Summary {
            self.stop_tracking(&format!("the agent on {} is lost", self.members[agent].host));
        }
    }

    fn part_with(&mut self, agent: AgentId, presence: Presence) {
        self.members[agent].presence = presence;
        self.laggards.remove(&agent);
        self.status_query.iter_mut().for_each(|(_, asked)| _ = asked.remove(&agent));
        self.outlet.disconnect(agent);
    }

    fn stop_tracking(&mut self, cause: &str) {
        if self.has_datasets && self.rounds.stop_tracking() {
            let text = format!(
                "{cause}, so cached small files are read from the real folder from now on."
            );
            self.outlet.notice(&text);
        }
    }

    fn show_progress(&mut self, agent: AgentId, written_bytes: u64) {
        if self.awaited == Awaited::Obedience && self.laggards.iter().all(|&it| it >= agent) {
            let host = self.members[agent].host.clone();
            let is_working = self.laggards.contains(&agent);
            is_working.then(|| self.outlet.event(Event::Progress { host, written_bytes }));
        }
    }

    fn warn(&mut self, topic: String, text: &str) {
        if self.warned.insert(topic) {
            self.outlet.notice(&format!("warning: {text}"));
        }
    }

    fn placed(&self, agent: AgentId, text: &str) -> String {
        let Member { host, group, .. } = &self.members[agent];
        if self.group_sizes[*group] > 1 { format!("on {host}: {text}") } else { text.into() }
    }

    fn status(&self, now: Duration) -> RunStatus {
        let phase = match self.awaited {
            Awaited::Hellos | Awaited::Readiness => RunPhase::Starting,
            Awaited::Obedience => RunPhase::Staging,
            Awaited::Nothing => RunPhase::Running,
            Awaited::Summary => RunPhase::Ending,
        };
        let members = (0..self.group_sizes.len()).flat_map(|group| self.in_order(group));
        RunStatus {
            label: self.label.clone(),
            phase,
            elapsed_s: now.as_secs_f64(),
            node_count: self.group_sizes[0],
            nodes: members.map(|member| member.status(now)).collect(),
        }
    }

    fn live(&self, is_wanted: impl Fn(&Member) -> bool) -> Vec<AgentId> {
        let numbered = self.members.iter().enumerate();
        numbered.filter(|(_, it)| it.is_live() && is_wanted(it)).map(|(agent, _)| agent).collect()
    }

    fn in_order(&self, group: usize) -> Vec<&Member> {
        let mut members = Vec::from_iter(self.members.iter().filter(|it| it.group == group));
        members.sort_by_key(|member| member.rank());
        members
    }
}

fn summarise(members: &[&Member]) -> GroupSummary {
    let lost = members.iter().filter(|member| member.presence == Presence::Lost);
    GroupSummary {
        nodes: members.iter().flat_map(|member| member.statistics.clone()).collect(),
        lost: lost.map(|member| member.host.clone()).collect(),
    }
}
