// SPDX-License-Identifier: GPL-2.0

//! Completion queue entries.

use mad::{fields, Fields, Lid, Qpn};

/// The size of an entry.
pub(crate) const SIZE: usize = 64;
/// The byte of an entry whose top bit flips with each lap of the ring.
pub(crate) const TOGGLE_AT: usize = 0x3b;

/// Why a work request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    LocalLength,
    LocalQpOperation,
    LocalProtection,
    Flushed,
    WindowBind,
    RemoteInvalidRequest,
    RemoteAccess,
    RemoteOperation,
    RemoteAbort,
    RetriesExceeded,
    RnrRetriesExceeded,
    BadResponse,
    General,
    Fatal,
}

/// A copy of one entry.
#[derive(Clone)]
pub(crate) struct Cqe(pub(crate) [u8; SIZE]);

impl Cqe {
    fields! {
        0x00 => request_id: u64;
        0x0c => byte_count: u32;
        0x1c => qp_token: u32;
        0x2a => source_lid: Lid;
        0x2e => pkey_index: u16;
        0x3c => status: u32;
    }

    fn flag(&self, mask: u8) -> bool {
        self.0.field::<0x09, u8>() & mask != 0
    }

    /// Whether a received message was an RDMA write, which only delivers immediate data.
    pub(crate) fn is_rdma_write(&self) -> bool {
        self.0.field::<0x08, u8>() == 0x02
    }

    pub(crate) fn immediate(&self) -> Option<[u8; 4]> {
        self.flag(0x40).then(|| self.0.field::<0x10, _>())
    }

    pub(crate) fn has_grh(&self) -> bool {
        self.flag(0x20)
    }

    pub(crate) fn sl(&self) -> u8 {
        self.0.field::<0x19, u8>() & 0xf
    }

    pub(crate) fn source_qp(&self) -> Qpn {
        Qpn::from_low_bits(self.0.field::<0x24, _>())
    }

    /// The field may hold the whole destination LID, so the port's LMC says what counts.
    pub(crate) fn path_bits(&self, lmc: u8) -> u8 {
        Lid(0).with_path_bits(self.0.field::<0x29, _>(), lmc).0 as u8
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        let status = self.status();
        if status & 0x8000_0000 == 0 {
            return None;
        }
        Some(match status & 0x3f {
            0x01 | 0x21 => Failure::LocalLength,
            0x02 | 0x22 => Failure::LocalQpOperation,
            0x04 | 0x24 => Failure::LocalProtection,
            0x05 | 0x25 | 0x10 => Failure::Flushed,
            0x06 => Failure::WindowBind,
            0x07 => match (status >> 11) & 0x1f {
                1 => Failure::RemoteInvalidRequest,
                2 => Failure::RemoteAccess,
                3 => Failure::RemoteOperation,
                _ => Failure::General,
            },
            0x08 => Failure::RetriesExceeded,
            0x09 => Failure::RnrRetriesExceeded,
            0x0a | 0x2d => Failure::RemoteAbort,
            0x0d => Failure::BadResponse,
            // The rest belong to reliable datagrams, which the driver never sends.
            _ => Failure::Fatal,
        })
    }
}
