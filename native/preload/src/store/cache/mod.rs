//! The cached folders that `stoker run` describes in the environment (src/stoker/store/caches.py).
//!
//! The library serves only the contents of their files. Every other call, and any read that the
//! agents cannot serve, goes to the real folder.

pub mod file;
mod history;
mod large_file;
pub mod link;

use std::os::unix::ffi::OsStringExt;

use once_cell::race::OnceBox;

use self::link::CacheLink;
use crate::store::agent;
use crate::sys::text::is_within;

pub struct CachedRoot {
    /// A folder or a file, without symbolic links.
    pub real: Vec<u8>,
    /// One of these, then this node's name, is the agent's folder.
    prefixes: Vec<Vec<u8>>,
    link: OnceBox<CacheLink>,
}

static CACHES: OnceBox<Vec<CachedRoot>> = OnceBox::new();

/// Empty until the library has started.
#[inline]
pub fn all() -> &'static [CachedRoot] {
    CACHES.get().map_or(&[], Vec::as_slice)
}

pub fn read_environment() {
    let _ = CACHES.set(Box::new((0..).map_while(CachedRoot::from_environment).collect()));
}

/// The cache that is or holds `path`, which has no links.
pub fn holding(path: &[u8]) -> Option<&'static CachedRoot> {
    all().iter().find(|cache| is_within(path, &cache.real))
}

impl CachedRoot {
    fn from_environment(number: usize) -> Option<Self> {
        let variable = |key: &str| {
            std::env::var_os(format!("STOKER_CACHE_{number}_{key}")).map(OsStringExt::into_vec)
        };
        let prefixes = (0..).map_while(|k| variable(&format!("FOLDER_{k}"))).collect();
        Some(Self { real: variable("REAL")?, prefixes, link: OnceBox::new() })
    }

    /// `None` on a node without an agent. That is not remembered, since its cause may pass.
    pub fn link(&self) -> Option<&CacheLink> {
        let open = |folder: Vec<u8>| CacheLink::open(folder, &self.real).ok().map(Box::new);
        self.link.get_or_try_init(|| agent::folders(&self.prefixes).find_map(open).ok_or(())).ok()
    }
}
