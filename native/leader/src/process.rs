//! The leader as a process. `stoker run` starts it, and talks to it through its standard streams.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getppid, kill_process};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::Deserialize;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use stoker_protocol::control::{
    AgentGroup, Event, Invitation, Join, Order, RunRequest, RunStatus, decode, encode,
};
use stoker_protocol::frames::Token;
use stoker_protocol::tuning::{HEARTBEAT, MOST_STRANGERS, PEER_TIMEOUT, SHORT_TICK, TICK};
use subtle::ConstantTimeEq;

use crate::connections::{ConnectionKey, Connections, LONGEST_GREETING};
use crate::leader::{AgentId, Leader, Outlet};
use crate::status;

/// Who is at the other end of a connection.
#[derive(Clone, Copy)]
enum Party {
    Run,
    /// The output of the command that starts a group.
    Group,
    Agent(AgentId),
    Watcher,
}

/// What the native tool prints when it fails.
#[derive(Deserialize)]
struct LastWords {
    error: String,
}

struct Wires {
    connections: Connections,
    parties: HashMap<ConnectionKey, Party>,
    /// Connections that have not shown the token.
    strangers: BTreeSet<ConnectionKey>,
    agents: Vec<ConnectionKey>,
    /// Those that wait for a status.
    watchers: Vec<ConnectionKey>,
    /// Once the summary is out: whether no agent was lost.
    is_all_clean: Option<bool>,
    /// `stoker run`, unless it has died since.
    parent: Option<Pid>,
}

struct LeaderProcess {
    leader: Leader<Wires>,
    token: Token,
    groups: Vec<Child>,
    /// It stands still while this process does, so that a suspended job loses no agent.
    now: Duration,
}

/// Returns when the run has ended. `own_address` finds this host's on a named or the best interface.
pub fn lead(own_address: impl Fn(Option<&str>) -> Option<IpAddr>) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"stoker-leader");
    // Slurm's signals reach every process of the job, but are meant for the user's command.
    for signal in [SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    // Nothing follows this line until it has been answered.
    let request: RunRequest =
        decode(io::stdin().lines().next().transpose()?.unwrap_or_default().as_bytes())?;
    let mut random = [0; 24];
    getrandom(&mut random, GetRandomFlags::empty())?;
    let (token, unique) = random.split_first_chunk().expect("it is long enough");
    let unique = u64::from_le_bytes(unique.try_into().expect("eight bytes are left"));

    let listener = listen(&request)?;
    let remote = request.is_remote.then(|| own_address(request.interface.as_deref())).flatten();
    let (address, port) =
        (remote.unwrap_or(Ipv4Addr::LOCALHOST.into()), listener.local_addr()?.port());
    let (mut wires, mut groups) = (Wires::new()?, Vec::new());
    wires.add(io::stdin().as_fd().try_clone_to_owned()?, Party::Run)?;
    for (group, agents) in request.groups.iter().enumerate() {
        let mut child = start(agents, &Invitation { token: *token, group, address, port })?;
        wires.add(child.stdout.take().expect("it is piped"), Party::Group)?;
        groups.push(child);
    }
    // A run works without being watched.
    let watchers = status::listen(request.label.job.as_deref(), unique).ok();
    let sizes = request.groups.iter().map(|group| group.count).collect();
    let leader = Leader::new(wires, sizes, request.label);
    LeaderProcess { leader, token: *token, groups, now: Duration::ZERO }.run(&listener, watchers)
}

fn listen(request: &RunRequest) -> io::Result<TcpListener> {
    let ips: &[IpAddr] = match request.is_remote {
        true => &[Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()],
        false => &[Ipv4Addr::LOCALHOST.into()],
    };
    let on = |port| ips.iter().map(move |&ip| SocketAddr::new(ip, port));
    let ports = request.ports.clone().into_iter().flatten().chain([0]);
    let listener = TcpListener::bind(&Vec::from_iter(ports.flat_map(on))[..])?;
    // The usual backlog of 128 would drop connections when every agent starts at once.
    rustix::net::listen(&listener, i32::MAX)?;
    Ok(listener)
}

fn start(group: &AgentGroup, invitation: &Invitation) -> io::Result<Child> {
    let mut words = group.command.iter().map(|word| OsStr::from_bytes(word));
    let program = words.next().unwrap_or_default();
    let named =
        |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", program.display()));
    let mut command = Command::new(program);
    let child =
        command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(named)?;
    // If it has ended already, so has its output.
    let _ = child.stdin.as_ref().expect("it is piped").write_all(&encode(invitation));
    Ok(child)
}

impl LeaderProcess {
    fn run(mut self, listener: &TcpListener, watchers: Option<UnixListener>) -> io::Result<()> {
        let connections = &mut self.leader.outlet.connections;
        let agents_key = connections.watch(listener)?;
        let watchers_key = watchers.as_ref().map(|it| connections.watch(it)).transpose()?;
        let (mut woken, mut ticked_at) = (Instant::now(), Duration::ZERO);
        while self.leader.outlet.is_all_clean.is_none() {
            let ready = self.leader.outlet.connections.wait(TICK);
            self.now += std::mem::replace(&mut woken, Instant::now()).elapsed().min(HEARTBEAT);
            for key in ready {
                match &watchers {
                    _ if key == agents_key => self.accept_agent(listener),
                    Some(watchers) if Some(key) == watchers_key => self.accept_watcher(watchers),
                    _ => self.read(key)?,
                }
            }
            if self.now - ticked_at >= TICK {
                ticked_at = self.now;
                self.leader.tick(self.now);
            }
        }
        self.reap()
    }

    fn accept_agent(&mut self, listener: &TcpListener) {
        let wires = &mut self.leader.outlet;
        let accepted = listener.accept().and_then(|(stream, _)| {
            stream.set_nodelay(true)?;
            wires.connections.add(stream)
        });
        // Out of descriptors, most likely.
        let is_crowded = accepted.as_ref().is_err_and(|it| it.kind() != io::ErrorKind::WouldBlock);
        if is_crowded || wires.strangers.len() >= MOST_STRANGERS + wires.parties.len() {
            let oldest = wires.strangers.first().copied();
            oldest.map_or_else(|| std::thread::sleep(SHORT_TICK), |key| wires.close(key));
        }
        wires.strangers.extend(accepted);
    }

    fn accept_watcher(&mut self, listener: &UnixListener) {
        let stream = listener.accept().ok().map(|(stream, _)| stream).filter(status::is_own);
        if let Some(Ok(key)) = stream.map(|it| self.leader.outlet.add(it, Party::Watcher)) {
            self.leader.outlet.watchers.push(key);
            self.leader.ask_status(self.now);
        }
    }

    fn read(&mut self, key: ConnectionKey) -> io::Result<()> {
        let wires = &mut self.leader.outlet;
        let most_bytes = if wires.strangers.contains(&key) { LONGEST_GREETING } else { usize::MAX };
        let Some(lines) = wires.connections.receive(key, most_bytes) else {
            self.hang_up(key);
            return Ok(());
        };
        for line in lines {
            match self.leader.outlet.parties.get(&key).copied() {
                None if self.leader.outlet.strangers.contains(&key) => self.admit(key, &line),
                None | Some(Party::Watcher) => {}
                Some(Party::Run) => self.leader.step(decode(&line)?, self.now),
                // A site's task prolog may print too.
                Some(Party::Group) => {
                    if let Ok(LastWords { error }) = decode(&line) {
                        self.leader.group_failed(Some(error));
                    }
                }
                Some(Party::Agent(agent)) => match decode(&line) {
                    Ok(report) => self.leader.report(agent, report, self.now),
                    Err(error) => {
                        let text = format!("warning: an agent's message is garbled: {error}.");
                        self.leader.outlet.notice(&text);
                        self.hang_up(key);
                    }
                },
            }
        }
        Ok(())
    }

    fn admit(&mut self, key: ConnectionKey, line: &[u8]) {
        let join = decode::<Join>(line).ok().filter(|it| it.token.ct_eq(&self.token).into());
        let agent = join.and_then(|it| self.leader.join(it.group, it.host, self.now));
        let wires = &mut self.leader.outlet;
        let Some(agent) = agent else { return wires.close(key) };
        wires.strangers.remove(&key);
        wires.parties.insert(key, Party::Agent(agent));
        wires.agents.push(key);
    }

    fn hang_up(&mut self, key: ConnectionKey) {
        let party = self.leader.outlet.parties.get(&key).copied();
        self.leader.outlet.close(key);
        match party {
            Some(Party::Run) => {
                self.groups.iter_mut().for_each(|child| drop(child.stdin.take()));
                self.leader.stop(self.now);
            }
            Some(Party::Group) => self.leader.group_failed(None),
            Some(Party::Agent(agent)) => self.leader.disconnected(agent, self.now),
            Some(Party::Watcher) | None => {}
        }
    }

    /// Waits for the groups' commands, and ends one that a lost agent holds up.
    fn reap(self) -> io::Result<()> {
        for mut child in self.groups {
            if self.leader.outlet.is_all_clean != Some(true) && !ends_soon(&mut child) {
                // srun answers SIGTERM by killing its tasks, even stopped ones. An agent that was
                // started without it has to be killed.
                kill_process(Pid::from_child(&child), Signal::TERM)?;
                if !ends_soon(&mut child) {
                    child.kill()?;
                }
            }
            child.wait()?;
        }
        Ok(())
    }
}

fn ends_soon(child: &mut Child) -> bool {
    let start = Instant::now();
    while matches!(child.try_wait(), Ok(None)) {
        if start.elapsed() > PEER_TIMEOUT {
            return false;
        }
        std::thread::sleep(SHORT_TICK);
    }
    true
}

impl Wires {
    fn new() -> io::Result<Self> {
        let (parties, strangers, agents, watchers) = Default::default();
        let connections = Connections::new()?;
        Ok(Self {
            connections,
            parties,
            strangers,
            agents,
            watchers,
            is_all_clean: None,
            parent: getppid(),
        })
    }

    fn add(
        &mut self,
        fd: impl Into<std::os::fd::OwnedFd>,
        party: Party,
    ) -> io::Result<ConnectionKey> {
        self.connections.add(fd).inspect(|&key| _ = self.parties.insert(key, party))
    }

    fn close(&mut self, key: ConnectionKey) {
        self.connections.close(key);
        self.parties.remove(&key);
        self.strangers.remove(&key);
    }
}

impl Outlet for Wires {
    fn order(&mut self, agents: &[AgentId], order: &Order) {
        let line = encode(order);
        agents.iter().for_each(|&agent| self.connections.send(self.agents[agent], &line));
    }

    fn disconnect(&mut self, agent: AgentId) {
        self.close(self.agents[agent]);
    }

    /// `stoker run` is reading whenever there is an event, unless it has been killed.
    fn event(&mut self, event: Event) {
        if let Event::Summary(groups) = &event {
            self.is_all_clean = Some(groups.iter().all(|group| group.lost.is_empty()));
        }
        let _ = io::stdout().write_all(&encode(&event));
    }

    fn interrupt(&mut self) {
        if let Some(parent) = self.parent.filter(|&it| Some(it) == getppid()) {
            let _ = kill_process(parent, Signal::TERM);
        }
    }

    fn notice(&mut self, text: &str) {
        let _ = io::stderr().write_all(format!("stoker: {text}\n").as_bytes());
    }

    fn status(&mut self, status: &RunStatus) {
        let line = encode(status);
        std::mem::take(&mut self.watchers)
            .into_iter()
            .for_each(|it| self.connections.send(it, &line));
    }
}
