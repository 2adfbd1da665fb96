// SPDX-License-Identifier: GPL-2.0

//! Work queue entries (WQEs).
//!
//! A WQE starts with a control segment. Its first two words describe the *next* WQE, so
//! a WQE is posted by filling those words in its predecessor.

use mad::fields;

/// Where the first word of the link is: the next WQE's offset, with its opcode.
pub(crate) const NDA_OP: usize = 0x0;
/// The second word: the next WQE's size, and how it is to start.
pub(crate) const EE_NDS: usize = 0x4;
/// This WQE's own flags, followed by its immediate data.
pub(crate) const FLAGS: usize = 0x8;

fields! {
    /// In segments. Zero means that there is no next WQE.
    pub(crate) NEXT_SIZE = 0x04[5:0];
}
/// The bits of [`NDA_OP`] that are an offset.
pub(crate) const NEXT_OFFSET: u32 = !0x3f;
/// In the [`NDA_OP`] of a receive.
pub(crate) const NEXT_IS_RECV: u32 = 1;
/// In [`EE_NDS`]: the next WQE waits for a doorbell of its own.
pub(crate) const NEXT_DBD: u32 = 1 << 7;
/// In [`EE_NDS`]: the next WQE waits for earlier reads and atomics.
pub(crate) const NEXT_FENCE: u32 = 1 << 6;
/// The same, for the WQE that a doorbell names.
pub(crate) const DOORBELL_FENCE: u32 = 1 << 5;

/// Bits of [`FLAGS`].
pub(crate) mod flag {
    /// Set in every send but those of QP0 and QP1.
    pub(crate) const ORDINARY: u32 = 1 << 0;
    pub(crate) const SOLICITED: u32 = 1 << 1;
    pub(crate) const SIGNALED: u32 = 1 << 3;
    /// The IP checksum, and that of TCP or UDP.
    pub(crate) const CHECKSUMS: u32 = 0b11 << 4;
    /// QP0 and QP1: where the service level goes.
    pub(crate) const SL_SHIFT: u32 = 8;
    /// QP0 and QP1: leave the header's source LID as it is.
    pub(crate) const KEEP_SLID: u32 = 1 << 16;
    pub(crate) const VL15: u32 = 1 << 17;
}

/// The operations of a send queue.
pub(crate) mod opcode {
    pub(crate) const NOP: u32 = 0x00;
    pub(crate) const WRITE: u32 = 0x08;
    pub(crate) const WRITE_WITH_IMMEDIATE: u32 = 0x09;
    pub(crate) const SEND: u32 = 0x0a;
    pub(crate) const SEND_WITH_IMMEDIATE: u32 = 0x0b;
    pub(crate) const READ: u32 = 0x10;
    pub(crate) const COMPARE_AND_SWAP: u32 = 0x11;
    pub(crate) const FETCH_AND_ADD: u32 = 0x12;
}

/// The L_Key that ends a scatter list early.
pub(crate) const INVALID_LKEY: u32 = 0x100;
/// In a data segment's length: the data follow in the segment itself.
pub(crate) const INLINE: u32 = 1 << 31;
