//! Finds a file's entry in this window by its id: a hash table with linear probing.

use rustix::mm::MapFlags;

use crate::layout::EntryOffset;
use crate::region::Region;

const FIRST_SLOTS: usize = 4096;

/// The low half of an id, and its entry's offset.
type LookupSlot = [u32; 2];

pub struct Lookup {
    region: Region,
    used: usize,
}

impl Lookup {
    pub fn new() -> Option<Self> {
        Self::with_slots(FIRST_SLOTS)
    }

    fn with_slots(count: usize) -> Option<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::POPULATE;
        Some(Self { region: Region::zeroed(count * size_of::<LookupSlot>(), flags).ok()?, used: 0 })
    }

    /// Keeps its size, since the next window is likely to hold as many files.
    pub fn clear(&mut self) {
        if std::mem::take(&mut self.used) > 0 {
            self.slots().fill([0; 2]);
        }
    }

    fn slots(&mut self) -> &mut [LookupSlot] {
        bytemuck::cast_slice_mut(self.region.first_mut(usize::MAX))
    }

    /// The offset that is kept for `id`, which is zero if it is new. `None` if memory is short.
    #[inline]
    pub fn entry(
        &mut self,
        id: u64,
        mut is_same: impl FnMut(EntryOffset) -> bool,
    ) -> Option<&mut EntryOffset> {
        if self.used * 2 >= self.slots().len() {
            self.double()?;
        }
        let slots = self.slots();
        let (low, mask) = (id as u32, slots.len() - 1);
        let mut at = low as usize & mask;
        while slots[at][1] != 0 && !(slots[at][0] == low && is_same(slots[at][1])) {
            at = (at + 1) & mask;
        }
        slots[at][0] = low;
        self.used += usize::from(self.slots()[at][1] == 0);
        Some(&mut self.slots()[at][1])
    }

    #[cold]
    fn double(&mut self) -> Option<()> {
        let mut larger = Self::with_slots(self.slots().len() * 2)?;
        for &[low, at] in self.slots().iter().filter(|slot| slot[1] != 0) {
            *larger.entry(low.into(), |_| false)? = at;
        }
        *self = larger;
        Some(())
    }
}
