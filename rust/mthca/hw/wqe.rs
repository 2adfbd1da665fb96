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
/// This WQE's own flags.
pub(crate) const FLAGS: usize = 0x8;
pub(crate) const IMMEDIATE: usize = 0xc;

/// The offsets in a data segment, which holds one SGE. Such segments end a send WQE, and fill a
/// receive WQE from its second segment on.
pub(crate) mod data {
    pub(crate) const LENGTH: usize = 0x0;
    pub(crate) const LKEY: usize = 0x4;
    pub(crate) const ADDRESS: usize = 0x8;
}

/// The offsets in the WQE of an RDMA or atomic operation.
pub(crate) mod remote {
    pub(crate) const ADDRESS: usize = 0x10;
    pub(crate) const RKEY: usize = 0x18;
    /// The value that an atomic operation stores or adds.
    pub(crate) const SWAP_ADD: usize = 0x20;
    pub(crate) const COMPARE: usize = 0x28;
}

/// The offsets in the WQE of a datagram.
pub(crate) mod ud {
    /// On a mem-free card, a copy of the address vector (AV).
    pub(crate) const AV: usize = 0x10;
    /// In Tavor mode, the key and the address of the AV.
    pub(crate) const AV_LKEY: usize = 0x14;
    pub(crate) const AV_ADDRESS: usize = 0x18;
    pub(crate) const QPN: usize = 0x30;
    pub(crate) const QKEY: usize = 0x34;
}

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
