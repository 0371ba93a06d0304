//! The agent's one connection to the sequencer.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};

use stoker_protocol::control::{decode, encode};
use stoker_protocol::outputs::{AgentLine, Enrolment, Query, Ruling, SequencerLine};
use stoker_protocol::tuning::PATIENT_TIMEOUT;

pub struct SequencerLink {
    stream: Mutex<TcpStream>,
    tickets: AtomicU64,
    /// `None` once the connection has ended.
    askers: Mutex<Option<HashMap<u64, Sender<Ruling>>>>,
}

impl SequencerLink {
    /// With the sequencer's lines, until the connection ends.
    pub fn connect(
        address: SocketAddr,
        enrolment: &Enrolment,
    ) -> io::Result<(Self, impl Iterator<Item = SequencerLine> + use<>)> {
        let mut stream = TcpStream::connect_timeout(&address, PATIENT_TIMEOUT / 2)?;
        stream.set_nodelay(true)?;
        stream.write_all(&encode(enrolment))?;
        let lines = BufReader::new(stream.try_clone()?).split(b'\n');
        let askers = Some(HashMap::new()).into();
        let link = Self { stream: stream.into(), tickets: 0.into(), askers };
        Ok((link, lines.map_while(|line| decode(&line.ok()?).ok())))
    }

    pub fn tell(&self, line: &AgentLine) {
        let _ = self.stream.lock().expect("a panic aborts").write_all(&encode(line));
    }

    /// `None` if the sequencer is gone.
    pub fn ask(&self, query: Query) -> Option<Ruling> {
        let (ticket, (asker, answer)) = (self.tickets.fetch_add(1, Relaxed), mpsc::channel());
        self.askers.lock().expect("a panic aborts").as_mut()?.insert(ticket, asker);
        self.tell(&AgentLine::Ask { ticket, query });
        answer.recv().ok()
    }

    pub fn deliver(&self, ticket: u64, ruling: Ruling) {
        let mut askers = self.askers.lock().expect("a panic aborts");
        _ = askers.as_mut().and_then(|it| it.remove(&ticket)).map(|asker| asker.send(ruling));
    }

    pub fn hang_up(&self) {
        *self.askers.lock().expect("a panic aborts") = None;
    }
}
