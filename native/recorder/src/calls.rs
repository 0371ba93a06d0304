//! What each call adds to a file's counters, by Darshan's definitions.

use crate::layout::{File, Transfers, bin};

#[derive(Clone, Copy)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Span {
    fn length_ns(self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

/// The calls that move no data. libc/recorder.h lists them too.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
#[allow(dead_code, reason = "C names most of them")]
pub enum RecordedCall {
    Open,
    Duplicate,
    Seek,
    Stat,
    Map,
    Sync,
    DataSync,
    Close,
    List,
}

impl File {
    pub fn add(&mut self, call: RecordedCall, span: Span) {
        self.meta_ns += span.length_ns();
        if let RecordedCall::Open | RecordedCall::Duplicate = call {
            widen(&mut self.first_open_ns, &mut self.last_open_ns, span);
            self.opens = self.opens.saturating_add(1);
        }
        let counter = match call {
            RecordedCall::Open | RecordedCall::List => return,
            RecordedCall::Close => {
                return widen(&mut self.first_close_ns, &mut self.last_close_ns, span);
            }
            RecordedCall::Duplicate => &mut self.duplicates,
            RecordedCall::Seek => &mut self.seeks,
            RecordedCall::Stat => &mut self.stats,
            RecordedCall::Map => &mut self.maps,
            RecordedCall::Sync => &mut self.syncs,
            RecordedCall::DataSync => &mut self.data_syncs,
        };
        *counter = counter.saturating_add(1);
    }
}

impl Transfers {
    pub fn add(&mut self, offset: u64, bytes: u64, span: Span, thread_bit: u64) {
        // Darshan takes byte 0 to be the last one moved when a file has just been opened.
        self.sequential += u64::from(offset >= self.last_end);
        self.consecutive += u64::from(offset == self.last_end);
        self.last_end = offset + bytes;
        self.highest_end = self.highest_end.max(self.last_end);
        self.count += 1;
        self.bytes += bytes;
        self.zero_length += u64::from(bytes == 0);
        self.sizes[bin(bytes)] = self.sizes[bin(bytes)].saturating_add(1);
        self.threads |= thread_bit;
        if span.length_ns() > self.slowest_ns {
            (self.slowest_ns, self.slowest_bytes) = (span.length_ns(), bytes);
        }
        self.add_time(span);
    }

    pub fn add_time(&mut self, span: Span) {
        self.busy_ns += span.length_ns();
        self.elapsed_ns += span.end_ns.saturating_sub(span.start_ns.max(self.last_ns));
        widen(&mut self.first_ns, &mut self.last_ns, span);
    }

    pub fn rewind(&mut self) {
        self.last_end = 1;
    }
}

fn widen(first_ns: &mut u64, last_ns: &mut u64, span: Span) {
    if *first_ns == 0 || span.start_ns < *first_ns {
        *first_ns = span.start_ns;
    }
    *last_ns = span.end_ns.max(*last_ns);
}
