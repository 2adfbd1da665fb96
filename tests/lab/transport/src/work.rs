// SPDX-License-Identifier: GPL-2.0

//! Work requests and their completions, free of any card's queue format.

use packet::Packet;

use crate::Path;

/// One entry of a scatter or gather list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Virtual address within the region.
    pub address: u64,
    /// Length in bytes.
    pub length: u32,
    /// The region's L_Key.
    pub key: u32,
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// Virtual address within the region.
    pub address: u64,
    /// The region's R_Key.
    pub key: u32,
}

/// Where a UD send goes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Destination {
    /// The address vector. Its `port` is ignored: a UD QP sends from its own.
    pub path: Path,
    /// Destination QP.
    pub qp: u32,
    /// Q_Key; one with the top bit set stands for the QP's own.
    pub qkey: u32,
    /// P_Key index for this request, in place of the QP's. For QP1.
    pub pkey_index: Option<u16>,
}

/// What a send queue entry asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Send on a connected QP.
    Send,
    /// Send on a UD QP.
    SendTo(Destination),
    /// RDMA write.
    Write(Remote),
    /// RDMA read.
    Read(Remote),
    /// Atomic compare and swap.
    CompareSwap {
        /// The word to work on.
        remote: Remote,
        /// The value that it must hold.
        compare: u64,
        /// The value to store.
        swap: u64,
    },
    /// Atomic fetch and add.
    FetchAdd {
        /// The word to work on.
        remote: Remote,
        /// The value to add.
        add: u64,
    },
    /// The adapter has dealt with the entry itself: a raw packet, a no-op, or
    /// one that it cannot decode. It completes in its turn with this status.
    Finished(Status),
}

/// A send queue entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SendRequest {
    /// Returned in the completion.
    pub id: u64,
    /// A second word for the adapter's own use, returned in the completion.
    pub tag: u64,
    /// What to do.
    pub operation: Operation,
    /// Data held in the entry itself. It precedes that of `segments`.
    pub inline: Vec<u8>,
    /// The data, or the buffer for a read's or an atomic's result.
    pub segments: Vec<Segment>,
    /// Immediate data of a send or a write, as a big-endian number.
    pub immediate: Option<u32>,
    /// An R_Key for the peer to invalidate. Only for an RC send without immediate data.
    pub invalidate: Option<u32>,
    /// Whether success is to be reported.
    pub signaled: bool,
    /// Sets the solicited event bit.
    pub solicited: bool,
    /// Waits for earlier reads and atomics.
    pub fence: bool,
}

impl SendRequest {
    /// A signaled request with no data and no other flag.
    pub fn new(id: u64, operation: Operation) -> Self {
        Self {
            id,
            tag: 0,
            operation,
            inline: Vec::new(),
            segments: Vec::new(),
            immediate: None,
            invalidate: None,
            signaled: true,
            solicited: false,
            fence: false,
        }
    }

    pub(crate) fn length(&self) -> u64 {
        self.inline.len() as u64 + total_length(&self.segments)
    }
}

pub(crate) fn total_length(segments: &[Segment]) -> u64 {
    segments.iter().map(|s| u64::from(s.length)).sum()
}

/// A receive queue entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReceiveRequest {
    /// Returned in the completion.
    pub id: u64,
    /// The buffer.
    pub segments: Vec<Segment>,
}

/// How a work request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It was carried out.
    Success,
    /// The message is too long for the buffer or for the service.
    LocalLength,
    /// The request makes no sense on this QP.
    LocalQpOperation,
    /// A segment is not covered by a suitable region.
    LocalProtection,
    /// The QP was in error.
    Flushed,
    /// The responder answered with the wrong kind of packet.
    BadResponse,
    /// The responder found the request invalid; on a receive, we did.
    RemoteInvalidRequest,
    /// The responder refused the R_Key, the range or the kind of access.
    RemoteAccess,
    /// The responder could not carry the request out.
    RemoteOperation,
    /// No acknowledgement came.
    RetryExceeded,
    /// The responder never had a receive ready.
    RnrRetryExceeded,
}

/// The end of a send queue entry. Each one gets this, signaled or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SendCompletion {
    /// The request.
    pub request: SendRequest,
    /// How it ended.
    pub status: Status,
    /// Length of the message.
    pub length: u32,
}

impl SendCompletion {
    /// Whether it belongs on the CQ: it was signaled, or it failed.
    pub fn is_reported(&self) -> bool {
        self.request.signaled || self.status != Status::Success
    }
}

/// The end of a receive queue entry. A failure sets only `id` and `status`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReceiveCompletion {
    /// From the request.
    pub id: u64,
    /// How it ended.
    pub status: Status,
    /// Length of the message; for UD, with the 40 bytes kept for a GRH.
    pub length: u32,
    /// The message was an RDMA write with immediate data, not a send.
    pub is_write: bool,
    /// Immediate data, as a big-endian number.
    pub immediate: Option<u32>,
    /// The solicited event bit.
    pub solicited: bool,
    /// The sender's QP.
    pub source_qp: u32,
    /// The sender's LID.
    pub source_lid: u16,
    /// The LID that the packet was sent to, path bits included.
    pub destination_lid: u16,
    /// Service level.
    pub sl: u8,
    /// Index of the P_Key that admitted the packet.
    pub pkey_index: u16,
    /// The packet had a GRH; for UD it is at the start of the buffer.
    pub has_grh: bool,
}

impl ReceiveCompletion {
    /// A success whose message ended with `packet`.
    pub(crate) fn success(
        id: u64,
        packet: &Packet,
        length: u32,
        source_qp: u32,
        pkey_index: u16,
    ) -> Self {
        Self {
            length,
            immediate: packet.immediate,
            solicited: packet.bth.solicited,
            source_qp,
            source_lid: packet.lrh.slid,
            destination_lid: packet.lrh.dlid,
            sl: packet.lrh.sl,
            pkey_index,
            has_grh: packet.grh.is_some(),
            ..Self::bare(id, Status::Success)
        }
    }

    pub(crate) fn bare(id: u64, status: Status) -> Self {
        Self {
            id,
            status,
            length: 0,
            is_write: false,
            immediate: None,
            solicited: false,
            source_qp: 0,
            source_lid: 0,
            destination_lid: 0,
            sl: 0,
            pkey_index: 0,
            has_grh: false,
        }
    }
}
