//! Answers one request. Bytes go out before they are verified, and the receiver verifies them.

use std::fs::File;
use std::io::{
    IoSlice, Write, {self},
};
use std::net::TcpStream;
use std::ops::Range;

use rustix::net::{SendFlags, send};
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::control::{self, Answer, Call};
use stoker_protocol::frames::{Request, Served, UNAVAILABLE, Verb};
use stoker_protocol::routes::NOBODY;
use stoker_protocol::statistics::Switch;

use crate::datasets::Cache;
use crate::net::server::Service;
use crate::objects::catalog::{Item, Segment};
use crate::objects::mappings::Mappings;
use crate::objects::packed_file::PackedFiles;
use crate::objects::programs::Programs;
use crate::objects::readahead::Readahead;
use crate::objects::store::{Failure, Store};

/// What the agent's threads share.
pub struct Services {
    pub store: &'static Store,
    pub readahead: Readahead<usize>,
    pub files: PackedFiles,
    pub mappings: Mappings,
    pub programs: Programs,
    pub cache: Option<&'static Cache>,
}

impl Service for Services {
    /// A request that makes no sense fails.
    fn reply(&self, stream: &TcpStream, request: &Request, body: &[u8]) -> io::Result<()> {
        match request.verb {
            Request::PROBE => {
                send_bytes(stream, Served::Staged, Some(&vec![0; request.length as usize]))
            }
            _ if request.node as usize != self.store.catalog.node => {
                self.relay(stream, request, body)
            }
            Request::READ | Request::FILL => match self.locate(request) {
                Some((item, bytes)) => self.read(stream, item, bytes, request.verb),
                None => send_bytes(stream, Served::Staged, None),
            },
            Request::CALL => {
                let answer = self.answer(control::decode(body)?);
                send_bytes(stream, Served::Staged, answer.map(|it| control::encode(&it)).as_deref())
            }
            Request::FETCH_CACHED => self.share_stripe(stream, request, body),
            Request::OPEN_CACHED..=Request::DEPOSIT_CACHED => {
                let (served, bytes) = self.cache.and_then(|it| it.reply(request, body)).unzip();
                send_bytes(stream, served.unwrap_or(Served::Staged), bytes.as_deref())
            }
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    fn shed(&self, stream: &TcpStream) -> io::Result<()> {
        self.store
            .events
            .switch(Switch::RequestShed, "too many are waiting; `ulimit -n` sets how many may");
        send_bytes(stream, Served::Staged, None)
    }
}

impl Services {
    fn answer(&self, call: Call) -> Option<Answer> {
        let file = |pack, entry| self.files.get(self.store, &pack, entry);
        let is_done = match call {
            Call::Map { pack, entry } => {
                return Some(Answer::Mapped(self.mappings.prepare(file(pack, entry)?)));
            }
            Call::Place { pack, entry } => self.programs.place(file(pack, entry)?).is_some(),
            Call::MapCached { version, path } => self.cache?.map(&version, &path),
            Call::Announce { inode } => self.cache?.announce(inode),
        };
        is_done.then_some(Answer::Done)
    }

    /// For a reader on this node, in a large job.
    fn relay(&self, stream: &TcpStream, request: &Request, body: &[u8]) -> io::Result<()> {
        let (question, mut bytes) = (Question::of(request, body), Vec::new());
        match self.store.peers.ask(request.node, question, Reply::Any(&mut bytes)) {
            Some(served) => send_bytes(stream, served, Some(&bytes)),
            None => send_bytes(stream, Served::Staged, None),
        }
    }

    fn share_stripe(&self, stream: &TcpStream, request: &Request, path: &[u8]) -> io::Result<()> {
        let bytes = request.offset..request.offset.saturating_add(request.length.into());
        match self.cache.and_then(|cache| cache.share_stripe(&request.item, path, &bytes)) {
            Some((staged, sum)) => {
                send_file(stream, Served::Fetched, &staged.file, bytes, &sum.to_le_bytes())
            }
            None => send_bytes(stream, Served::Fetched, None),
        }
    }

    fn locate(&self, request: &Request) -> Option<(&Item, Range<u64>)> {
        let item = self.store.catalog.item(&request.item)?;
        let bytes = request.offset..request.offset.checked_add(request.length.into())?;
        (!bytes.is_empty() && bytes.end <= item.length).then_some((item, bytes))
    }

    fn read(
        &self,
        stream: &TcpStream,
        item: &Item,
        bytes: Range<u64>,
        verb: Verb,
    ) -> io::Result<()> {
        let store = self.store;
        let segments = store.catalog.segments_at(item, &bytes);
        let is_held = segments.iter().all(|segment| segment.role.is_some());
        if is_held && let Ok(staged) = store.file(item) {
            if staged.trailer().has(&bytes) {
                return send_file(stream, Served::Staged, &staged.file, bytes, &[]);
            }
            // An environment's next bytes are most likely those of a file that no job uses.
            if verb == Request::READ && !item.is_on_demand {
                self.readahead.note_miss(segments[0].item, &bytes);
            }
            let stage = |segment: &Segment| store.stage(segment, &segment.overlap(&bytes), verb);
            match self.in_turn(verb, &bytes, || segments.iter().try_for_each(stage)) {
                Ok(()) => return send_file(stream, Served::Fetched, &staged.file, bytes, &[]),
                Err(Failure::Source(_)) => return send_bytes(stream, Served::Fetched, None),
                Err(Failure::DiskFull) => {}
            }
        }
        // A stand-in is asked only when the holder has failed.
        let suppliers = if is_held { segments[0].suppliers } else { [NOBODY; 2] };
        let fetched = self.in_turn(verb, &bytes, || store.fetch(suppliers, item, &bytes, verb));
        send_bytes(stream, Served::PassedThrough, fetched.ok().as_deref())
    }

    fn in_turn<T>(&self, verb: Verb, bytes: &Range<u64>, fetch: impl FnOnce() -> T) -> T {
        match verb {
            Request::READ => self.store.demand.fetching(bytes.end - bytes.start, fetch),
            _ => fetch(),
        }
    }
}

fn send_bytes(mut stream: &TcpStream, served: Served, bytes: Option<&[u8]>) -> io::Result<()> {
    let Some(bytes) = bytes else { return stream.write_all(&UNAVAILABLE.to_le_bytes()) };
    let header = served.header(bytes.len() as u32).to_le_bytes();
    let sent = stream.write_vectored(&[&header[..], bytes].map(IoSlice::new))?;
    stream.write_all(&header[sent.min(header.len())..])?;
    stream.write_all(&bytes[sent.saturating_sub(header.len())..])
}

fn send_file(
    mut stream: &TcpStream,
    served: Served,
    file: &File,
    bytes: Range<u64>,
    suffix: &[u8],
) -> io::Result<()> {
    let Range { start: mut offset, end } = bytes;
    send_header(stream, served, end - offset + suffix.len() as u64)?;
    while offset < end {
        let left = (end - offset) as usize;
        if rustix::fs::sendfile(stream, file, Some(&mut offset), left)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    stream.write_all(suffix)
}

fn send_header(stream: &TcpStream, served: Served, length: u64) -> io::Result<()> {
    let more = if length > 0 { SendFlags::MORE } else { SendFlags::empty() };
    match send(stream, &served.header(length as u32).to_le_bytes(), more)? {
        4 => Ok(()),
        _ => Err(io::ErrorKind::WriteZero.into()),
    }
}
