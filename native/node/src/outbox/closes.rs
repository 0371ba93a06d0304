//! Finds out when the last writer of a file has gone, in whatever process and however it ended.

use std::collections::HashMap;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{
    CreateFlags, WatchFlags, {self},
};
use stoker_packer::error::show;

use crate::objects::store::Store;

/// The libc crate lacks it for glibc.
const F_SETSIG: i32 = 10;

pub struct Closes {
    events: OwnedFd,
    /// The number of closes so far, and that of each file's latest.
    order: Mutex<(u64, HashMap<String, u64>)>,
}

/// Linux refuses a read lease while a descriptor or a mapping can write to the file.
pub fn has_no_writer(file: &File) -> bool {
    // SAFETY: these commands take an integer, and the descriptor is open.
    let control =
        |command, argument: i32| unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
    // A writer that comes during the lease sends this signal. The usual one would end the agent.
    control(F_SETSIG, libc::SIGURG);
    let is_granted = control(libc::F_SETLEASE, libc::F_RDLCK) == 0;
    control(libc::F_SETLEASE, libc::F_UNLCK);
    is_granted
}

impl Closes {
    /// `None`, with a warning, where closes cannot be seen.
    pub fn watch(folder: &Path, store: &Store) -> Option<Self> {
        let watch = || {
            let probe = tempfile::NamedTempFile::new_in(folder).ok()?.into_temp_path();
            has_no_writer(&File::open(&probe).ok()?).then_some(())?;
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            inotify::add_watch(&events, folder, WatchFlags::CLOSE_WRITE).ok()?;
            Some(Self { events, order: Mutex::default() })
        };
        watch().or_else(|| {
            let local = show(folder.parent().unwrap_or(folder));
            let text = format!("nothing is buffered, since {local} allows no leases or inotify.");
            store.events.warn("no closes", &text);
            None
        })
    }

    /// Calls `on_close` after each close, for good.
    pub fn report(&self, on_close: impl Fn()) {
        loop {
            let _ = poll(&mut [PollFd::new(&self.events, PollFlags::IN)], None);
            self.read();
            on_close();
        }
    }

    pub fn sort<T>(&self, files: &mut [(String, T)]) {
        self.read();
        let order = self.order.lock().expect("a panic aborts");
        files.sort_by_key(|(name, _)| order.1.get(name));
    }

    pub fn forget(&self, name: &str) {
        self.order.lock().expect("a panic aborts").1.remove(name);
    }

    fn read(&self) {
        let (count, latest) = &mut *self.order.lock().expect("a panic aborts");
        let mut space = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.events, &mut space);
        while let Ok(event) = reader.next() {
            *count += 1;
            latest.extend(event.file_name().map(|name| (name.to_string_lossy().into(), *count)));
        }
    }
}
