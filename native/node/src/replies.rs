//! Answers one request. Bytes go out before they are verified, and the receiver verifies them.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;

use rustix::net::{SendFlags, send};
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::control::{self, Answer, Call, ServedFile};
use stoker_protocol::datasets::checksum;
use stoker_protocol::frames::{ItemId, Request, Served, UNAVAILABLE, Verb};
use stoker_protocol::statistics::Switch;

use crate::datasets::Datasets;
use crate::disk::staged_file::StagedFile;
use crate::net::server::Service;
use crate::objects::catalog::Item;
use crate::objects::mappings::{MapNeed, Mappings};
use crate::objects::packed_file::PackedFiles;
use crate::objects::programs;
use crate::objects::readahead::Readahead;
use crate::objects::store::{Failure, Part, Store};
use crate::objects::whole_file::WholeFile;
use crate::outbox::Outbox;

/// What the agent's threads share.
pub struct Services {
    pub store: &'static Store,
    pub readahead: Readahead,
    pub files: PackedFiles,
    pub mappings: Mappings,
    pub datasets: Option<&'static Datasets>,
    pub outbox: Option<&'static Outbox>,
}

impl Service for Services {
    /// A request that makes no sense fails.
    fn reply(&self, stream: &TcpStream, request: &Request, body: &[u8]) -> io::Result<()> {
        let done =
            |outcome: Option<()>| send_bytes(stream, Served::Staged, outcome.map(|()| &[][..]));
        match request.verb {
            Request::PROBE => {
                send_bytes(stream, Served::Staged, Some(&vec![0; request.length as usize]))
            }
            _ if request.node as usize != self.store.catalog.node => {
                self.relay(stream, request, body)
            }
            Request::READ | Request::FILL => match self.locate(request, body) {
                Some((item, bytes)) => self.read(stream, &item, bytes, request),
                None => done(None),
            },
            Request::STAGE => done(self.stage(request, body)),
            Request::VERIFY => done(self.verify(request, body)),
            Request::READ_UNDRAINED => {
                let id = u128::from_le_bytes(request.item) as u64;
                let bytes = self.outbox.and_then(|it| it.read(id, request.offset, request.length));
                send_bytes(stream, Served::Staged, bytes.as_deref())
            }
            Request::CALL => {
                let answer = self.answer(control::decode(body)?);
                send_bytes(stream, Served::Staged, answer.map(|it| control::encode(&it)).as_deref())
            }
            Request::LOOK_UP..=Request::DEPOSIT => {
                let (served, bytes) = self.datasets.and_then(|it| it.reply(request, body)).unzip();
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
        let packed = |pack, entry| self.files.get(self.store, &pack, entry);
        let is_done = match call {
            Call::Map { file, is_read } => {
                let (file, has_source) = match file {
                    ServedFile::Packed { pack, entry, has_source } => {
                        (WholeFile::Packed(packed(pack, entry)?), has_source)
                    }
                    ServedFile::Large { version, description } => {
                        (WholeFile::Large(self.store, self.item(&version, &description)?), true)
                    }
                };
                let source = self.mappings.prepare(&file, MapNeed { is_read, has_source });
                return Some(Answer::Mapped(source));
            }
            Call::Output(call) => return Some(Answer::Output(self.outbox?.answer(call))),
            Call::Place { pack, entry } => programs::place_packed(packed(pack, entry)?).is_some(),
            Call::PlaceCached { version, path, pid } => {
                return self.datasets?.place_program(&version, &path, pid);
            }
            Call::NoteWorkingSet { pid } => self.datasets?.note_working_sets(pid).is_some(),
            Call::Packs(call) => return self.datasets?.packs.as_ref()?.answer(call),
            Call::Announce { change } => self.datasets?.announce(change),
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

    fn item(&self, id: &ItemId, description: &[u8]) -> Option<Arc<Item>> {
        match description {
            [] => self.store.catalog.item(id).cloned(),
            _ => self.datasets?.large_file(id, description),
        }
    }

    fn locate(&self, request: &Request, body: &[u8]) -> Option<(Arc<Item>, Range<u64>)> {
        let item = self.item(&request.item, body)?;
        let bytes = request.offset..request.offset.checked_add(request.length.into())?;
        (!bytes.is_empty() && bytes.end <= item.length).then_some((item, bytes))
    }

    fn stage(&self, request: &Request, body: &[u8]) -> Option<()> {
        let (item, bytes) = self.locate(request, body)?;
        self.store.inventory.writeback.wait_for_room();
        self.store.parts(&item, &bytes).iter().try_for_each(|part| match part.role {
            Some(_) => self.store.stage(part, Request::FILL).ok().map(drop),
            None => self.store.stage_at_supplier(part),
        })
    }

    fn verify(&self, request: &Request, body: &[u8]) -> Option<()> {
        let entry = u32::from_le_bytes(body.try_into().ok()?);
        let file = self.files.get(self.store, &request.item, entry)?;
        self.mappings.verifications.of_run(file, request.offset).then_some(())
    }

    fn read(
        &self,
        stream: &TcpStream,
        item: &Arc<Item>,
        bytes: Range<u64>,
        request: &Request,
    ) -> io::Result<()> {
        let (store, verb, parts) = (self.store, request.verb, self.store.parts(item, &bytes));
        // Only a pack's bytes have checksums of their own.
        let needs_checksum = item.file().is_some() && request.hops > 0;
        let send = |served, staged: &StagedFile| {
            let sum = needs_checksum.then(|| checksum_of(item, staged, &bytes)).transpose()?;
            let suffix = sum.as_ref().map_or(&[][..], |sum| sum);
            send_file(stream, served, &staged.file, bytes.clone(), suffix)
        };
        let is_in_one_file = parts.iter().all(|part| part.role.is_some())
            && (item.file().is_none() || parts.len() == 1);
        let begun = is_in_one_file.then(|| store.begun(&parts[0])).flatten();
        if let Some(staged) = begun.filter(|staged| staged.trailer().has(&bytes)) {
            return send(Served::Staged, &staged);
        }
        // An environment's next bytes are most likely those of a file that no job uses. A dataset's
        // file is read ahead by its reader's own agent.
        let reads_ahead =
            item.file().map_or(is_in_one_file && !item.is_on_demand(), |_| request.hops == 0);
        if verb == Request::READ && reads_ahead {
            self.readahead.note_miss(item, &bytes);
        }
        if is_in_one_file {
            let stage =
                || parts.iter().map(|part| store.stage(part, verb)).collect::<Result<Vec<_>, _>>();
            match self.in_turn(verb, &bytes, stage) {
                Ok(staged) => return send(Served::Fetched, &staged[0]),
                Err(Failure::Source(_)) => return send_bytes(stream, Served::Fetched, None),
                Err(Failure::DiskFull) => {}
            }
        }
        let get = |part: Part| match (item.file(), part.role) {
            // What no node can hold, the reader does better to read from the real file itself.
            (Some(_), _) if is_in_one_file => store.fetch_from_nodes(&part, verb),
            (Some(_), _) => {
                store.get_staged(&part, verb).or_else(|| store.fetch_from_nodes(&part, verb))
            }
            // A stand-in is asked only when the holder has failed.
            (None, None) => store.fetch(&part.past_peers(), verb).ok(),
            (None, Some(_)) => store.fetch(&part, verb).ok(),
        };
        let got =
            self.in_turn(verb, &bytes, || parts.into_iter().map(get).collect::<Option<Vec<_>>>());
        let mut got = got.map(|parts| parts.concat());
        if let Some(bytes) = got.as_mut().filter(|_| needs_checksum) {
            bytes.extend(checksum(bytes).to_le_bytes());
        }
        send_bytes(stream, Served::PassedThrough, got.as_deref())
    }

    fn in_turn<T>(&self, verb: Verb, bytes: &Range<u64>, fetch: impl FnOnce() -> T) -> T {
        match verb {
            Request::READ => self.store.demand.fetching(bytes.end - bytes.start, fetch),
            _ => fetch(),
        }
    }
}

fn checksum_of(item: &Item, staged: &StagedFile, bytes: &Range<u64>) -> io::Result<[u8; 8]> {
    let known =
        item.file().and_then(|it| it.checksums.lock().expect("a panic aborts").get(bytes).copied());
    let compute = || {
        let mut contents = vec![0; (bytes.end - bytes.start) as usize];
        std::os::unix::fs::FileExt::read_exact_at(&staged.file, &mut contents, bytes.start)?;
        io::Result::Ok(checksum(&contents))
    };
    Ok(known.map_or_else(compute, Ok)?.to_le_bytes())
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
