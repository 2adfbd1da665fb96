// SPDX-License-Identifier: GPL-2.0

//! A queue in the guest's memory, made of pages that the driver registers one by one.

use crate::bus::Bus;
use crate::hcall::{Outcome, require, status};
use crate::layout::PAGE;

const TOGGLE: u8 = 0x80;

#[derive(Debug, Default)]
pub(crate) struct Ring {
    pages: Vec<u64>,
    page_count: u64,
    entry_size: u64,
    /// Entries that the adapter has passed, over all laps.
    pub position: u64,
}

impl Ring {
    /// A ring with room for more than `entries`, since it wraps at the end of its last page.
    pub fn new(entries: u64, entry_size: u64) -> Self {
        Self {
            page_count: ((entries + 1) * entry_size).div_ceil(PAGE),
            entry_size,
            ..Self::default()
        }
    }

    pub fn page_count(&self) -> u64 {
        self.page_count
    }

    pub fn entry_size(&self) -> usize {
        self.entry_size as usize
    }

    pub fn capacity(&self) -> u64 {
        (self.page_count * PAGE)
            .checked_div(self.entry_size)
            .unwrap_or(0)
    }

    pub fn is_complete(&self) -> bool {
        self.pages.len() as u64 == self.page_count
    }

    /// Takes the next page. One that the adapter is to write must start as zeros.
    pub fn register(&mut self, bus: &mut Bus, page: u64, zeroed: bool) -> Outcome {
        require!(
            !self.is_complete(),
            status::PARAMETER,
            "the queue has all its pages"
        );
        require!(
            page % PAGE == 0,
            status::MEM_PARM,
            "page {page:#x} is not aligned"
        );
        require!(
            !self.pages.contains(&page),
            status::MEM_PARM,
            "page {page:#x} is already in the queue"
        );
        let mut content = [0; PAGE as usize];
        bus.read("a queue page", page, &mut content)?;
        require!(
            !zeroed || content == [0; PAGE as usize],
            status::MEM_PARM,
            "page {page:#x} is not zeroed"
        );
        self.pages.push(page);
        Ok(())
    }

    /// Where the entry at `position` is, once the ring has its pages.
    pub fn address(&self, position: u64) -> Option<u64> {
        let offset = position.checked_rem(self.capacity())? * self.entry_size;
        self.is_complete()
            .then(|| self.pages[(offset / PAGE) as usize] + offset % PAGE)
    }

    /// Appends an entry whose toggle is in byte `toggle_at`, which is written last.
    pub fn push(&mut self, bus: &mut Bus, entry: &mut [u8], toggle_at: usize) -> bool {
        let Some(address) = self.address(self.position) else {
            return false;
        };
        let phase = if (self.position / self.capacity()) % 2 == 0 {
            TOGGLE
        } else {
            0
        };
        self.position += 1;

        let valid = entry[toggle_at] & !TOGGLE | phase;
        entry[toggle_at] = valid ^ TOGGLE;
        bus.write("a queue entry", address, entry)
            .and_then(|()| bus.write("a queue entry", address + toggle_at as u64, &[valid]))
            .is_ok()
    }
}
