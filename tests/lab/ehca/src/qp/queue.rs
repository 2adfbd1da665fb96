// SPDX-License-Identifier: GPL-2.0

//! A send or a receive queue.

use crate::board::{MAX_QUEUE_ENTRIES, MAX_SEGMENTS};
use crate::bus::Bus;
use crate::hcall::{Outcome, require, status};
use crate::ring::Ring;

const HEADER_SIZE: u64 = 64;
pub(super) const SEGMENT_SIZE: usize = 16;
/// Drivers ask for one entry more than they offer, and on RC for another.
const SPARE_ENTRIES: u64 = 2;

#[derive(Debug, Default)]
pub(super) struct WorkQueue {
    pub ring: Ring,
    pub cq: u64,
    pub entries: u64,
    pub segments: u64,
    /// Entries that doorbells have announced and that have not been fetched.
    pub pending: u64,
}

impl WorkQueue {
    /// The number of segments is rounded up so that an entry's size is a power of two.
    pub fn new(cq: u64, entries: u64, segments: u64) -> Outcome<Self> {
        require!(
            entries != 0,
            status::PARAMETER,
            "a queue's size is given plus one, so it cannot be 0"
        );
        require!(
            entries <= MAX_QUEUE_ENTRIES + SPARE_ENTRIES && segments <= MAX_SEGMENTS,
            status::PARAMETER
        );
        let size = (HEADER_SIZE + segments.max(1) * SEGMENT_SIZE as u64).next_power_of_two();
        Ok(Self {
            ring: Ring::new(entries, size),
            cq,
            entries,
            segments: (size - HEADER_SIZE) / SEGMENT_SIZE as u64,
            pending: 0,
        })
    }

    /// The send queue of an SRQ, or the receive queue of a QP that has one.
    pub fn absent(cq: u64) -> Self {
        Self {
            cq,
            ..Self::default()
        }
    }

    pub fn post(&mut self, count: u64) -> Result<(), String> {
        let (pending, capacity) = (self.pending + count, self.ring.capacity());
        if pending > capacity {
            return Err(format!("{pending} requests overrun a queue of {capacity}"));
        }
        self.pending = pending;
        Ok(())
    }

    /// Reads the next entry, and returns it with its position.
    pub fn fetch(&mut self, bus: &mut Bus) -> Option<(u64, Vec<u8>)> {
        self.pending = self.pending.checked_sub(1)?;
        let position = self.ring.position;
        self.ring.position += 1;
        let mut entry = vec![0; self.ring.entry_size()];
        bus.read("a work request", self.ring.address(position)?, &mut entry)
            .ok()?;
        Some((position, entry))
    }

    pub fn restart_at(&mut self, position: u64, pending: u64) {
        self.ring.position = position;
        self.pending = pending;
    }
}
