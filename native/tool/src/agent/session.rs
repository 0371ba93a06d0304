//! One agent's life: it says hello, gets the list of nodes, stages, and serves until its standard
//! input ends.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use indicatif::DecimalBytes;
use serde_json::{Value, json};
use stoker_format::counters::{self, Counter};

use super::folder::{self, Folder};
use super::health::Health;
use super::kept::Kept;
use super::messages::{Plan, Voice};
use super::room::{self, Room};
use super::shelf::Shelf;
use super::staging::{self, Staged};
use super::transfer::{Tally, Transfers};
use super::{Options, extraction, interface, server};
use crate::error::{Context, Error, Result, fail};
use crate::evict::{self, Report};
use crate::pack::Pack;

pub struct Session<'a> {
    pub options: &'a Options,
    pub local: &'a Path,
    pub folder: &'a Folder,
    pub voice: &'a Arc<Voice>,
    /// Lines of standard input.
    pub orders: Receiver<String>,
}

impl Session<'_> {
    /// Returns the node's statistics.
    pub fn run(&self) -> Result<Value> {
        let Self { options, folder, voice, .. } = *self;
        let counters = folder.write(counters::FILE_NAME, &[0; counters::FILE_BYTES])?;
        let kept = Kept::new(self.local, &voice.host);
        kept.expire();
        folder::reclaim(self.local, &voice.host);
        let reusable_bytes = if options.extract { 0 } else { kept.bytes() };
        let room = room::measure(self.local, options.capacity, options.job_memory, reusable_bytes)?;
        let listener = self.say_hello(&room)?;

        let plan: Arc<Plan> = Arc::new(serde_json::from_str(&self.next_order()?).map_err(garbled)?);
        let node = plan.nodes.iter().position(|node| node.host == voice.host);
        let node = node.ok_or_else(|| garbled("this node is not in it"))?;
        let shelf = listener.map(|listener| {
            let shelf = Arc::new(Shelf::default());
            server::start(listener, plan.token, shelf.clone());
            shelf
        });
        let health = shelf
            .as_ref()
            .map(|_| Health::start(folder, plan.clone(), voice.clone()))
            .transpose()?;

        let (start, tally) = (Instant::now(), Tally::default());
        let transfers = Transfers {
            folder,
            kept: &kept,
            plan: &plan,
            voice,
            shelf: shelf.as_deref(),
            tally: &tally,
        };
        let staged = staging::stage(options, node, &transfers);
        shelf.inspect(|shelf| shelf.complete());
        let mut staged = staged?;
        if options.extract {
            self.extract(&room, &tally, &mut staged)?;
        }
        let stage_s = start.elapsed().as_secs_f64();
        voice.say("staged", json!(staged.shortfall));
        let eviction = if options.cold { Some(self.evict(staged)?) } else { None };

        voice.is_awaited.store(false, Relaxed);
        while self.orders.recv().is_ok() {}
        voice.is_awaited.store(true, Relaxed);
        health.inspect(|health| _ = health.report());
        let mut stats = count(&counters, &tally, voice);
        stats["stage_s"] = stage_s.into();
        stats["cache"] = json!(eviction.as_ref().map(|eviction| eviction.cache));
        stats["cache_reason"] = json!(eviction.and_then(|eviction| eviction.reason));
        if !options.partitions && !options.extract {
            stats["staged_bytes"] = 0.into();
        }
        Ok(stats)
    }

    fn say_hello(&self, room: &Room) -> Result<Option<TcpListener>> {
        let options = self.options;
        let index_bytes = options.index_bytes.iter().sum();
        if index_bytes > room.bytes {
            let (needed, offered) = (DecimalBytes(index_bytes), DecimalBytes(room.bytes));
            let remedy = "Free some space, or allow more.";
            fail!("the index alone needs {needed}, but {offered} is {}. {remedy}", room.rule);
        }
        let listen = || {
            let ip = interface::address(options.interface.as_deref())?;
            TcpListener::bind((ip, 0)).cannot("listen on", ip.to_string())
        };
        let listener = options.peers.then(listen).transpose()?;
        let extracted = extraction::folder(self.local, &options.run_id);
        let hello = json!({
            "address": listener.as_ref().and_then(|listener| listener.local_addr().ok()),
            "room_bytes": room.bytes,
            "room_rule": room.rule,
            "folder": self.folder.prefix.as_os_str().as_encoded_bytes(),
            "extracted": options.extract.then_some(extracted.as_os_str().as_encoded_bytes()),
        });
        self.voice.say("hello", hello);
        Ok(listener)
    }

    fn extract(&self, room: &Room, tally: &Tally, staged: &mut Staged) -> Result<()> {
        let folder = extraction::folder(self.local, &self.options.run_id);
        let packs =
            self.options.packs.iter().map(|path| Pack::open(path)).collect::<Result<Vec<_>>>()?;
        extraction::extract(&packs, &folder, room)?;
        tally.shared_bytes.fetch_add(packs.iter().map(Pack::stored_bytes).sum(), Relaxed);
        tally.staged_bytes.fetch_add(packs.iter().map(|p| p.index.header.bytes).sum(), Relaxed);
        if self.options.cold {
            staged.copies.extend(extraction::files(&packs, &folder));
        }
        Ok(())
    }

    /// Waits until every node has staged, since a peer's copying would warm the cache again.
    fn evict(&self, staged: Staged) -> Result<Report> {
        self.next_order()?;
        let reports = [evict::evict_all(staged.copies)?].into_iter().chain(staged.eviction);
        let worst = reports.max_by_key(|report| report.cache).unwrap_or_default();
        self.voice.say("evicted", json!({}));
        Ok(worst)
    }

    fn next_order(&self) -> Result<String> {
        self.orders.recv().map_err(|_| Error("the run ended while staging.".into()))
    }
}

fn count(file: &File, tally: &Tally, voice: &Voice) -> Value {
    let mut cells = [0; counters::FILE_BYTES];
    let _ = file.read_exact_at(&mut cells, 0);
    let total = |counter| counters::total(&cells, counter);
    if total(Counter::DamagedReplies) > 0 {
        voice.warn("damaged", "a peer sent damaged data, which was read again from elsewhere.");
    }
    json!({
        "staged_bytes": tally.staged_bytes.load(Relaxed),
        "reused_bytes": tally.reused_bytes.load(Relaxed),
        "shared_bytes": tally.shared_bytes.load(Relaxed) + total(Counter::SharedBytes),
        "local_reads": total(Counter::LocalReads),
        "remote_reads": total(Counter::RemoteReads),
        "shared_reads": total(Counter::SharedReads),
    })
}

fn garbled(cause: impl std::fmt::Display) -> Error {
    Error(format!("the list of nodes is garbled ({cause}). Check what srun does to its input."))
}
