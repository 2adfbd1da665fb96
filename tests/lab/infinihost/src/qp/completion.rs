// SPDX-License-Identifier: GPL-2.0

//! Completion queue entries.

use transport::{ReceiveCompletion, SendCompletion, Status};

use crate::block::{Block, Defined};

/// The bits that mean nothing in the entry of a send, of a receive and of a failure.
pub const UNUSED_IN_SENT: &Defined = &[
    (0x04, !0),
    (0x08, !0),
    (0x0c, !0),
    (0x10, !0),
    (0x1c, 0x7f_ff7f),
];
pub const UNUSED_IN_RECEIVED: &Defined =
    &[(0x04, 0xff_ffff), (0x0c, 0x0e00_0000), (0x1c, 0x7f_ff7f)];
pub const UNUSED_IN_FAILURE: &Defined = &[
    (0x04, !0),
    (0x08, !0),
    (0x0c, !0),
    (0x14, !0),
    (0x1c, 0x7f_ff7f),
];
/// Tavor mode alone has the size of the WQE below its address, and counts doorbells.
pub const WQE_SIZE: (usize, u32) = (0x18, 0x3f);
pub const DOORBELL_COUNT: (usize, u32) = (0x10, 0xffff);
/// A NOP has none to report.
pub const BYTE_COUNT: (usize, u32) = (0x14, !0);
/// Immediate data, or else the P_Key index of a special QP.
pub const IMMEDIATE: (usize, u32) = (0x10, !0);

pub fn sent(qp: u32, completion: &SendCompletion) -> Block {
    let opcode = completion.request.tag as u8;
    let last = u32::from_be_bytes([opcode, 0x80, 0, 0]);
    Block::from_words(&[
        qp,
        0,
        0,
        0,
        0,
        completion.length,
        completion.request.id as u32,
        last,
    ])
}

/// What the entry of a receive says beyond what the transport knows.
pub struct Arrival {
    pub path_bits: u8,
    /// The sum of a TCP or UDP segment behind a good IP header.
    pub checksum: Option<u16>,
    pub is_for_qp1: bool,
}

pub fn received(qp: u32, completion: &ReceiveCompletion, arrival: Arrival) -> Block {
    // The opcode of the message's last packet; it is always given as an "only" packet.
    let opcode = match (completion.is_write, completion.immediate) {
        (true, _) => 0x0b,
        (false, Some(_)) => 0x05,
        (false, None) if arrival.is_for_qp1 => 0x05,
        (false, None) => 0x04,
    };
    let [lid_high, lid_low] = completion.source_lid.to_be_bytes();
    let route = (u8::from(completion.has_grh) << 7) | arrival.path_bits;
    let [sum_high, sum_low] = arrival.checksum.unwrap_or(0).to_be_bytes().map(u32::from);
    let level = (completion.sl << 4) | u8::from(arrival.checksum.is_some());
    Block::from_words(&[
        qp,
        sum_high << 24,
        (sum_low << 24) | completion.source_qp,
        u32::from_be_bytes([level, route, lid_high, lid_low]),
        completion
            .immediate
            .unwrap_or(u32::from(completion.pkey_index) << 16),
        completion.length,
        completion.id as u32,
        opcode << 24,
    ])
}

/// An entry that reports an error.
///
/// In Tavor mode it also stands for all that are flushed behind it. The driver finds them through
/// their links, and stops once it has passed `doorbells` links that mark a doorbell.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub address: u32,
    pub status: Status,
    pub doorbells: u16,
}

impl Failure {
    pub fn encode(&self, qp: u32, is_send: bool) -> Block {
        let syndrome: u32 = match self.status {
            Status::Success => 0x00,
            Status::LocalLength => 0x01,
            Status::LocalQpOperation => 0x02,
            Status::LocalProtection => 0x04,
            Status::Flushed => 0x05,
            Status::BadResponse => 0x10,
            Status::RemoteInvalidRequest => 0x12,
            Status::RemoteAccess => 0x13,
            Status::RemoteOperation => 0x14,
            Status::RetryExceeded => 0x15,
            Status::RnrRetryExceeded => 0x16,
        };
        let (cause, opcode) = (
            (syndrome << 24) | u32::from(self.doorbells),
            0xfe | u32::from(is_send),
        );
        Block::from_words(&[qp, 0, 0, 0, cause, 0, self.address, opcode << 24])
    }
}
