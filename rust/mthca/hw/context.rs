// SPDX-License-Identifier: GPL-2.0

//! The mailboxes that describe EQs, CQs, SRQs and ports to the firmware.

use super::{
    chip::Mode,
    firmware::Limits,
    wq::{WqLayout, SEGMENT},
};
use mad::{fields, Block, Field, Words};

/// Any of these contexts.
pub(crate) type Context = Block<0x40>;

/// Where a queue's entries are and who may ring its doorbell. The entries start at address zero
/// of the MR that `lkey` names.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueBuffer {
    pub(crate) pd: u32,
    pub(crate) lkey: u32,
    pub(crate) uar: u32,
}

// EQ and CQ contexts begin alike.
fields! {
    /// The queue's address goes through its MR's MTT entries.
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
pub(crate) fn eq(mode: Mode, queue_buffer: QueueBuffer, entries: u32, interrupt: u8) -> Context {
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
        .set(LKEY, queue_buffer.lkey);
    *match mode {
        Mode::Tavor => context
            .set(UAR, queue_buffer.uar)
            .set(TAVOR_PD, queue_buffer.pd),
        Mode::MemFree => context
            .set(MEM_FREE, true)
            .set(MEM_FREE_PD, queue_buffer.pd),
    }
}

/// What the firmware needs to know about a new CQ.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cq {
    pub(crate) number: u32,
    pub(crate) queue_buffer: QueueBuffer,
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
        *cq_buffer(self.queue_buffer.lkey, self.entries)
            .set(TRANSLATED, true)
            .set(UAR, self.queue_buffer.uar)
            .set(ERROR_EQ, self.error_eq)
            .set(COMPLETION_EQ, self.completion_eq)
            .set(PD, self.queue_buffer.pd)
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
pub(crate) fn srq(
    mode: Mode,
    number: u32,
    queue_buffer: QueueBuffer,
    layout: &WqLayout,
    record: u32,
) -> Context {
    let log_segments = layout.log_stride - SEGMENT.trailing_zeros();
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
                .set(PD, queue_buffer.pd)
                .set(LKEY, queue_buffer.lkey)
                .set(UAR, queue_buffer.uar)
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
                .set(LOG_ENTRIES, layout.entries.trailing_zeros())
                .set(NUMBER, number)
                .set(LKEY, queue_buffer.lkey)
                .set(RECORD, record)
                .set(LOG_SEGMENTS, log_segments)
                .set(UAR, queue_buffer.uar)
                // Cards are known to work only with EQ 1 here. Every EQ of this driver handles
                // every kind of event, so it does not matter which EQ that is.
                .set(EQ, 1u32)
                .set(PD, queue_buffer.pd)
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
