// SPDX-License-Identifier: GPL-2.0

//! The 32-bit record of what a request asked for. It needs no kernel, and has host tests.

/// The state of one slot of a work queue.
///
/// A receive, and a signaled RDMA read, is recorded as its length. No message is longer than 2 GiB,
/// so the highest values are free for all other sends, and for slots without a consumer's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Posted(pub(crate) u32);

impl Posted {
    /// The least value that is not a length. The opcode is in bits 19 to 4.
    const SEND: u32 = 0xfff0_0000;
    /// The value of `IB_SEND_SIGNALED`, which is also its place in the record.
    pub(crate) const SIGNALED: u32 = 1 << 1;

    /// A request that the driver has posted for itself.
    pub(crate) const OWN: Self = Self(u32::MAX - Self::SIGNALED);
    /// No request.
    pub(crate) const VACANT: Self = Self(u32::MAX);

    /// A receive or a signaled read, with room for `length` bytes.
    #[inline]
    pub(crate) fn inbound(length: u64) -> Self {
        Self(length.min((Self::SEND - 1).into()) as u32)
    }

    /// Any other send.
    #[inline]
    pub(crate) const fn send(opcode: u32, flags: u32) -> Self {
        Self(Self::SEND | ((opcode & 0xffff) << 4) | (flags & Self::SIGNALED))
    }

    /// Whether this is the record of a consumer's request.
    #[inline]
    pub(crate) fn is_consumers(self) -> bool {
        self.0 < Self::OWN.0
    }

    /// The opcode that was given to [`Self::send`], if the record is from there.
    #[inline]
    pub(crate) fn send_opcode(self) -> Option<u32> {
        (self.0 >= Self::SEND).then_some((self.0 >> 4) & 0xffff)
    }

    /// How many bytes the request can take in.
    #[inline]
    pub(crate) fn length(self) -> u32 {
        self.send_opcode().map_or(self.0, |_| 0)
    }

    /// Whether a consumer expects to hear of the request's success.
    #[inline]
    pub(crate) fn is_awaited(self) -> bool {
        self.is_consumers() && (self.0 < Self::SEND || self.0 & Self::SIGNALED != 0)
    }
}
