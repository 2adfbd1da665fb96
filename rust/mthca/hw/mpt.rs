// SPDX-License-Identifier: GPL-2.0

//! Entries of the memory protection table (MPT), one for each memory region.

use super::chip::Mode;
use mad::{fields, Block};

/// One entry, as SW2HW_MPT takes it.
pub(crate) type Mpt = Block<0x40>;

/// What a region allows besides local reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MptAccess {
    pub(crate) local_write: bool,
    pub(crate) remote_read: bool,
    pub(crate) remote_write: bool,
    pub(crate) atomic: bool,
}

impl MptAccess {
    /// Lets the card write, but no peer.
    pub(crate) const LOCAL: Self = Self {
        local_write: true,
        remote_read: false,
        remote_write: false,
        atomic: false,
    };
}

/// The addresses that a region covers, and how they map to the bus.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MptRange {
    pub(crate) start: u64,
    pub(crate) length: u64,
    pub(crate) log_page: u32,
}

impl MptRange {
    /// The card's least and largest page.
    pub(crate) const LOG_PAGES: core::ops::RangeInclusive<u32> = 12..=31;

    /// No address.
    pub(crate) const NOTHING: Self = Self {
        length: 0,
        ..Self::EVERYTHING
    };

    /// Every bus address.
    pub(crate) const EVERYTHING: Self = Self {
        start: 0,
        length: u64::MAX,
        log_page: 12,
    };
}

fields! {
    /// [`SOFTWARE_OWNED`] or zero.
    pub(crate) STATUS = 0x00[31:24];
    MEMORY_IO = 0x00[17:17];
    ATOMIC = 0x00[14:14];
    REMOTE_WRITE = 0x00[13:13];
    REMOTE_READ = 0x00[12:12];
    LOCAL_WRITE = 0x00[11:11];
    LOCAL_READ = 0x00[10:10];
    PHYSICAL = 0x00[9:9];
    /// As opposed to a memory window.
    REGION = 0x00[8:8];
    LOG_PAGE = 0x04[4:0];
    pub(crate) KEY = 0x08[31:0];
    PD = 0x0c[23:0];
    /// Where the card keeps a second copy of the key.
    pub(crate) LKEY = 0x20[31:0];
}
pub(crate) const START: usize = 0x10;
pub(crate) const LENGTH: usize = 0x18;
const MTT: usize = 0x2c;

/// The [`STATUS`] of an entry that the card must not use.
pub(crate) const SOFTWARE_OWNED: u8 = 0xf0;

/// Writes the rights and the page size into the first two words of an entry. Their other bits stay
/// as they are, since firmware may keep those in a form of its own.
pub(crate) fn describe<const N: usize>(entry: &mut Block<N>, access: MptAccess, log_page: u32) {
    entry
        .set(STATUS, SOFTWARE_OWNED)
        .set(LOCAL_READ, true)
        .set(LOCAL_WRITE, access.local_write)
        .set(REMOTE_READ, access.remote_read)
        .set(REMOTE_WRITE, access.remote_write)
        .set(ATOMIC, access.atomic)
        .set(
            LOG_PAGE,
            log_page.saturating_sub(*MptRange::LOG_PAGES.start()),
        );
}

/// A new entry. Without the address of its `mtt`, addresses are bus addresses.
pub(crate) fn entry(
    hw_key: u32,
    pd: u32,
    access: MptAccess,
    range: MptRange,
    mtt: Option<u64>,
) -> Mpt {
    let mut entry = Mpt::ZERO;
    describe(&mut entry, access, range.log_page);
    *entry
        .set(MEMORY_IO, true)
        .set(REGION, true)
        .set(PHYSICAL, mtt.is_none())
        .set(KEY, hw_key)
        .set(PD, pd)
        .set64(START, range.start)
        .set64(LENGTH, range.length)
        .set64(MTT, mtt.unwrap_or(0))
}

/// The keys of fast registration, in a table of `count` entries.
///
/// A consumer adds 1 to a key's low byte for each use. On a mem-free card that byte is free. In
/// Tavor mode it is part of the index, so there a region has an even entry and the odd one after
/// it, and gets the even key anew each time that it is mapped.
#[derive(Clone, Copy)]
pub(crate) struct FastKeys {
    pub(crate) mode: Mode,
    pub(crate) count: u32,
}

impl FastKeys {
    /// Decodes `key`. Returns the index of its region's first MPT entry, which of the region's
    /// entries it names, and the key in the form that the entry holds.
    pub(crate) fn locate(self, key: u32) -> (u32, usize, u32) {
        let mask = self.count.wrapping_sub(1);
        match self.mode {
            Mode::Tavor => (key & mask & !1, key as usize % 2, key),
            Mode::MemFree => (key.rotate_right(8) & mask, 0, key.rotate_right(8)),
        }
    }

    /// Returns the even key after `key`. Its generation, in the bits above the index, is never
    /// zero.
    pub(crate) fn next(self, key: u32) -> Option<u32> {
        let index = key & self.count.wrapping_sub(1) & !1;
        let generation = (key & self.count.wrapping_neg()).wrapping_add(self.count);
        (self.mode == Mode::Tavor).then(|| index | generation.max(self.count))
    }
}
