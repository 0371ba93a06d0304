//! The buffered folders that `stoker run` describes in the environment (src/stoker/store/buffers.py).

pub mod link;
pub mod undrained;

use std::os::unix::ffi::OsStringExt;

use once_cell::race::OnceBox;
use stoker_protocol::client::is_transient;

use self::link::OutputLink;
use crate::store::{agent, datasets};
use crate::sys::text::is_within;

pub struct OutputRoot {
    pub number: usize,
    /// Without symbolic links.
    pub real: Vec<u8>,
    /// One of these, then this node's name, is the agent's folder.
    pub prefixes: Vec<Vec<u8>>,
    link: OnceBox<Option<OutputLink>>,
}

static ROOTS: OnceBox<Vec<OutputRoot>> = OnceBox::new();

/// Empty until the library has started.
#[inline]
pub fn all() -> &'static [OutputRoot] {
    ROOTS.get().map_or(&[], Vec::as_slice)
}

/// Each link is made at once, since Slurm may take a job's local folder away at SIGTERM.
pub fn read_environment() {
    let _ = ROOTS.set(Box::new((0..).map_while(OutputRoot::from_environment).collect()));
    all().iter().for_each(|root| _ = root.link());
}

/// `path` has no links.
pub fn holding(path: &[u8]) -> Option<&'static OutputRoot> {
    all().iter().find(|root| is_within(path, &root.real))
}

/// The same, unless `path` lies in a dataset within that folder.
pub fn buffering(path: &[u8]) -> Option<&'static OutputRoot> {
    holding(path)
        .filter(|root| datasets::holding(path).is_none_or(|it| it.real.len() < root.real.len()))
}

/// The links of the runs that have a backlog.
#[inline]
pub fn backlogs() -> impl Iterator<Item = &'static OutputLink> {
    all().iter().filter_map(OutputRoot::backlog)
}

#[inline]
pub fn has_backlog() -> bool {
    backlogs().next().is_some()
}

impl OutputRoot {
    fn from_environment(number: usize) -> Option<Self> {
        let variable = |key: &str| {
            std::env::var_os(format!("STOKER_BUFFER_{number}_{key}")).map(OsStringExt::into_vec)
        };
        let prefixes = (0..).map_while(|k| variable(&format!("FOLDER_{k}"))).collect();
        Some(Self { number, real: variable("REAL")?, prefixes, link: OnceBox::new() })
    }

    /// `None` on a host without an agent, where a process is like any outside the job.
    #[inline]
    pub fn link(&self) -> Option<&OutputLink> {
        self.link.get().map_or_else(|| self.open_link(), Option::as_ref)
    }

    #[inline]
    pub fn backlog(&self) -> Option<&OutputLink> {
        self.link().filter(|link| link.page.has_backlog())
    }

    #[cold]
    fn open_link(&self) -> Option<&OutputLink> {
        let prefixes =
            Vec::from_iter(self.prefixes.iter().map(|it| [it, &b"buffer-"[..]].concat()));
        let mut tries = agent::folders(&prefixes).map(OutputLink::open);
        let found = tries.find(|it| it.as_ref().err().is_none_or(|&error| is_transient(error)));
        self.link.get_or_try_init(|| found.transpose().map(Box::new)).ok()?.as_ref()
    }
}
