// SPDX-License-Identifier: GPL-2.0

//! Entries of the memory protection table (MPT), one for each memory region.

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

    /// Every bus address.
    pub(crate) const EVERYTHING: Self = Self {
        start: 0,
        length: u64::MAX,
        log_page: 12,
    };
}

/// A new entry. Without the address of its `mtt`, addresses are bus addresses.
pub(crate) fn entry(
    hw_key: u32,
    pd: u32,
    rights: MptAccess,
    span: MptRange,
    mtt: Option<u64>,
) -> Mpt {
    fields! {
        SOFTWARE_OWNED = 0x00[31:28];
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
        KEY = 0x08[31:0];
        PD = 0x0c[23:0];
    }
    *Mpt::default()
        .set(SOFTWARE_OWNED, 0xfu32)
        .set(MEMORY_IO, true)
        .set(REGION, true)
        .set(LOCAL_READ, true)
        .set(LOCAL_WRITE, rights.local_write)
        .set(REMOTE_READ, rights.remote_read)
        .set(REMOTE_WRITE, rights.remote_write)
        .set(ATOMIC, rights.atomic)
        .set(PHYSICAL, mtt.is_none())
        .set(
            LOG_PAGE,
            span.log_page.saturating_sub(*MptRange::LOG_PAGES.start()),
        )
        .set(KEY, hw_key)
        .set(PD, pd)
        .set64(0x10, span.start)
        .set64(0x18, span.length)
        .set64(0x2c, mtt.unwrap_or(0))
}
