//! One agent's life. It joins the leader, says hello, gets the list of nodes, stages the indexes and
//! says that it is ready. Then it serves, fills and obeys until its standard input ends.

mod staging;
mod start;

use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::spawn;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use stoker_packer::error::{Context, Result, fail, show};
use stoker_packer::interrupt;
use stoker_protocol::control::{Order, Report};
use stoker_protocol::datasets::state::now_ms;
use stoker_protocol::frames::Token;
use stoker_protocol::statistics::NodeStatistics;
use stoker_protocol::tuning::HEARTBEAT;

use self::staging::Staging;
use self::start::SettledAgent;
use crate::datasets::changes::Changes;
use crate::disk::home::Home;
use crate::events::EventSink;
use crate::net::leader;
use crate::objects::catalog::{self, Mounted};
use crate::options::AgentOptions;
use crate::statistics;

/// What the threads of a session share.
struct Session {
    events: Arc<EventSink>,
    changes: Arc<Changes>,
    staging: OnceLock<Staging>,
}

/// It fails only if it cannot reach the leader, which hears of any other failure.
pub fn serve(options: AgentOptions) -> Result<()> {
    let signals = Signals::new([SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2]);
    let signals = signals.expect("these can be caught");
    let (stream, token) = leader::join()?;
    let events = Arc::new(EventSink::new(stream.try_clone().cannot("use", "a socket")?));
    let session = Session { events, changes: Arc::default(), staging: OnceLock::new() };
    let session = &*Box::leak(Box::new(session));
    let orders = session.listen(stream);
    session.events.report(&match session.run(options, token, signals, &orders) {
        Ok(statistics) => Report::Done(statistics.into()),
        Err(error) => Report::Failed { error: error.0 },
    });
    // Closing a socket with a lease unread would reset it, and might lose that report.
    while orders.recv_timeout(HEARTBEAT).is_ok_and(|it| !matches!(it, Arrival::LeaderGone)) {}
    Ok(())
}

/// What the main thread waits for.
enum Arrival {
    Order(Order),
    EndOfInput,
    LeaderGone,
}

impl Session {
    fn run(
        &'static self,
        options: AgentOptions,
        token: Token,
        mut signals: Signals,
        orders: &Receiver<Arrival>,
    ) -> Result<NodeStatistics> {
        let packs = open_packs(&options)?;
        let items = catalog::items(&packs);
        let index_bytes = catalog::total_bytes(&items[..packs.len()]);
        let home = Home::settle(&options, &self.events, index_bytes, catalog::total_bytes(&items))?;
        let (folder, handle) = (home.folder.clone(), signals.handle());
        let (events, changes) = (self.events.clone(), self.changes.clone());
        let agent = SettledAgent { options, home, token, events, changes };
        let statistics = std::thread::scope(|scope| {
            // Slurm's warning signals reach every step, but are meant for the user's command. On
            // SIGTERM the folder goes at once, before a SIGKILL can strand it, and serving goes on
            // from open files.
            scope.spawn(|| {
                let mut warnings = signals.forever().inspect(|_| {
                    self.staging.get().inspect(|staging| staging.stop_buffering());
                });
                if warnings.any(|signal| ![SIGUSR1, SIGUSR2].contains(&signal)) {
                    self.end();
                    folder.remove();
                }
            });
            let statistics = self.obey(agent, packs, orders);
            handle.close();
            statistics
        });
        self.end();
        folder.remove();
        statistics
    }

    fn obey(
        &'static self,
        agent: SettledAgent,
        packs: Vec<Mounted>,
        orders: &Receiver<Arrival>,
    ) -> Result<NodeStatistics> {
        let listeners = agent.say_hello()?;
        let Ok(Arrival::Order(Order::Start(plan))) = orders.recv() else {
            fail!("the run ended while staging.");
        };
        let staging = Staging::begin(agent, packs, plan, listeners)?;
        let staging = self.staging.get_or_init(|| staging);
        self.events.report(&Report::Ready(statistics::shortfall(staging.catalog())));
        staging.begin_checking();
        loop {
            match orders.recv() {
                Ok(Arrival::Order(Order::Finish)) => staging.finish()?,
                Ok(Arrival::Order(Order::Evict)) => staging.evict()?,
                Ok(Arrival::Order(Order::Persist)) => staging.persist(),
                Ok(Arrival::Order(order)) => fail!("an agent got {order:?} out of turn."),
                // The job may still be reading.
                Ok(Arrival::LeaderGone) => continue,
                Ok(Arrival::EndOfInput) | Err(_) => return Ok(staging.conclude()),
            }
            self.events.report(&Report::Obeyed);
        }
    }

    fn end(&self) {
        interrupt::request();
        self.changes.end_lease();
    }

    /// Starts the threads that must go on while the main one is staging.
    fn listen(&'static self, stream: TcpStream) -> Receiver<Arrival> {
        let ((arrivals, orders), (ask_status, asked)) = (mpsc::channel(), mpsc::channel());
        let at_end = arrivals.clone();
        // Before the hello, so that the lease comes before the plan.
        self.send_heartbeat();
        spawn(move || self.dispatch(stream, &arrivals, &ask_status));
        spawn(move || self.keep_in_touch(&asked));
        spawn(move || {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            interrupt::request();
            let _ = at_end.send(Arrival::EndOfInput);
        });
        orders
    }

    fn dispatch(&self, stream: TcpStream, arrivals: &Sender<Arrival>, ask_status: &Sender<()>) {
        for order in leader::orders(stream) {
            match order {
                Order::Start(_) | Order::Finish | Order::Evict | Order::Persist => {
                    _ = arrivals.send(Arrival::Order(order))
                }
                Order::StopBuffering => _ = self.staging.get().map(Staging::stop_buffering),
                Order::SendStatus => _ = ask_status.send(()),
                Order::Lease { .. } | Order::Apply { .. } | Order::Confirm { .. } => {
                    self.changes.obey(&order, &self.events)
                }
            }
        }
        self.changes.lose_leader();
        let _ = arrivals.send(Arrival::LeaderGone);
    }

    fn keep_in_touch(&self, asked: &Receiver<()>) {
        loop {
            match asked.recv_timeout(HEARTBEAT) {
                Ok(()) => {
                    let starting =
                        || NodeStatistics { host: self.events.host.clone(), ..Default::default() };
                    let statistics = self.staging.get().map_or_else(starting, Staging::statistics);
                    self.events.report(&Report::Status(statistics.into()));
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            self.send_heartbeat();
            self.staging.get().inspect(|staging| staging.publish_reservation());
        }
    }

    fn send_heartbeat(&self) {
        let written_bytes = self.events.written_bytes.load(Relaxed);
        let samples = self.changes.own_samples.load(Relaxed);
        self.events.report(&Report::Heartbeat { asked_ms: now_ms(), written_bytes, samples });
    }
}

/// Each once, although a pack may be mounted twice.
fn open_packs(options: &AgentOptions) -> Result<Vec<Mounted>> {
    let mut packs = Vec::<Mounted>::new();
    for (folder, id) in options.packs.iter().zip(&options.pack_id) {
        let pack = Mounted::open(folder.clone())?;
        if pack.id() != *id {
            fail!("{} was repacked while this run was starting. Run it again.", show(folder));
        }
        if packs.iter().all(|known| known.id() != *id) {
            packs.push(pack);
        }
    }
    Ok(packs)
}
