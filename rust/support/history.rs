// SPDX-License-Identifier: GPL-2.0

//! The last commands that a driver has given, for debugfs and for the log of a failure.

use core::ops::Range;
use kernel::prelude::*;

/// The last `N` entries that were recorded. Each has a serial number, from 0 on.
pub struct History<T, const N: usize> {
    count: usize,
    entries: KBox<[Option<T>; N]>,
}

impl<T: Copy, const N: usize> History<T, N> {
    /// Creates an empty history.
    pub fn new() -> Result<Self> {
        let entries = KBox::init(pin_init::init_array_from_fn(|_| None), GFP_KERNEL)?;
        Ok(Self { count: 0, entries })
    }

    /// Adds `entry` in place of the oldest. Works in any context.
    #[inline]
    pub fn record(&mut self, entry: T) {
        self.entries[self.count % N] = Some(entry);
        self.count = self.count.wrapping_add(1);
    }

    /// The serial numbers of the entries that are kept.
    pub fn serials(&self) -> Range<usize> {
        self.count.saturating_sub(N)..self.count
    }

    /// The entry with this serial number, unless it has been overwritten.
    pub fn get(&self, serial: usize) -> Option<T> {
        self.entries[serial % N].filter(|_| self.serials().contains(&serial))
    }
}
