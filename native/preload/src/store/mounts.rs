//! The mounts that `stoker run` describes in the environment (src/stoker/store/mounts.py).

use std::os::unix::ffi::OsStringExt;

use once_cell::race::OnceBox;
use rustix::fd::AsRawFd;
use rustix::fs::{
    Mode, OFlags, {self},
};
use stoker_protocol::datasets::exclusions::Exclusions;

use crate::Result;
use crate::store::agent;
use crate::store::pack::{MountedPack, PackLocation};
use crate::sys::text::own_link;

pub struct Mount {
    pub number: usize,
    /// As the user typed it.
    pub path: Vec<u8>,
    /// Without symbolic links.
    pub real: Vec<u8>,
    /// Where new files go.
    pub writes: Option<Vec<u8>>,
    /// A folder of real files that stands in for the pack.
    pub extracted: Option<Vec<u8>>,
    /// The working directory of `stoker run`.
    pub started_in: Vec<u8>,
    pub origin: PackLocation,
    /// `None` for a snapshot. Otherwise the job sees the real folder, which the pack is checked against.
    pub source: Option<PackSource>,
    pack: OnceBox<MountedPack>,
}

pub struct PackSource {
    pub exclusions: Exclusions,
    pub is_environment: bool,
}

static MOUNTS: OnceBox<Vec<Mount>> = OnceBox::new();

/// Empty until the library has started.
pub fn all() -> &'static [Mount] {
    MOUNTS.get().map_or(&[], Vec::as_slice)
}

pub fn read_environment() {
    let _ = MOUNTS.set(Box::new((0..).map_while(Mount::from_environment).collect()));
}

/// The mount that has `folder` among its ancestors. The root is the empty path.
pub fn below(folder: &[u8]) -> Option<&'static Mount> {
    all().iter().find(|mount| mount.is_below(folder))
}

impl Mount {
    fn from_environment(number: usize) -> Option<Self> {
        let variable = |key: &str| {
            std::env::var_os(format!("STOKER_MOUNT_{number}_{key}")).map(OsStringExt::into_vec)
        };
        let source = |kind: Vec<u8>| {
            let patterns =
                (0..).map_while(|k| String::from_utf8(variable(&format!("EXCLUDE_{k}"))?).ok());
            let exclusions = Exclusions::parse(&Vec::from_iter(patterns)).unwrap_or_default();
            PackSource { exclusions, is_environment: kind == b"environment" }
        };
        Some(Self {
            number,
            source: variable("SOURCE").map(source),
            path: variable("PATH")?,
            real: variable("REAL")?,
            writes: variable("WRITES"),
            extracted: variable("EXTRACTED"),
            started_in: variable("STARTED_IN").unwrap_or_default(),
            origin: PackLocation {
                shared: variable("PACK")?,
                id: String::from_utf8(variable("ID")?).ok()?,
                prefixes: (0..).map_while(|k| variable(&format!("FOLDER_{k}"))).collect(),
            },
            pack: OnceBox::new(),
        })
    }

    /// Opened on first use, so that a process that never looks at the mount pays nothing.
    /// A failure is not remembered, since its cause may pass.
    #[inline]
    pub fn pack(&self) -> Result<&MountedPack> {
        self.pack.get().map_or_else(|| self.open_pack(), Ok)
    }

    #[inline]
    pub fn opened_pack(&self) -> Option<&MountedPack> {
        self.pack.get()
    }

    /// Whether the job sees other names in it than its source has.
    #[inline]
    pub fn changes_listings(&self) -> bool {
        self.writes.is_some() || self.source.as_ref().is_none_or(|it| !it.exclusions.is_empty())
    }

    #[cold]
    fn open_pack(&self) -> Result<&MountedPack> {
        self.pack.get_or_try_init(|| MountedPack::open(&self.origin).map(Box::new))
    }

    /// The path without links, as seen through the mount, of something in the folder for writes.
    pub fn written_path(&self, path: &[u8]) -> Result<Vec<u8>> {
        let file = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let real = fs::readlink(&own_link(file.as_raw_fd())[..], Vec::new())?.into_bytes();
        let rest = self.writes.as_ref().and_then(|writes| real.strip_prefix(&writes[..]));
        Ok(rest.map(|rest| [&self.real, rest].concat()).unwrap_or(real))
    }

    /// Whether `folder` is this node's tree of the pack's programs, which is an alias of the mount.
    pub fn has_tree_at(&self, folder: &[u8]) -> bool {
        agent::has_tree_at(&self.origin.prefixes, &self.origin.id, folder)
    }

    pub fn is_below(&self, folder: &[u8]) -> bool {
        self.real.strip_prefix(folder).is_some_and(|rest| rest.starts_with(b"/"))
    }
}
