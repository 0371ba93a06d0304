//! The moments of a file's use that its totals cannot tell: each save, and its first mapping.

use std::ffi::CStr;
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use bytemuck::Zeroable;

use crate::layout::{Direction, EntryOffset, File, MAPPING, Phase, Transfers, WRITING};
use crate::recorder::Recorder;
use crate::{names, process};

/// A file that is both smaller and sooner closed is no save.
const LEAST_SAVE_BYTES: u64 = 1 << 20;
const LEAST_SAVE_NS: u64 = 50_000_000;

/// A forked child inherits this with the mappings.
static HAS_MAPPED: AtomicBool = AtomicBool::new(false);

pub fn has_mapped() -> bool {
    HAS_MAPPED.load(Relaxed)
}

impl Recorder {
    /// If the file was written since it was last opened, keeps the time for which it was open.
    #[inline]
    pub fn note_closed(&mut self, file_at: EntryOffset, end_ns: u64) {
        if self.counters.at::<File>(file_at).transfers[Direction::Write as usize] != 0 {
            self.note_writing(file_at, end_ns);
        }
    }

    #[cold]
    fn note_writing(&mut self, file_at: EntryOffset, end_ns: u64) {
        let file = *self.counters.at::<File>(file_at);
        let writes = *self.counters.at::<Transfers>(file.transfers[Direction::Write as usize]);
        let start_ns = if file.opens > 0 { file.last_open_ns } else { writes.first_ns };
        let opens = u64::from(file.opens.max(1));
        let is_save = writes.bytes / opens >= LEAST_SAVE_BYTES
            || end_ns.saturating_sub(start_ns) >= LEAST_SAVE_NS;
        if is_save && writes.last_ns >= start_ns {
            let count = is_buffered(self.counters.name(file_at)).into();
            let detail = (writes.elapsed_ns + file.meta_ns) / opens;
            let phase = Phase { kind: WRITING, start_ns, end_ns, count, detail, ..Phase::zeroed() };
            self.counters.append(file_at, phase, &[]);
        }
    }

    pub fn note_mapped(&mut self, file_at: EntryOffset, file_bytes: u64, at_ns: u64) {
        let (start_ns, end_ns, count) = (at_ns, at_ns, file_bytes);
        let phase = Phase { kind: MAPPING, start_ns, end_ns, count, ..Phase::zeroed() };
        self.counters.append(file_at, phase, &[]);
        if !self.counters.name(file_at).starts_with(b"/dev/shm/") {
            HAS_MAPPED.store(true, Relaxed);
            self.ask_for_sampling();
        }
    }

    /// From now on, the node's collector samples this process's page faults.
    pub fn ask_for_sampling(&mut self) {
        let header = self.counters.header();
        if header.first_map_ns == 0 {
            header.faults_before = process::major_faults();
            header.first_map_ns = process::now_ns();
        }
    }
}

/// Whether `stoker run --buffer` covers this path. src/stoker/store/buffers.py says where.
fn is_buffered(path: &[u8]) -> bool {
    let folder = |number: u32| {
        let mut name = ArrayVec::<u8, 40>::new();
        write!(name, "STOKER_BUFFER_{number}_REAL\0").ok()?;
        process::variable(CStr::from_bytes_with_nul(&name).ok()?)
    };
    (0..).map_while(folder).any(|folder| names::is_under(path, folder))
}
