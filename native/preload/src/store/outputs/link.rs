//! A process's link to the agents and the sequencer of a run's buffered folders.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::rand::{GetRandomFlags, getrandom};
use stoker_protocol::client::{Question, Reply, Transport, is_transient};
use stoker_protocol::control::{self, Answer, Call};
use stoker_protocol::frames::Request;
use stoker_protocol::outputs::page::{self, BESIDE, OutputPage};
use stoker_protocol::outputs::{OperationId, OutputCall, Place, Query, Ruling, Serial, drafts};
use stoker_protocol::tuning::{HEARTBEAT, SHORT_TICK};

use crate::store::agent::{self, AgentClient};
use crate::sys::files::map_shared;
use crate::sys::notice_once;
use crate::{Errno, Result};

pub struct OutputLink {
    /// On local storage.
    pub folder: Vec<u8>,
    pub page: &'static OutputPage,
    client: AgentClient,
}

/// What the job sees on the way to a path.
#[derive(PartialEq)]
pub struct Sight {
    places: Vec<(usize, Place)>,
    /// The last operation that waits, or 0.
    pub last: Serial,
}

impl Sight {
    /// `part` is the path, or a folder on the way.
    pub fn place(&self, part: &[u8]) -> Place {
        let found = self.places.iter().find(|(length, _)| *length == part.len());
        found.map_or_else(|| Place::untouched(part), |(_, place)| place.clone())
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.places == other.places
    }
}

pub fn new_id() -> Result<OperationId> {
    let mut bytes = [0; 8];
    getrandom(&mut bytes, GetRandomFlags::empty()).map(|_| OperationId::from_le_bytes(bytes))
}

impl OutputLink {
    pub fn open(folder: Vec<u8>) -> Result<Self> {
        // SAFETY: a page is made of `AtomicU64`.
        let page = OutputPage::in_words(unsafe { map_shared(&folder, page::FILE_NAME)? });
        let page = page.ok_or(Errno::IO)?;
        let node = Some(page.node.load(SeqCst)).filter(|&node| node != BESIDE).unwrap_or(0);
        Ok(Self { client: agent::client(&folder, node as u32)?, page, folder })
    }

    pub fn draft_name(&self, id: OperationId) -> Vec<u8> {
        drafts::name(self.page.run.load(SeqCst), id)
    }

    pub fn draft_id(&self, name: &[u8]) -> Option<OperationId> {
        drafts::id_in(self.page.run.load(SeqCst), name)
    }

    pub fn is_own_node(&self, node: u32) -> bool {
        self.page.node.load(SeqCst) == u64::from(node)
    }

    pub fn reaches_nodes(&self) -> bool {
        self.page.node.load(SeqCst) != BESIDE
    }

    #[cold]
    pub fn look(&self, path: &[u8]) -> Result<Sight> {
        Ok(match self.ask(Query::Look { path: path.into() })? {
            Ruling::Seen { places, last } => Sight { places, last },
            _ => Sight { places: Vec::new(), last: 0 },
        })
    }

    /// Returns when this operation and all before it are done.
    pub fn await_operation(&self, serial: Serial) -> Result<()> {
        self.ask(Query::Await { serial }).map(drop)
    }

    /// The same for all that the job has made so far.
    pub fn drain(&self) -> Result<()> {
        if !self.page.has_backlog() {
            return Ok(());
        }
        self.await_operation(self.look(b"")?.last)
    }

    pub fn ask(&self, query: Query) -> Result<Ruling> {
        self.call(OutputCall::Ask(query))
    }

    /// It waits as often as it is told to, so the answer is neither `Wait` nor `Failed`.
    pub fn call(&self, call: OutputCall) -> Result<Ruling> {
        let call = Call::Output(call);
        loop {
            match self.send(&call)? {
                Ruling::Wait(serial) => self.sleep_until_done(serial),
                ruling => return Ok(ruling),
            }
        }
    }

    /// For a file's holder.
    pub fn call_at(&self, node: u32, call: OutputCall) -> Result<Ruling> {
        self.exchange(node, &Call::Output(call))
            .map_err(|it| if is_transient(it) { it } else { Errno::IO })
    }

    /// Waits for an agent that is slow or stopped, and fails for one that is gone. False if the
    /// agent has answered that it cannot help.
    pub fn request(&self, node: u32, question: Question, out: &mut Reply) -> Result<bool> {
        let Question { verb, item, offset, length, hops, body } = question;
        let (token, body_bytes) = (self.client.token, body.len() as u32);
        let request = Request { token, item, offset, length, body_bytes, node, verb, hops };
        loop {
            match self.client.transport.exchange(node, &request, body, out) {
                Err(Errno::TIMEDOUT) => {}
                served => return served.map(|it| it.is_some()),
            }
        }
    }

    /// If this node's agent is gone, another stands in, until the backlog has ended. No other begins
    /// after that. A change that cannot be ordered must fail, since it could delete a checkpoint
    /// whose successor was lost.
    #[cold]
    fn send(&self, call: &Call) -> Result<Ruling> {
        let own = self.client.own_node;
        let is_for_any = matches!(call, Call::Output(OutputCall::Ask(query)) if !matches!(query, Query::Hold { .. }));
        let others = (0..self.client.health.len() as u32).filter(|&node| node != own && is_for_any);
        for node in [own].into_iter().chain(others) {
            match self.exchange(node, call) {
                Err(error) if is_transient(error) => return Err(error),
                Err(_) => {}
                Ok(Ruling::Failed) => return Err(self.failure()),
                Ok(ruling) => {
                    if node != own && matches!(ruling, Ruling::Seen { last: 0, .. }) {
                        self.page.is_raised.store(0, SeqCst);
                    }
                    return Ok(ruling);
                }
            }
        }
        if is_for_any && self.page.has_backlog() {
            Err(self.failure())
        } else {
            Ok(Ruling::Refused)
        }
    }

    fn failure(&self) -> Errno {
        notice_once!("the buffer has failed, so nothing can change in a buffered folder.");
        Errno::IO
    }

    #[cold]
    fn exchange(&self, node: u32, call: &Call) -> Result<Ruling> {
        let (body, mut reply) = (control::encode(call), Vec::new());
        let question = Question { verb: Request::CALL, body: &body, ..Question::default() };
        // A busy agent sheds requests.
        while !self.request(node, question, &mut Reply::Any(&mut reply))? {
            sleep(SHORT_TICK);
        }
        match control::decode(&reply) {
            Ok(Answer::Output(ruling)) => Ok(ruling),
            _ => Err(Errno::PROTO),
        }
    }

    /// Or for a second, in case the agent has died.
    fn sleep_until_done(&self, serial: Serial) {
        let start = Instant::now();
        loop {
            sleep((start.elapsed() / 8).clamp(Duration::from_micros(200), SHORT_TICK / 4));
            let is_done = self.page.committed.load(SeqCst) >= serial || !self.page.has_backlog();
            if is_done || start.elapsed() > HEARTBEAT {
                self.page.waited_ms.fetch_add(start.elapsed().as_millis() as u64, SeqCst);
                return;
            }
        }
    }
}
