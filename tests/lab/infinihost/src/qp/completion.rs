// SPDX-License-Identifier: GPL-2.0

//! Completion queue entries.

use transport::{ReceiveCompletion, SendCompletion, Status};

use crate::block::Block;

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

pub fn received(qp: u32, completion: &ReceiveCompletion, path_bits: u8) -> Block {
    // The opcode of the message's last packet; it is always given as an "only" packet.
    let opcode = match (completion.is_write, completion.immediate) {
        (true, _) => 0x0b,
        (false, Some(_)) => 0x05,
        (false, None) => 0x04,
    };
    let [lid_high, lid_low] = completion.source_lid.to_be_bytes();
    let route = (u8::from(completion.has_grh) << 7) | path_bits;
    Block::from_words(&[
        qp,
        0,
        completion.source_qp,
        u32::from_be_bytes([completion.sl << 4, route, lid_high, lid_low]),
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
