//! The automatic packs of `--packs`. To the rest of the agent, one is a quick way to fill its table of
//! small files. Readers know nothing of it, and a file is served only after a look at the real one.
//!
//! Each node reads and writes only the files that it owns. One node, the keeper, minds the room.

mod catalog;
mod compaction;
mod keeper;
mod reading;
mod writing;

use std::ops::RangeInclusive;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::spawn;

use stoker_packer::automatic::{PackFolder, PackHome};
use stoker_packer::error::as_path;
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::control::{self, Answer, Call, Grant, KeeperCall, PackTerms};
use stoker_protocol::datasets::positions_of;
use stoker_protocol::frames::Request;
use stoker_protocol::outputs::page::OutputPage;
use stoker_protocol::statistics::PackStatistics;

use self::catalog::PackCatalog;
use self::keeper::Keeper;
use self::writing::PackWriter;
use super::Datasets;
use super::roots::Root;

/// In place of a working set, for a program or library that was copied.
const WHOLE_PROGRAM: &str = "whole";

pub struct AutomaticPacks {
    packs: Vec<AutomaticPack>,
    /// This node's, if it has room.
    positions: Option<RangeInclusive<u32>>,
    keeper: Option<Keeper>,
    writer: PackWriter,
    /// The writer gives way to this backlog.
    pub outputs: OnceLock<&'static OutputPage>,
    /// Files that came from the packs, and their bytes.
    read: [AtomicU64; 2],
}

/// That of one cached folder.
struct AutomaticPack {
    /// The number of its root.
    dataset: usize,
    folder: PackFolder,
    catalog: PackCatalog,
}

impl AutomaticPacks {
    /// `turn` is this node's among so many `owners`.
    pub fn new(
        terms: &PackTerms,
        run: &str,
        roots: &[Root],
        (turn, owners): (Option<usize>, usize),
    ) -> Self {
        let home = PackHome::within(as_path(&terms.folder));
        let cached = roots.iter().filter(|root| root.is_cached && as_path(&root.path).is_dir());
        let packs = Vec::from_iter(cached.map(|root| AutomaticPack {
            dataset: root.number,
            folder: home.pack_of(&root.path),
            catalog: PackCatalog::default(),
        }));
        let folders = packs.iter().map(|pack| (pack.dataset, pack.folder.clone())).collect();
        let name = turn.map(|turn| format!("{run}-{turn}"));
        Self {
            positions: turn.map(|turn| positions_of(turn, owners)),
            keeper: (turn == Some(0)).then(|| Keeper::new(home, folders, terms, run)),
            writer: PackWriter::new(name.filter(|_| terms.free_bytes.is_some())),
            packs,
            outputs: OnceLock::new(),
            read: Default::default(),
        }
    }

    pub fn statistics(&self) -> PackStatistics {
        let [read_files, read_bytes] = self.read.each_ref().map(|it| it.load(Relaxed));
        PackStatistics { read_files, read_bytes, ..self.writer.statistics() }
    }

    /// In all nodes' increments, as far as their indexes have been read.
    pub fn estimated_files(&self) -> u64 {
        let own: usize = self.packs.iter().map(|pack| pack.catalog.count()).sum();
        let width = self.positions.as_ref().map_or(1, |it| u64::from(it.end() - it.start()) + 1);
        own as u64 * ((1 << 32) / width)
    }

    /// `None` unless this node is the keeper.
    pub fn answer(&self, call: KeeperCall) -> Option<Answer> {
        Some(self.keeper.as_ref()?.answer(call).map_or(Answer::Done, Answer::Grant))
    }

    /// Lets other runs write and prune.
    pub fn close(&self) {
        self.keeper.iter().for_each(Keeper::close);
    }
}

impl Datasets {
    pub(super) fn start_packs(&'static self) {
        let Some(packs) = self.packs.as_ref().filter(|it| it.positions.is_some()) else { return };
        if let Some(keeper) = &packs.keeper {
            spawn(|| keeper.keep(&self.store.events));
        }
        for pack in &packs.packs {
            spawn(|| self.read_pack(pack));
        }
        spawn(|| self.write_packs());
        if self.roots.iter().any(|root| root.is_environment) {
            spawn(|| self.watch_working_sets());
        }
    }

    /// Only for those who have a pack in hand.
    fn automatic(&self) -> &AutomaticPacks {
        self.packs.as_ref().expect("the run has packs")
    }

    fn pack_of(&self, root: &Root) -> Option<&AutomaticPack> {
        let packs = self.packs.as_ref().filter(|it| it.positions.is_some())?;
        packs.packs.iter().find(|pack| pack.dataset == root.number)
    }

    fn root_of(&'static self, pack: &AutomaticPack) -> &'static Root {
        self.roots.iter().find(|root| root.number == pack.dataset).expect("it was made for one")
    }

    fn own_positions(&self) -> &RangeInclusive<u32> {
        self.automatic().positions.as_ref().expect("this node has room")
    }

    fn ask_keeper(&self, call: KeeperCall) -> Option<Grant> {
        if let Some(keeper) = &self.automatic().keeper {
            return keeper.answer(call);
        }
        let (body, mut reply) = (&control::encode(&Call::Packs(call)), Vec::new());
        let question = Question { verb: Request::CALL, body, ..Question::default() };
        self.store.peers.ask(self.owners[0], question, Reply::Any(&mut reply))?;
        let Answer::Grant(grant) = control::decode(&reply).ok()? else { return None };
        Some(grant)
    }
}
