//! Describes the node to the leader, and starts the agent's services once the plan has come.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::spawn;

use indicatif::DecimalBytes;
use log::debug;
use stoker_packer::error::{Context, Error, Result};
use stoker_packer::source::environment::is_environment;
use stoker_protocol::control::{Hello, Plan, Report};
use stoker_protocol::frames::Token;
use stoker_protocol::tuning::{MOST_NODES_ASKED_DIRECTLY, TRANSFER_THREADS};

use crate::datasets::changes::Changes;
use crate::datasets::{self, Datasets};
use crate::disk::extraction;
use crate::disk::home::Home;
use crate::disk::inventory::Inventory;
use crate::disk::open_files::OpenFiles;
use crate::events::EventSink;
use crate::net::peers::Peers;
use crate::net::{interface, server};
use crate::objects::cache_room::CacheRoom;
use crate::objects::catalog::{Catalog, Mounted};
use crate::objects::mappings::Mappings;
use crate::objects::pacing::Demand;
use crate::objects::packed_file::PackedFiles;
use crate::objects::store::Store;
use crate::options::AgentOptions;
use crate::outbox::Outbox;
use crate::replies::Services;

pub struct SettledAgent {
    pub options: AgentOptions,
    pub home: Home,
    pub token: Token,
    pub events: Arc<EventSink>,
    pub changes: Arc<Changes>,
}

/// For requests, and for the sequencer in case this agent is to run it.
pub struct Listeners(TcpListener, Option<TcpListener>);

impl SettledAgent {
    pub fn say_hello(&self) -> Result<Listeners> {
        let Self { options, home, events, .. } = self;
        let ip = match options.peers {
            true => interface::address(options.interface.as_deref())?,
            false => Ipv4Addr::LOCALHOST.into(),
        };
        let bind = || TcpListener::bind((ip, 0)).cannot("listen on", ip.to_string());
        let (listener, sequencer) = (bind()?, options.buffer.first().map(|_| bind()).transpose()?);
        // All agents connect at once, perhaps before this one has been told to serve them.
        sequencer.iter().for_each(|it| _ = rustix::net::listen(it, i32::MAX));
        // The job may be the one to create a buffered folder.
        let identity = |root: &PathBuf| match options.buffer.contains(root) {
            true => root.ancestors().find_map(datasets::identity),
            false => datasets::identity(root),
        };
        let bytes = |path: &PathBuf| Vec::from(path.as_os_str().as_encoded_bytes());
        events.report(&Report::Hello(Box::new(Hello {
            host: events.host.clone(),
            address: listener.local_addr().cannot("listen on", ip.to_string())?,
            sequencer: sequencer.as_ref().and_then(|it| it.local_addr().ok()),
            stages: home.stages,
            room_bytes: if home.stages { home.room.bytes } else { 0 },
            room_rule: home.room.rule.clone(),
            datasets: options.datasets().map(identity).collect(),
            environments: (0..options.cache.len())
                .filter(|&it| is_environment(&options.cache[it]))
                .collect(),
            folder: bytes(&home.folder.prefix),
            extracted: options.extract.then(|| bytes(&self.extraction_folder())),
        })));
        Ok(Listeners(listener, sequencer))
    }

    /// They last as long as the process, whose end stops their threads.
    pub fn start_services(
        &self,
        packs: Vec<Mounted>,
        plan: &Plan,
        Listeners(listener, sequencer): Listeners,
    ) -> Result<&'static Services> {
        let Self { options, home, changes, .. } = self;
        let store = &*Box::leak(Box::new(self.open_store(packs, plan)?));
        let datasets = || Datasets::start(store, options, plan, &self.token, changes.clone());
        let services = &*Box::leak(Box::new(Services {
            store,
            readahead: Default::default(),
            files: PackedFiles::new(store.catalog.packs.len()),
            mappings: Mappings::new(home.stages),
            datasets: options.datasets().next().map(|_| datasets()).transpose()?,
            outbox: sequencer.and_then(|it| self.start_outbox(store, plan, it)),
        }));
        if let Some((packs, outbox)) =
            services.datasets.and_then(|it| it.packs.as_ref()).zip(services.outbox)
        {
            packs.outputs.get_or_init(|| outbox.page);
        }
        server::start(listener, self.token, services).cannot("serve", &home.folder.path)?;
        spawn(|| store.peers.watch());
        spawn(|| store.inventory.writeback.run(&store.inventory.folder.path));
        (0..TRANSFER_THREADS).for_each(|_| _ = spawn(|| services.readahead.work(store)));
        Ok(services)
    }

    fn start_outbox(
        &self,
        store: &'static Store,
        plan: &Plan,
        listener: TcpListener,
    ) -> Option<&'static Outbox> {
        let (own, terms) = ((&self.home, &self.options), plan.launch.buffering.as_ref()?);
        let warn = |error: &_| _ = self.events.warn("buffer", &format!("cannot buffer: {error}."));
        Outbox::start(store, own, (plan, terms), (listener, self.token)).inspect_err(warn).ok()
    }

    pub fn extraction_folder(&self) -> PathBuf {
        extraction::folder(&self.home.local, &self.options.run_id)
    }

    fn open_store(&self, packs: Vec<Mounted>, plan: &Plan) -> Result<Store> {
        let Self { options, home, events, .. } = self;
        let node = plan.nodes.iter().position(|node| node.host == events.host);
        let node =
            node.ok_or_else(|| Error("this node's name has changed. Run it again.".into()))?;
        let rooms = Vec::from_iter(plan.nodes.iter().map(|node| node.room_bytes));
        let catalog = Catalog::new(packs, &rooms, node);
        let held = catalog.items.iter().map(|item| (&*item.name, catalog.held_bytes(item)));
        let held_bytes = held.clone().map(|(_, bytes)| bytes).sum();
        let spare_bytes = home.room.bytes.saturating_sub(held_bytes);
        debug!(
            "as node {node} of {}, this one is to hold {} of the packs, in segments of {}; {}",
            rooms.len(),
            DecimalBytes(held_bytes),
            DecimalBytes(catalog.segment_bytes),
            match rooms.len() > MOST_NODES_ASKED_DIRECTLY {
                true => "it relays its readers' requests",
                false => "its readers ask other nodes themselves",
            }
        );
        home.reserve(options, held_bytes);
        if home.stages {
            let wanted = held.filter(|&(_, bytes)| bytes > 0).collect();
            home.folder.node_share.kept.shrink(&wanted, spare_bytes);
        }
        let (folder, room) = (home.folder.clone(), home.room.clone());
        let owners = (0..rooms.len()).filter(|&node| rooms[node] > 0).collect();
        Ok(Store {
            cache_room: CacheRoom::new(spare_bytes, owners),
            fetched_bytes: 0.into(),
            whole_turns: Default::default(),
            catalog,
            inventory: Inventory::new(folder, room, spare_bytes, home.memory_bytes, events.clone()),
            peers: Peers::new(&home.folder, &plan.nodes, node as u32, self.token, events.clone())?,
            events: events.clone(),
            demand: Demand::new(),
            keeps: options.keep,
            held_bytes,
            shared_bytes: 0.into(),
            reused_bytes: 0.into(),
            sources: OpenFiles::new(),
        })
    }
}
