// SPDX-License-Identifier: GPL-2.0

//! A queue pair's transport service and sizes.

use crate::bindings;

c_enum! {
    /// A queue pair's transport service.
    pub enum QpType {
        /// QP0, for subnet management.
        Smi = IB_QPT_SMI,
        /// QP1, for the general services.
        Gsi = IB_QPT_GSI,
        /// Reliable connection.
        Rc = IB_QPT_RC,
        /// Unreliable connection.
        Uc = IB_QPT_UC,
        /// Unreliable datagram.
        Ud = IB_QPT_UD,
        /// Whole Ethernet frames.
        RawPacket = IB_QPT_RAW_PACKET,
    }
}

impl QpType {
    /// Returns whether each send request names its own destination.
    #[inline]
    pub const fn is_datagram(self) -> bool {
        matches!(self, Self::Smi | Self::Gsi | Self::Ud)
    }
}

/// The sizes of a queue pair's work queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "ib_qp_cap")]
pub struct QpCapacity {
    /// Outstanding send requests.
    pub send_requests: u32,
    /// Outstanding receive requests.
    pub receive_requests: u32,
    /// Segments in a send request.
    pub send_segments: u32,
    /// Segments in a receive request.
    pub receive_segments: u32,
    /// Bytes of inline data in a send request.
    pub inline_bytes: u32,
}

impl QpCapacity {
    pub(crate) fn load(raw: &bindings::ib_qp_cap) -> Self {
        Self {
            send_requests: raw.max_send_wr,
            receive_requests: raw.max_recv_wr,
            send_segments: raw.max_send_sge,
            receive_segments: raw.max_recv_sge,
            inline_bytes: raw.max_inline_data,
        }
    }

    pub(crate) fn store(&self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.send_requests;
        raw.max_recv_wr = self.receive_requests;
        raw.max_send_sge = self.send_segments;
        raw.max_recv_sge = self.receive_segments;
        raw.max_inline_data = self.inline_bytes;
    }
}
