// SPDX-License-Identifier: GPL-2.0

//! The mailboxes that describe regions, EQs, CQs, SRQs and ports to the firmware.

use super::{
    block::{fields, Block, Field, Words},
    chip::Mode,
    firmware::Limits,
    geometry::{Shape, SEGMENT},
};

/// Any of these contexts.
pub(crate) type Context = Block<0x40>;

/// What a region allows besides local reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rights {
    pub(crate) local_write: bool,
    pub(crate) remote_read: bool,
    pub(crate) remote_write: bool,
    pub(crate) atomic: bool,
}

impl Rights {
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
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) length: u64,
    pub(crate) log_page: u32,
}

impl Span {
    /// The card's least and largest page.
    pub(crate) const LOG_PAGES: core::ops::RangeInclusive<u32> = 12..=31;

    /// Every bus address.
    pub(crate) const EVERYTHING: Self = Self {
        start: 0,
        length: u64::MAX,
        log_page: 12,
    };
}

/// An entry of the memory protection table. Without `translations`, addresses are bus addresses.
#[inline]
pub(crate) fn region(
    tag: u32,
    pd: u32,
    rights: Rights,
    span: Span,
    translations: Option<u64>,
) -> Context {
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
        TAG = 0x08[31:0];
        PD = 0x0c[23:0];
    }
    *Context::default()
        .set(SOFTWARE_OWNED, 0xfu32)
        .set(MEMORY_IO, true)
        .set(REGION, true)
        .set(LOCAL_READ, true)
        .set(LOCAL_WRITE, rights.local_write)
        .set(REMOTE_READ, rights.remote_read)
        .set(REMOTE_WRITE, rights.remote_write)
        .set(ATOMIC, rights.atomic)
        .set(PHYSICAL, translations.is_none())
        .set(
            LOG_PAGE,
            span.log_page.saturating_sub(*Span::LOG_PAGES.start()),
        )
        .set(TAG, tag)
        .set(PD, pd)
        .set64(0x10, span.start)
        .set64(0x18, span.length)
        .set64(0x2c, translations.unwrap_or(0))
}

/// Where a queue's entries are and who may ring its doorbell. The entries start at address zero
/// of the region that `lkey` names.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Home {
    pub(crate) pd: u32,
    pub(crate) lkey: u32,
    pub(crate) uar: u32,
}

// EQ and CQ contexts begin alike.
fields! {
    /// The queue's address goes through its region's translations.
    TRANSLATED = 0x00[18:18];
    LOG_ENTRIES = 0x0c[28:24];
    UAR = 0x0c[23:0];
    LKEY = 0x1c[31:0];
}

/// The card's number for MSI-X vector `index`.
pub(crate) fn msix_interrupt(index: u8) -> u8 {
    0x80 | index
}

/// The context of an armed EQ that raises `interrupt`.
pub(crate) fn eq(mode: Mode, home: Home, entries: u32, interrupt: u8) -> Context {
    fields! {
        HARDWARE_OWNED = 0x00[24:24];
        MEM_FREE = 0x00[11:11];
        ARMED = 0x00[8:8];
        TAVOR_PD = 0x10[23:0];
        INTERRUPT = 0x14[7:0];
        MEM_FREE_PD = 0x18[23:0];
    }
    let mut context = Context::ZERO;
    context
        .set(HARDWARE_OWNED, true)
        .set(TRANSLATED, true)
        .set(ARMED, true)
        .set(LOG_ENTRIES, entries.trailing_zeros())
        .set(INTERRUPT, interrupt)
        .set(LKEY, home.lkey);
    *match mode {
        Mode::Tavor => context.set(UAR, home.uar).set(TAVOR_PD, home.pd),
        Mode::MemFree => context.set(MEM_FREE, true).set(MEM_FREE_PD, home.pd),
    }
}

/// What the firmware needs to know about a new CQ.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cq {
    pub(crate) number: u32,
    pub(crate) home: Home,
    pub(crate) entries: u32,
    pub(crate) completion_eq: u32,
    pub(crate) error_eq: u32,
    /// The doorbell records; zero in Tavor mode.
    pub(crate) consumer_record: u32,
    pub(crate) arm_record: u32,
}

impl Cq {
    pub(crate) fn context(&self) -> Context {
        fields! {
            ERROR_EQ = 0x10[7:0];
            COMPLETION_EQ = 0x14[7:0];
            PD = 0x18[23:0];
            NUMBER = 0x30[23:0];
            CONSUMER_RECORD = 0x34[31:0];
            ARM_RECORD = 0x38[31:0];
        }
        *cq_buffer(self.home.lkey, self.entries)
            .set(TRANSLATED, true)
            .set(UAR, self.home.uar)
            .set(ERROR_EQ, self.error_eq)
            .set(COMPLETION_EQ, self.completion_eq)
            .set(PD, self.home.pd)
            .set(NUMBER, self.number)
            .set(CONSUMER_RECORD, self.consumer_record)
            .set(ARM_RECORD, self.arm_record)
    }
}

/// The part of a CQ's context that RESIZE_CQ replaces.
pub(crate) fn cq_buffer(lkey: u32, entries: u32) -> Context {
    *Context::default()
        .set(LOG_ENTRIES, entries.trailing_zeros())
        .set(LKEY, lkey)
}

/// The context of a new SRQ.
pub(crate) fn srq(mode: Mode, number: u32, home: Home, shape: &Shape, record: u32) -> Context {
    let log_segments = shape.log_stride - SEGMENT.trailing_zeros();
    match mode {
        Mode::Tavor => {
            fields! {
                SEGMENTS = 0x04[31:0];
                PD = 0x08[23:0];
                LKEY = 0x0c[31:0];
                UAR = 0x10[23:0];
            }
            *Context::default()
                .set(SEGMENTS, 1u32 << log_segments)
                .set(PD, home.pd)
                .set(LKEY, home.lkey)
                .set(UAR, home.uar)
        }
        Mode::MemFree => {
            fields! {
                LOG_ENTRIES = 0x00[28:24];
                NUMBER = 0x00[23:0];
                LKEY = 0x04[31:0];
                RECORD = 0x08[31:0];
                LOG_SEGMENTS = 0x0c[31:29];
                UAR = 0x0c[23:0];
                EQ = 0x18[31:24];
                PD = 0x18[23:0];
            }
            *Context::default()
                .set(LOG_ENTRIES, shape.entries.trailing_zeros())
                .set(NUMBER, number)
                .set(LKEY, home.lkey)
                .set(RECORD, record)
                .set(LOG_SEGMENTS, log_segments)
                .set(UAR, home.uar)
                // The only value that cards are known to work with. Every EQ of this driver
                // handles every event, so it does not matter which one that is.
                .set(EQ, 1u32)
                .set(PD, home.pd)
        }
    }
}

/// The limit that an SRQ is armed with, from the reply to QUERY_SRQ.
pub(crate) fn srq_limit(mode: Mode, context: &Context) -> u32 {
    context.get(match mode {
        Mode::Tavor => Field::bits(0x14, 31, 16),
        Mode::MemFree => Field::bits(0x1c, 31, 16),
    })
}

/// The mailbox of INIT_IB: a port with all that the card can do.
pub(crate) fn port(limits: &Limits) -> Context {
    fields! {
        MTU = 0x00[15:12];
        WIDTHS = 0x00[11:8];
        VIRTUAL_LANES = 0x00[7:4];
        GIDS = 0x04[15:0];
        PKEYS = 0x08[15:0];
    }
    *Context::default()
        .set(MTU, limits.mtu)
        .set(WIDTHS, limits.widths)
        .set(VIRTUAL_LANES, limits.virtual_lanes)
        .set(GIDS, limits.gids)
        .set(PKEYS, limits.pkeys)
}

/// The mailbox of SET_IB.
pub(crate) fn port_change(capabilities: u32, reset_qkey_violations: bool) -> Context {
    fields! {
        RESET_QKEY_VIOLATIONS = 0x00[0:0];
        CAPABILITIES = 0x04[31:0];
    }
    *Context::default()
        .set(RESET_QKEY_VIOLATIONS, reset_qkey_violations)
        .set(CAPABILITIES, capabilities)
}
