// SPDX-License-Identifier: GPL-2.0

//! The place at which the driver reads a CQ or an EQ.

use super::{allocate, Entry, Ring};
use crate::hw::wq::WqLayout;
use core::ptr::NonNull;
use kernel::{
    device::{Bound, Device},
    prelude::*,
};
use support::memory::FixedView;

/// The bytes of a CQE or an EQE.
const SIZE: usize = 32;

/// A position that goes round a CQ or an EQ. It looks a page up only when it leaves one.
///
/// # Invariants
///
/// From `current`, which is aligned to 8 bytes, up to `end` are one or more whole entries of
/// `ring.memory`.
pub(crate) struct RingReader {
    current: NonNull<u8>,
    end: *const u8,
    consumed: u32,
    ring: Ring,
}

// SAFETY: The pointers lead into `ring.memory`, which any thread may access.
unsafe impl Send for RingReader {}

impl RingReader {
    /// Allocates an empty ring, whose number of `entries` is a power of two.
    pub(crate) fn new(dev: &Device<Bound>, entries: u32) -> Result<Self> {
        let layout = WqLayout {
            offset: 0,
            entries,
            log_stride: SIZE.ilog2(),
            max_sge: 0,
        };
        let memory = allocate(dev, layout.end())?;
        let ring = Ring { memory, layout };
        ring.set_hw_owned()?;
        // INVARIANT: `run` vouches for both.
        let (current, end) = run(&ring, 0)?;
        Ok(Self {
            current,
            end,
            consumed: 0,
            ring,
        })
    }

    pub(crate) fn ring(&self) -> &Ring {
        &self.ring
    }

    /// How many entries have been consumed since the start. The count wraps.
    pub(crate) fn consumed(&self) -> u32 {
        self.consumed
    }

    /// The index of the entry that is reached after `consumed` others.
    pub(crate) fn index(&self, consumed: u32) -> u32 {
        consumed & self.ring.layout.entries.wrapping_sub(1)
    }

    pub(crate) fn current(&self) -> Entry<'_, SIZE> {
        // SAFETY: By the invariants, these are enough aligned bytes of memory that `self` keeps.
        Entry(unsafe { FixedView::from_raw(self.current) })
    }

    /// Gives the entry back to the card, and moves on.
    #[inline(always)]
    pub(crate) fn consume(&mut self) {
        // SAFETY: By the invariants, this is the end of an entry.
        let next = unsafe { self.current.add(SIZE) };
        self.current().set_hw_owned();
        self.consumed = self.consumed.wrapping_add(1);
        match next.as_ptr().cast_const() == self.end {
            true => self.find_page(),
            false => self.current = next,
        }
    }

    /// Goes back to the first entry, and returns the ring for the caller to empty.
    pub(crate) fn rewind(&mut self) -> Ring {
        self.consumed = 0;
        self.find_page();
        self.ring.clone()
    }

    #[cold]
    #[inline(never)]
    fn find_page(&mut self) {
        // `new` has reached every entry, so this finds any.
        if let Ok(run) = run(&self.ring, self.index(self.consumed)) {
            (self.current, self.end) = run;
        }
    }
}

/// The start of entry `index`, and the end of those that lie side by side with it.
fn run(ring: &Ring, index: u32) -> Result<(NonNull<u8>, *const u8)> {
    let (start, limit) = ring.locate(index)?;
    let bytes = limit.wrapping_sub(index) as usize * SIZE;
    Ok((start, start.as_ptr().wrapping_add(bytes)))
}
