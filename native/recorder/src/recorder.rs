//! The process's one recorder, and the entries that it keeps for each file.

use std::cell::UnsafeCell;
use std::sync::{Mutex, PoisonError};

use bytemuck::Zeroable;
use xxhash_rust::xxh3::xxh3_64;

use crate::calls::{RecordedCall, Span};
use crate::control::{
    Control, {self},
};
use crate::counters::Counters;
use crate::descriptors::{
    Descriptor, IGNORED, {self},
};
use crate::layout::{Api, Direction, DxtSegment, EntryOffset, File, Transfers};
use crate::lookup::Lookup;
use crate::names::Name;
use crate::threads;

pub struct Recorder {
    pub counters: Counters,
    pub window: u32,
    lookup: Lookup,
    folder_id: u64,
    traces: bool,
}

struct Recording {
    window: u32,
    /// Made at the first call that counts, so that a process without one leaves no file.
    recorder: Option<Recorder>,
}

struct Shared(UnsafeCell<Mutex<Recording>>);
// SAFETY: the cell is written only by `restart_after_fork`, in a process of one thread.
unsafe impl Sync for Shared {}

const fn fresh() -> Mutex<Recording> {
    Mutex::new(Recording { window: control::OFF, recorder: None })
}
static STATE: Shared = Shared(UnsafeCell::new(fresh()));

#[inline]
fn lock() -> std::sync::MutexGuard<'static, Recording> {
    // SAFETY: see `Shared`.
    unsafe { &*STATE.0.get() }.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` under the lock, if recording is on.
#[inline]
pub fn with<T>(work: impl FnOnce(&mut Recorder) -> Option<T>) -> Option<T> {
    let mut state = lock();
    let control = control::if_recording()?;
    if state.window != control.window() {
        state.enter_window(control);
    }
    work(state.recorder.as_mut()?)
}

pub fn publish() {
    lock().recorder.iter().for_each(|recorder| recorder.counters.publish());
}

/// The parent keeps its file. Another of its threads may have held the lock, so nothing of the
/// old state is touched.
pub fn restart_after_fork() {
    // SAFETY: a child of fork has one thread, which is not inside the recorder.
    unsafe { STATE.0.get().write(fresh()) };
    descriptors::forget_all();
}

impl Recording {
    #[cold]
    fn enter_window(&mut self, control: &Control) {
        self.window = control.window();
        let folder = control.folder();
        let folder_id = xxh3_64(&folder) ^ u64::from(control.leader_pid());
        if self.recorder.as_ref().is_none_or(|recorder| recorder.folder_id != folder_id) {
            descriptors::forget_all();
            let counters = Counters::create(&folder, control.leader_pid()).ok();
            self.recorder = counters.zip(Lookup::new()).map(|(counters, lookup)| Recorder {
                counters,
                window: control::OFF,
                lookup,
                folder_id,
                traces: false,
            });
        }
        if let Some(recorder) = &mut self.recorder {
            (recorder.window, recorder.traces) = (self.window, control.traces());
            recorder.lookup.clear();
            let header = recorder.counters.header();
            header.window_starts = [header.window_starts[1], header.end];
        }
    }
}

impl Recorder {
    /// This window's entry for a path.
    #[inline]
    pub fn file(&mut self, api: Api, name: &[u8], is_served: bool) -> Option<EntryOffset> {
        let Self { counters, lookup, window, .. } = self;
        let id = xxh3_64(name);
        let is_same = |file_at| {
            let file = counters.at::<File>(file_at);
            (file.id, file.api) == (id, api as u8)
        };
        let Some(file_at) = lookup.entry(id.wrapping_add(api as u64), is_same) else {
            counters.header().is_partial = 1;
            return None;
        };
        if *file_at == 0 {
            let name_bytes = name.len() as u16;
            let file = File { id, window: *window, name_bytes, api: api as u8, ..File::zeroed() };
            *file_at = counters.append(0, file, name)?;
        }
        counters.at::<File>(*file_at).is_served |= u8::from(is_served);
        Some(*file_at)
    }

    /// The entry for a descriptor, which may have been opened in another window or by another API.
    #[inline]
    pub fn file_of(&mut self, api: Api, descriptor: &Descriptor) -> Option<EntryOffset> {
        let file_at = descriptor.file(api);
        if file_at > IGNORED && self.counters.at::<File>(file_at).window == self.window {
            return Some(file_at);
        }
        self.carry_over(api, descriptor)
    }

    #[cold]
    fn carry_over(&mut self, api: Api, descriptor: &Descriptor) -> Option<EntryOffset> {
        let old = Some(descriptor.any_file()).filter(|&old| old > IGNORED)?;
        let name = Name::try_from(self.counters.name(old)).ok()?;
        let is_served = self.counters.at::<File>(old).is_served != 0;
        let file_at = self.file(api, &name, is_served)?;
        descriptor.set_file(api, file_at);
        descriptor.set_position(None);
        Some(file_at)
    }

    #[inline]
    pub fn add_call(&mut self, file_at: EntryOffset, call: RecordedCall, span: Span) {
        let file = self.counters.at::<File>(file_at);
        let [reads, writes] = file.transfers;
        // Like Darshan, count the wait for the disk as writing.
        let is_writing = matches!(call, RecordedCall::Sync | RecordedCall::DataSync) && writes != 0;
        file.add(call, if is_writing { Span { start_ns: span.end_ns, ..span } } else { span });
        if is_writing {
            self.counters.at::<Transfers>(writes).add_time(span);
        }
        for transfers in [reads, writes]
            .into_iter()
            .filter(|&file_at| file_at != 0 && call == RecordedCall::Open)
        {
            self.counters.at::<Transfers>(transfers).rewind();
        }
    }

    #[inline]
    pub fn add_transfer(
        &mut self,
        file_at: EntryOffset,
        direction: Direction,
        offset: u64,
        bytes: u64,
        span: Span,
    ) -> Option<()> {
        let both = self.counters.at::<File>(file_at).transfers;
        let (mut ours, theirs) = (both[direction as usize], both[1 - direction as usize]);
        if ours == 0 {
            ours = self.counters.append(file_at, Transfers::zeroed(), &[])?;
            self.counters.at::<Transfers>(ours).rewind();
            self.counters.at::<File>(file_at).transfers[direction as usize] = ours;
        }
        let mut last_ns = |transfers| self.counters.at::<Transfers>(transfers).last_ns;
        if theirs != 0 && last_ns(theirs) > last_ns(ours) {
            let file = self.counters.at::<File>(file_at);
            file.switches = file.switches.saturating_add(1);
        }
        let thread = threads::current();
        self.counters.at::<Transfers>(ours).add(offset, bytes, span, thread.bit);
        if self.traces {
            let Span { start_ns, end_ns } = span;
            let (direction, thread, tag) = (direction as u32, thread.id, Zeroable::zeroed());
            let segment = DxtSegment { tag, direction, thread, offset, bytes, start_ns, end_ns };
            self.counters.append(file_at, segment, &[])?;
        }
        Some(())
    }
}
