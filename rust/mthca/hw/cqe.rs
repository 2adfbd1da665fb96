// SPDX-License-Identifier: GPL-2.0

//! Completion queue entries (CQEs).

use mad::{fields, Words};

/// The bytes of a CQE.
pub(crate) const SIZE: u32 = 32;

fields! {
    pub(crate) QPN = 0x00[23:0];
    /// The two bytes of the IP checksum that the card has worked out.
    pub(crate) CHECKSUM_HIGH = 0x04[31:24];
    pub(crate) CHECKSUM_LOW = 0x08[31:24];
    pub(crate) SOURCE_QPN = 0x08[23:0];
    pub(crate) SL = 0x0c[31:28];
    pub(crate) IP_OK = 0x0c[24:24];
    /// [`HAS_GRH`], and the low bits of the destination's LID.
    pub(crate) GRH_AND_PATH_BITS = 0x0c[23:16];
    pub(crate) SLID = 0x0c[15:0];
    pub(crate) IMMEDIATE = 0x10[31:0];
    pub(crate) PKEY_INDEX = 0x10[31:16];
    pub(crate) BYTE_COUNT = 0x14[31:0];
    /// Where the WQE is in its queue's buffer.
    pub(crate) WQE = 0x18[31:0];
    /// A send's opcode, the opcode of a received packet, or an error mark.
    pub(crate) OPCODE = 0x1c[31:24];
    pub(crate) IS_SEND = 0x1c[23:23];

    /// In a CQE that reports an error.
    pub(crate) SYNDROME = 0x10[31:24];
    pub(crate) VENDOR_SYNDROME = 0x10[23:16];
    /// Tavor mode: the doorbells that were rung for WQEs after the failed one.
    pub(crate) DB_COUNT = 0x10[15:0];
}

/// In [`GRH_AND_PATH_BITS`]: the buffer starts with a GRH.
pub(crate) const HAS_GRH: u8 = 0x80;
/// The [`OPCODE`] of a failed receive.
pub(crate) const RECV_FAILED: u32 = 0xfe;
/// The [`OPCODE`] of a failed send.
pub(crate) const SEND_FAILED: u32 = 0xff;
/// The [`SYNDROME`] of a WQE that was never tried.
pub(crate) const FLUSHED: u32 = 0x05;

/// Whether `cqe` belongs to a send queue.
pub(crate) fn is_send(cqe: &impl Words) -> bool {
    match cqe.get(OPCODE) {
        RECV_FAILED => false,
        SEND_FAILED => true,
        _ => cqe.test(IS_SEND),
    }
}
