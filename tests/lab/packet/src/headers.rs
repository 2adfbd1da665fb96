// SPDX-License-Identifier: GPL-2.0

//! The headers. A field narrower than its type is cut to its width when encoded.

use crate::{Operation, Service};

/// Local route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lrh {
    /// Virtual lane, 4 bits.
    pub vl: u8,
    /// Service level, 4 bits.
    pub sl: u8,
    /// Destination LID.
    pub dlid: u16,
    /// Source LID.
    pub slid: u16,
}

/// Global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grh {
    /// Traffic class.
    pub traffic_class: u8,
    /// Flow label, 20 bits.
    pub flow_label: u32,
    /// Hop limit.
    pub hop_limit: u8,
    /// Source GID.
    pub sgid: [u8; 16],
    /// Destination GID.
    pub dgid: [u8; 16],
}

/// Base transport header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bth {
    /// The opcode's transport service.
    pub service: Service,
    /// The opcode's operation.
    pub operation: Operation,
    /// Asks the receiver for a solicited event.
    pub solicited: bool,
    /// MigReq: the sender's path migration state is Migrated.
    pub migrated: bool,
    /// Partition key.
    pub pkey: u16,
    /// Destination QP, 24 bits.
    pub dest_qp: u32,
    /// Asks for an acknowledgement.
    pub ack_request: bool,
    /// Packet sequence number, 24 bits.
    pub psn: u32,
}

impl Bth {
    /// A header with no flag set.
    pub fn new(service: Service, operation: Operation, pkey: u16, dest_qp: u32, psn: u32) -> Self {
        Self {
            service,
            operation,
            solicited: false,
            migrated: false,
            pkey,
            dest_qp,
            ack_request: false,
            psn,
        }
    }
}

/// Datagram extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    /// Queue key.
    pub qkey: u32,
    /// Source QP, 24 bits.
    pub src_qp: u32,
}

/// RDMA extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    /// Virtual address at the responder.
    pub address: u64,
    /// Remote key.
    pub rkey: u32,
    /// Bytes in the whole message.
    pub length: u32,
}

/// Atomic extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicEth {
    /// Virtual address at the responder.
    pub address: u64,
    /// Remote key.
    pub rkey: u32,
    /// The value to swap in or to add.
    pub swap_add: u64,
    /// The value to compare with.
    pub compare: u64,
}

/// Acknowledgement extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aeth {
    /// ACK and credits, RNR NAK and timer, or NAK and cause.
    pub syndrome: u8,
    /// Message sequence number, 24 bits.
    pub msn: u32,
}
