// SPDX-License-Identifier: GPL-2.0

//! The block that `H_QUERY_HCA` fills.

use super::{bit, hcall::PageSizeCode};
use mad::{fields, Fields, Guid};

/// Optional features, by their bit in the capability word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Capability {
    AhPortCheck = 0,
    PathMigration = 2,
    BadPkeyCounter = 3,
    PortChangeInSqd = 4,
    CurrentStateModifier = 5,
    InitType = 6,
    PortActiveEvent = 7,
    QkeyViolationCounter = 8,
    PortShutdown = 11,
    Srq = 13,
    ConcurrentCalls = 19,
}

/// The identity and limits of an adapter, and how much of it is in use.
#[derive(Clone)]
pub(crate) struct HcaInfo(pub(crate) [u8; Self::SIZE]);

impl HcaInfo {
    pub(crate) const SIZE: usize = 0xf0;

    fields! {
        0x04 => current_qps: u32;
        0x08 => current_cqs: u32;
        0x0c => current_eqs: u32;
        0x10 => current_mrs: u32;
        0x14 => current_windows: u32;
        0x44 => max_qps: u32;
        0x48 => max_cqs: u32;
        0x4c => max_eqs: u32;
        0x50 => max_mrs: u32;
        0x58 => max_windows: u32;
        0x68 => max_multicast_groups: u32;
        0x6c => max_multicast_attachments: u32;
        0x70 => max_qps_per_group: u32;
        0x80 => max_pds: u32;
        0x84 => max_ahs: u32;
        0x88 => max_cqes: u32;
        0x8c => max_wqes: u32;
        0x98 => max_responder_reads_per_qp: u32;
        0x9c => max_responder_reads: u32;
        0xa4 => max_initiator_reads_per_qp: u32;
        0xa8 => max_sges: u32;
        0xb4 => max_mr_size: u64;
        0xc0 => port_count: u32;
        0xc4[31:8] => vendor_id: u32;
        0xc8 => part_id: u16;
        0xcc => hardware_version: u32;
        0xd0 => node_guid: Guid;
    }

    pub(crate) fn has(&self, capability: Capability) -> bool {
        self.0.field::<0xd8, u64>() & bit(capability as u32) != 0
    }

    /// The delay of an acknowledgement, as a power of two of 4.096 µs.
    pub(crate) fn ack_delay(&self) -> u8 {
        match self.0.field::<0xbc, u32>() {
            delay @ 1..=31 => delay as u8,
            _ => 12,
        }
    }

    /// The sizes that the pages of a region may have, smallest first.
    pub(crate) fn page_sizes(&self) -> impl Iterator<Item = PageSizeCode> {
        let offered = self.0.field::<0xb0, u8>() | 0x80;
        (0..4)
            .filter(move |code| offered & (0x80 >> code) != 0)
            .map(PageSizeCode)
    }

    /// The generation in the high digit and the stepping in the low one.
    pub(crate) fn hardware_level(&self) -> u8 {
        let version = self.hardware_version();
        match (version >> 24, version & 0x00ff_ffff) {
            (1, revision) => 0x11 + revision.min(3) as u8,
            (2, 0) => 0x21,
            (2, 0x20 | 0x21) => 0x23,
            _ => 0x22,
        }
    }
}
