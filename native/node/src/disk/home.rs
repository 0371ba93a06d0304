//! Chooses the folder of an agent, and reserves its room. Where the local folder will not do, the
//! agent steps aside: it keeps its own small files elsewhere, and stages nothing.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::DecimalBytes;
use stoker_packer::error::{Context, Result, fail, show};
use stoker_protocol::counters;
use stoker_protocol::tuning::OWN_FILES_BYTES;

use super::cleaning::tidy;
use super::free_space::{Limits, Room, free_bytes, is_in_ram};
use super::local_folder::{
    FALLBACKS, network_type, {self},
};
use super::memory;
use super::node_share::{RESERVATION_SUFFIX, Reservation};
use super::run_folder::RunFolder;
use crate::events::EventSink;
use crate::options::AgentOptions;

pub struct Home {
    pub local: PathBuf,
    pub folder: Arc<RunFolder>,
    pub counters: File,
    /// Whether partitions are staged here.
    pub stages: bool,
    pub room: Room,
    pub memory_bytes: u64,
    reservation: File,
}

impl Home {
    /// The room is reserved for up to `needed_bytes`, of which `index_bytes` are essential.
    pub fn settle(
        options: &AgentOptions,
        events: &EventSink,
        index_bytes: u64,
        needed_bytes: u64,
    ) -> Result<Self> {
        let (local, folder, is_as_asked) = choose(options, events, index_bytes)?;
        let counters = folder.write(counters::FILE_NAME, &[0; counters::FILE_BYTES])?;
        let name = format!("{}{RESERVATION_SUFFIX}", options.run_id);
        let (share, reservation) = (&folder.node_share, folder.write(&name, &[])?);
        let memory_bytes = memory::limit_bytes(options.job_memory);

        let lock = share.join();
        let reusable = if options.extract { 0 } else { share.files().values().sum() };
        let limits = Limits {
            capacity: options.capacity,
            memory: is_in_ram(&local).then_some(memory_bytes),
            available: free_bytes(&local) + reusable,
            reserved: if options.extract {
                0
            } else {
                share.reserved_by_others(&options.contents())
            },
        };
        let (room, stages) = (Room::new(&local, &limits), options.partitions && is_as_asked);
        let offered = DecimalBytes(room.bytes);
        log::debug!(
            "the room is {offered}, {}; staging is {}",
            room.rule,
            if stages { "on" } else { "off" }
        );
        share.publish(&name, &folder.path.join(&name));
        let folder = Arc::new(folder);
        let home = Self { local, folder, counters, stages, room, memory_bytes, reservation };
        home.reserve(options, if stages { needed_bytes.min(home.room.bytes) } else { index_bytes });
        drop(lock);
        Ok(home)
    }

    /// Tells the user's other runs how many bytes this one takes.
    pub fn reserve(&self, options: &AgentOptions, bytes: u64) {
        let reservation = Reservation { packs: options.contents(), bytes };
        // Padded, so that one write replaces a longer number.
        let text = format!("{}{:20}", serde_json::json!(reservation), "");
        let _ = self.reservation.write_all_at(text.as_bytes(), 0);
    }
}

/// Returns the local folder, the run's folder in it, and whether it is the one that was asked for.
fn choose(
    options: &AgentOptions,
    events: &EventSink,
    index_bytes: u64,
) -> Result<(PathBuf, RunFolder, bool)> {
    let create = |local: &Path| RunFolder::create(local, &options.run_id, &events.host);
    let is_asked = options.partitions;
    if options.extract {
        let local = local_folder::require(&options.local)?;
        tidy(&local, &events.host);
        return create(&local).cannot("write in", &local).map(|folder| (local, folder, true));
    }
    let obstacle = match local_folder::resolve(&options.local)? {
        None => "this node has no local disk. To stage in its memory, use --local /dev/shm".into(),
        Some(local) => match network_type(&local) {
            Some(kind) => format!(
                "{} is on a network file system ({kind}). Give a folder on the node's own disk, \
                 or use --local auto",
                show(&local)
            ),
            None => match with_space(&local, &events.host, index_bytes, create) {
                Ok(folder) => return Ok((local, folder, true)),
                Err(error) if is_asked && !is_full(&error) => {
                    return Err(error).cannot("write in", local);
                }
                Err(_) => format!("{} is full. Free some space, or choose another", show(&local)),
            },
        },
    };
    if is_asked {
        events.warn("aside", &format!("nothing is staged, since {obstacle}."));
    }
    for (bytes, local) in
        [index_bytes, 0].into_iter().flat_map(|n| local_folder::fallbacks().map(move |it| (n, it)))
    {
        if let Ok(folder) = with_space(&local, &events.host, bytes, create) {
            return Ok((local, folder, false));
        }
    }
    let (needed, tried) = (DecimalBytes(OWN_FILES_BYTES), FALLBACKS.join(", "));
    fail!("none of {tried} has {needed} free for the agent. Free some space there.")
}

/// Kept partitions give way to the index.
fn with_space(
    local: &Path,
    host: &str,
    index_bytes: u64,
    create: impl Fn(&Path) -> std::io::Result<RunFolder>,
) -> std::io::Result<RunFolder> {
    tidy(local, host);
    let (folder, needed) = (create(local)?, index_bytes + OWN_FILES_BYTES);
    let kept = &folder.node_share.kept;
    if let Some(lacking) = needed.checked_sub(free_bytes(local)) {
        kept.shrink(&Default::default(), kept.bytes().saturating_sub(lacking));
    }
    if free_bytes(local) < needed { Err(ErrorKind::StorageFull.into()) } else { Ok(folder) }
}

fn is_full(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
