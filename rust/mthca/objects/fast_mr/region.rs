// SPDX-License-Identifier: GPL-2.0

//! The MPT and MTT entries of one region for fast registration.

use crate::{
    hw::{
        linger::Linger,
        mpt::{self, MptAccess, MptRange},
    },
    transport::{family::PRESENT, window::TableWindow},
};
use kernel::{
    prelude::*,
    time::{Instant, Monotonic},
};
use mad::{Block, Words};
use support::inline::dma_wmb;

/// What a registration writes, apart from the pages.
#[derive(Clone, Copy)]
pub(super) struct Mapping {
    pub(super) entry: usize,
    pub(super) hw_key: u32,
    pub(super) access: MptAccess,
    pub(super) range: MptRange,
    pub(super) pages: usize,
}

/// An MPT entry, and its first two words as firmware has stored them.
pub(super) struct Entry(pub(super) TableWindow, pub(super) Block<8>);

pub(super) struct Region {
    pub(super) pd: u32,
    pub(super) entries: [Option<Entry>; 2],
    pub(super) mtt: TableWindow,
    /// The entry that the card may use.
    pub(super) open: Option<usize>,
    /// When the valid or pending registration was posted, and its serial number.
    pub(super) registered: Option<(Instant<Monotonic>, u64)>,
    /// That of the last mark.
    pub(super) ticket: u64,
    /// A registration that waits for `ticket`, and the QP that has posted it.
    pub(super) pending: Option<(Mapping, u32)>,
    pub(super) pending_pages: KVVec<u64>,
}

impl Region {
    fn entry(&self, entry: usize) -> Result<&Entry> {
        self.entries
            .get(entry)
            .and_then(Option::as_ref)
            .ok_or(EINVAL)
    }

    /// Writes the tables, which the card cannot be using, and only then hands the entry over.
    pub(super) fn write(&self, mapping: &Mapping, pages: &[u64]) -> Result {
        let &Entry(ref mpt, mut head) = self.entry(mapping.entry)?;
        mpt::describe(&mut head, mapping.access, mapping.range.log_page);
        self.mtt
            .write64(0, pages.iter().map(|page| page | PRESENT))?;
        mpt.write32(0, head.word(0))?;
        mpt.write32(4, head.word(4))?;
        mpt.write32(mpt::KEY.offset(), mapping.hw_key)?;
        mpt.write64(
            mpt::START,
            [mapping.range.start, mapping.range.length].into_iter(),
        )?;
        mpt.write32(mpt::LKEY.offset(), mapping.hw_key)?;
        dma_wmb();
        mpt.write8(mpt::STATUS.offset(), 0)
    }

    pub(super) fn end_registration(&mut self, linger: &mut Linger) {
        if let Some((time, serial)) = self.registered.take() {
            linger.note_invalidation(serial, time.elapsed().as_micros_ceil().unsigned_abs());
        }
    }

    /// Cancels a pending registration, and marks the open entry with `ticket`.
    pub(super) fn close(&mut self, ticket: u64) -> Result {
        self.pending = None;
        if let Some(entry) = self.open.take() {
            self.ticket = ticket;
            self.entry(entry)?
                .0
                .write8(mpt::STATUS.offset(), mpt::SOFTWARE_OWNED)?;
            dma_wmb();
        }
        Ok(())
    }
}
