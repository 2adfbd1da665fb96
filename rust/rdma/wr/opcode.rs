// SPDX-License-Identifier: GPL-2.0

//! The operations that a send request can ask for.

use crate::bindings;

c_enum! {
    /// What a send request asks for.
    #[doc(alias = "ib_wr_opcode")]
    pub enum Opcode {
        /// RDMA write.
        Write = IB_WR_RDMA_WRITE,
        /// RDMA write with immediate data.
        WriteWithImmediate = IB_WR_RDMA_WRITE_WITH_IMM,
        /// Send.
        Send = IB_WR_SEND,
        /// Send with immediate data.
        SendWithImmediate = IB_WR_SEND_WITH_IMM,
        /// RDMA read.
        Read = IB_WR_RDMA_READ,
        /// Atomic compare and swap.
        CompareSwap = IB_WR_ATOMIC_CMP_AND_SWP,
        /// Atomic fetch and add.
        FetchAdd = IB_WR_ATOMIC_FETCH_AND_ADD,
        /// Send that asks the receiver to invalidate one of its keys.
        SendWithInvalidate = IB_WR_SEND_WITH_INV,
        /// Invalidation of a local key.
        LocalInvalidate = IB_WR_LOCAL_INV,
        /// Fast registration.
        Register = IB_WR_REG_MR,
    }
}

/// Returns the plain counterpart of a masked atomic operation.
#[inline]
pub(crate) fn unmasked(opcode: bindings::ib_wr_opcode) -> Option<Opcode> {
    match opcode {
        bindings::IB_WR_MASKED_ATOMIC_CMP_AND_SWP => Some(Opcode::CompareSwap),
        bindings::IB_WR_MASKED_ATOMIC_FETCH_AND_ADD => Some(Opcode::FetchAdd),
        _ => None,
    }
}
