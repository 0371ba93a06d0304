//! One agent's life. It says hello, gets the list of nodes, stages the indexes and says that it is
//! ready. Then it serves and fills until its standard input ends. The order `finish` makes it
//! complete the fill at full speed, and `evict` makes it drop its files from the page cache.
//! Any other order is about a change in a cached folder.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, OnceLock};
use std::thread::{JoinHandle, spawn};
use std::time::Instant;

use serde_json::{Value, json};
use stoker_staging::routes::NOBODY;

use super::cache::{self, Cache};
use super::catalog::{Catalog, Item, Mounted, Segment};
use super::home::Home;
use super::inventory::Inventory;
use super::mappings::Mappings;
use super::messages::{EventSink, Plan};
use super::open_files::OpenFiles;
use super::pacing::Demand;
use super::parallel::in_parallel;
use super::peers::Peers;
use super::placement::Role;
use super::replies::Services;
use super::store::Store;
use super::{Options, extraction, fill, indexes, interface, readahead, server, statistics};
use crate::error::{Context, Error, Result};
use crate::evict::{self, Report};
use crate::pack::{self, Pack};

/// So many partitions' lengths are checked by each node before a job that does not wait starts.
const QUICK_CHECKS: usize = 16;

pub struct Session<'a> {
    pub options: &'a Options,
    pub home: &'a Home,
    pub events: &'a Arc<EventSink>,
    /// Lines of standard input.
    pub orders: Receiver<String>,
}

/// The background fill, and how long the node took to stage everything.
struct Filling {
    thread: Option<JoinHandle<Option<Error>>>,
    start: Instant,
    ended_s: Arc<OnceLock<f64>>,
}

impl Session<'_> {
    /// Returns the node's statistics.
    pub fn run(&self, packs: Vec<Mounted>) -> Result<Value> {
        let listener = self.say_hello()?;
        let plan: Plan = serde_json::from_str(&self.next_order()?).map_err(garbled)?;
        let mut filling = Filling { thread: None, start: Instant::now(), ended_s: Arc::default() };
        let &Services { store, cache, .. } = self.start_services(packs, &plan, listener)?;
        std::thread::scope(|scope| {
            let most = if self.options.stage_first { usize::MAX } else { QUICK_CHECKS };
            let nodes = plan.nodes.len();
            let checked = scope.spawn(move || check_lengths(&store.catalog, nodes, most));
            indexes::stage(store).and(checked.join().expect("a panic aborts"))
        })?;
        let mut evictions = Vec::from_iter(self.evict_shared(&store.catalog)?);
        if !self.options.stage_first {
            filling.begin(store, false);
        }
        self.events.emit("ready", statistics::shortfall(&store.catalog));

        let mut extracted = None;
        while let Some(order) = self.wait_for_order() {
            if let Some((cache, order)) = cache.zip(serde_json::from_str(&order).ok()) {
                cache.obey(order);
            } else if order == "\"finish\"" {
                filling.finish(store)?;
                if let Some(cache) = cache.filter(|_| self.options.stage_first) {
                    cache.stage_all(&plan.caches);
                    filling.ended_s = Arc::new(filling.start.elapsed().as_secs_f64().into());
                }
                if self.options.extract {
                    extracted = Some(self.extract(store)?);
                    filling.ended_s = Arc::new(filling.start.elapsed().as_secs_f64().into());
                }
                self.events.emit("staged", json!({}));
            } else {
                let files = extracted
                    .iter()
                    .flat_map(|packs| extraction::files(packs, &self.extraction_folder()));
                evictions.push(self.evict_local(store, files.collect())?);
                self.events.emit("evicted", json!({}));
            }
        }
        let mut stats = statistics::count(store, cache, &self.home.counters);
        if let Some(packs) = &extracted {
            stats["staged_bytes"] =
                packs.iter().map(|it| it.index.header.bytes).sum::<u64>().into();
        } else if !self.home.stages {
            stats["staged_bytes"] = 0.into();
        }
        let ended_s = filling.ended_s.get().copied();
        stats["stage_s"] = ended_s.unwrap_or(filling.start.elapsed().as_secs_f64()).into();
        let worst = evictions.into_iter().max_by_key(|report| report.cache);
        stats["cache"] = json!(worst.as_ref().map(|report| report.cache));
        stats["cache_reason"] = json!(worst.and_then(|report| report.reason));
        Ok(stats)
    }

    fn say_hello(&self) -> Result<TcpListener> {
        let Self { options, home, .. } = *self;
        let ip = match options.peers {
            true => interface::address(options.interface.as_deref())?,
            false => Ipv4Addr::LOCALHOST.into(),
        };
        let listener = TcpListener::bind((ip, 0)).cannot("listen on", ip.to_string())?;
        let extracted = self.extraction_folder();
        let hello = json!({
            "address": listener.local_addr().cannot("listen on", ip.to_string())?,
            "stages": home.stages,
            "room_bytes": if home.stages { home.room.bytes } else { 0 },
            "caches": Vec::from_iter(options.cache.iter().map(cache::identity)),
            "room_rule": home.room.rule,
            "folder": home.folder.prefix.as_os_str().as_encoded_bytes(),
            "extracted": options.extract.then_some(extracted.as_os_str().as_encoded_bytes()),
        });
        self.events.emit("hello", hello);
        Ok(listener)
    }

    /// They last as long as the process, whose end stops their threads.
    fn start_services(
        &self,
        packs: Vec<Mounted>,
        plan: &Plan,
        listener: TcpListener,
    ) -> Result<&'static Services> {
        let Self { options, home, events, .. } = *self;
        let node = plan.nodes.iter().position(|node| node.host == events.host);
        let node = node.ok_or_else(|| garbled("this node is not in it"))?;
        let rooms = Vec::from_iter(plan.nodes.iter().map(|node| node.room_bytes));
        let catalog = Catalog::new(packs, &rooms, node);
        let held = catalog.items.iter().map(|item| (&*item.name, catalog.held_bytes(item)));
        let held_bytes = held.clone().map(|(_, bytes)| bytes).sum();
        let spare_bytes = home.room.bytes.saturating_sub(held_bytes);
        let reserve = home.reserver(options);
        reserve(held_bytes);
        if home.stages {
            let wanted = held.filter(|&(_, bytes)| bytes > 0).collect();
            home.folder.node_share.kept.shrink(&wanted, spare_bytes);
        }
        let mappings = Mappings::new(catalog.packs.len(), home.stages);
        let (folder, room) = (home.folder.clone(), home.room.clone());
        let store = &*Box::leak(Box::new(Store {
            catalog,
            inventory: Inventory::new(folder, room, spare_bytes, home.memory_bytes, events.clone()),
            peers: Peers::new(&home.folder, plan, events.clone())?,
            events: events.clone(),
            demand: Demand::new(),
            keeps: options.keep,
            shared_bytes: 0.into(),
            reused_bytes: 0.into(),
            sources: OpenFiles::new(),
        }));
        let cache =
            || Cache::start(store, &options.cache, plan, move |it| reserve(held_bytes + it));
        let cache = (!options.cache.is_empty()).then(cache).transpose()?;
        let services = &*Box::leak(Box::new(Services {
            store,
            readahead: Default::default(),
            mappings,
            cache,
        }));
        server::start(listener, plan.token, services);
        spawn(|| store.peers.watch());
        spawn(|| store.inventory.writeback.run(&store.inventory.folder.path));
        (0..readahead::THREADS).for_each(|_| _ = spawn(|| services.readahead.work(store)));
        Ok(services)
    }

    fn extraction_folder(&self) -> PathBuf {
        extraction::folder(&self.home.local, &self.options.run_id)
    }

    fn extract(&self, store: &Store) -> Result<Vec<Pack>> {
        let packs = self.options.packs.iter().map(|path| Pack::open(path));
        let packs = packs.collect::<Result<Vec<_>>>()?;
        extraction::extract(&packs, &self.extraction_folder(), &self.home.room)?;
        store.shared_bytes.fetch_add(packs.iter().map(Pack::stored_bytes).sum(), Relaxed);
        Ok(packs)
    }

    /// For `--cold`: the shared partitions that this node is going to read.
    fn evict_shared(&self, catalog: &Catalog) -> Result<Option<Report>> {
        let reads = |it: &Segment| it.role == Some(Role::Owner) || it.route[0] == NOBODY;
        let is_read = |item: &&Item| catalog.segments_of(item).iter().any(reads);
        let paths = catalog.partitions().iter().filter(is_read).map(|item| item.source.clone());
        self.options.cold.then(|| evict::evict_all(paths.collect())).transpose()
    }

    /// The kernel does not evict pages that are mapped, as trailers are.
    fn evict_local(&self, store: &Store, extracted: Vec<PathBuf>) -> Result<Report> {
        store.inventory.open.close_all();
        let held = store.catalog.items.iter().filter(|item| store.catalog.held_bytes(item) > 0);
        let paths = held.map(|item| self.home.folder.path.join(&item.name));
        evict::evict_all(paths.chain(extracted).collect())
    }

    fn wait_for_order(&self) -> Option<String> {
        self.events.is_awaited.store(false, Relaxed);
        let order = self.orders.recv().ok();
        self.events.is_awaited.store(true, Relaxed);
        order
    }

    fn next_order(&self) -> Result<String> {
        self.orders.recv().map_err(|_| Error("the run ended while staging.".into()))
    }
}

impl Filling {
    /// A failure of the shared pack ends a run that `is_awaited`. In any other, it is a warning.
    fn begin(&mut self, store: &'static Store, is_awaited: bool) {
        let (start, ended_s) = (self.start, self.ended_s.clone());
        self.thread = Some(spawn(move || {
            let error = fill::run(store);
            let _ = ended_s.set(start.elapsed().as_secs_f64());
            if let Some(Error(cause)) = error.as_ref().filter(|_| !is_awaited) {
                store.events.warn("source", cause);
            }
            error.filter(|_| is_awaited)
        }));
    }

    fn finish(&mut self, store: &'static Store) -> Result<()> {
        store.demand.is_hurried.store(true, Relaxed);
        if self.thread.is_none() {
            self.begin(store, true);
        }
        let error = self.thread.take().and_then(|thread| thread.join().expect("a panic aborts"));
        error.map_or_else(crate::interrupt::check, Err)
    }
}

/// Refuses a pack that was not copied whole. The nodes share the work.
fn check_lengths(catalog: &Catalog, nodes: usize, most: usize) -> Result<()> {
    let all =
        catalog.packs.iter().flat_map(|pack| pack.partitions.iter().map(move |it| (pack, it)));
    let own = all.rev().skip(catalog.node).step_by(nodes).take(most);
    in_parallel(own, |(pack, partition)| pack::check_lengths(&pack.folder, &[*partition]))
}

fn garbled(cause: impl std::fmt::Display) -> Error {
    Error(format!("the list of nodes is garbled ({cause}). Check what srun does to its input."))
}
