// SPDX-License-Identifier: GPL-2.0

//! The formats of work requests and completions.

use transport::{
    Destination, GlobalRoute, Operation, Path, ReceiveCompletion, ReceiveRequest, Remote, Segment,
    SendRequest, Service, Status,
};

use super::queue::SEGMENT_SIZE;
use super::{Body, Role, Signalling, block};
use crate::board::{MTU_CODE, PKEYS};
use crate::cq::Cqe;
use crate::layout::Block;

const OPCODE: usize = 0x08;
const FLAGS: usize = 0x09;
const SEND: u8 = 0x80;
const READ: u8 = 0x40;
const WRITE: u8 = 0x20;
const RECEIVE: u8 = 0x01;
const RECEIVE_WRITE: u8 = 0x02;

const SIGNALED: u8 = 0x80;
const FENCE: u8 = 0x40;
const IMMEDIATE: u8 = 0x20;
const SOLICITED: u8 = 0x10;

const PURGE_AT: usize = 0x0c;
const PURGE: u8 = 0x08;
const SEGMENT_COUNT: usize = 0x0d;

const FAILED: u32 = 0x8000_0000;
pub(super) const PURGED: u32 = FAILED | 0x10;

pub(super) fn is_purged(wqe: &[u8]) -> bool {
    wqe[PURGE_AT] == PURGE
}

fn segments(wqe: &[u8], from: usize) -> Result<Vec<Segment>, String> {
    let count = usize::from(wqe[SEGMENT_COUNT]);
    let list = wqe
        .get(from..from + count * SEGMENT_SIZE)
        .ok_or_else(|| format!("{count} segments do not fit the entry"))?;
    Ok(list
        .chunks(SEGMENT_SIZE)
        .map(|entry| Segment {
            address: entry.u64(0),
            key: entry.u32(8),
            length: entry.u32(12),
        })
        .collect())
}

pub(super) fn decode_receive(wqe: &[u8]) -> Result<ReceiveRequest, String> {
    if let Some(at) = (OPCODE..0x40).find(|&at| at != SEGMENT_COUNT && wqe[at] != 0) {
        return Err(format!("reserved byte {at:#x} is set"));
    }
    Ok(ReceiveRequest {
        id: wqe.u64(0),
        segments: segments(wqe, 0x40)?,
    })
}

fn address_vector(vector: &[u8]) -> Result<Path, String> {
    let first_word = vector.u32(0x18);
    if first_word >> 28 != 6 || vector[0x1e] != 0x1b {
        return Err("the address vector lacks a GRH's version and next header".into());
    }
    let global = match vector[1] {
        0 => None,
        1 => Some(GlobalRoute {
            source: vector.array(0x20),
            destination: vector.array(0x30),
            traffic_class: (first_word >> 20) as u8,
            flow_label: first_word & 0xf_ffff,
            hop_limit: vector[0x1f],
        }),
        flag => return Err(format!("the address vector's GRH flag is {flag}")),
    };
    if vector[0] > 15 {
        return Err(format!("there is no service level {}", vector[0]));
    }
    Ok(Path {
        sl: vector[0],
        dlid: vector.u16(2),
        path_bits: vector[7],
        global,
        ..Path::default()
    })
}

fn datagram(qp: &Body, wqe: &[u8], length: u64) -> Result<Operation, String> {
    let vector = &wqe[0x20..0x60];
    let to = Destination {
        path: address_vector(vector)?,
        qp: wqe.u32(0x10) >> 8,
        qkey: wqe.u32(0x18),
        pkey_index: matches!(qp.role, Role::Special(_)).then(|| wqe.u16(0x0a)),
    };
    match vector[11] {
        _ if to.qp == 0 => Err("a partition cannot send to QP0".into()),
        _ if to.qkey >> 31 == 1 && to.qkey != qp.block.get(block::QKEY) => Err(format!(
            "the Q_Key {:#x} was not replaced by the QP's own",
            to.qkey
        )),
        _ if to.pkey_index >= Some(PKEYS) => Ok(Operation::Finished(Status::LocalQpOperation)),
        code @ 1..=MTU_CODE if length > 128 << code => Ok(Operation::Finished(Status::LocalLength)),
        1..=MTU_CODE => Ok(Operation::SendTo(to)),
        code => Err(format!("the port has no MTU with the code {code}")),
    }
}

/// A request with no effect that stands for `wqe`. The tag holds its position and its opcode.
pub(super) fn placeholder(position: u64, wqe: &[u8]) -> SendRequest {
    SendRequest {
        tag: (position << 8) | u64::from(wqe[OPCODE]),
        ..SendRequest::new(wqe.u64(0), Operation::Finished(Status::LocalQpOperation))
    }
}

pub(super) fn position(request: &SendRequest) -> u64 {
    request.tag >> 8
}

pub(super) fn decode_send(qp: &Body, position: u64, wqe: &[u8]) -> Result<SendRequest, String> {
    let flags = wqe[FLAGS];
    if is_purged(wqe) {
        return Err("only a UD request can be purged".into());
    }
    if flags & SOLICITED != 0 {
        return Err("no driver has set the solicited flag".into());
    }
    if flags & FENCE != 0 && qp.service != Service::Uc {
        return Err("no driver has set the fence flag but on UC".into());
    }
    if flags & 0x0f != 0 || wqe[PURGE_AT] != 0 {
        return Err("reserved flags are set".into());
    }
    let segments = segments(
        wqe,
        if qp.service == Service::Ud {
            0x60
        } else {
            0x40
        },
    )?;
    let length = segments
        .iter()
        .map(|segment| u64::from(segment.length))
        .sum();
    let remote = Remote {
        address: wqe.u64(0x20),
        key: wqe.u32(0x28),
    };
    let operation = match (wqe[OPCODE], qp.service) {
        (SEND, Service::Ud) => datagram(qp, wqe, length)?,
        (SEND, _) => Operation::Send,
        (READ | WRITE, Service::Rc | Service::Uc) if wqe.u64(0x30) != length => {
            return Err(format!(
                "the total length is {}, but the segments hold {length}",
                wqe.u64(0x30)
            ));
        }
        (WRITE, Service::Rc | Service::Uc) => Operation::Write(remote),
        (READ, Service::Rc) => Operation::Read(remote),
        (opcode, service) => {
            return Err(format!(
                "a QP of service {service:?} has no operation {opcode:#x}"
            ));
        }
    };
    Ok(SendRequest {
        operation,
        segments,
        immediate: (flags & IMMEDIATE != 0).then(|| wqe.u32(0x1c)),
        signaled: match qp.signalling {
            Signalling::Never => false,
            Signalling::PerRequest => flags & SIGNALED != 0,
            Signalling::Always => true,
        },
        fence: flags & FENCE != 0,
        ..placeholder(position, wqe)
    })
}

pub(super) fn send_status(status: Status) -> u32 {
    let remote = |detail: u32| 0x07 | (detail << 11);
    FAILED
        | match status {
            Status::Success => return 0,
            Status::LocalLength => 0x01,
            Status::LocalQpOperation => 0x02,
            Status::LocalProtection => 0x04,
            Status::Flushed => 0x05,
            Status::RemoteInvalidRequest => remote(1),
            Status::RemoteAccess => remote(2),
            Status::RemoteOperation => remote(3),
            Status::RetryExceeded => 0x08,
            Status::RnrRetryExceeded => 0x09,
            Status::BadResponse => 0x0d,
        }
}

fn receive_status(status: Status) -> u32 {
    const RECEIVE_SIDE: u32 = 0x20;
    match status {
        Status::LocalLength
        | Status::LocalQpOperation
        | Status::LocalProtection
        | Status::Flushed => send_status(status) | RECEIVE_SIDE,
        _ => send_status(status),
    }
}

fn completion(qp: &Body, id: u64, opcode: u8, length: u32, status: u32) -> Cqe {
    let mut cqe = [0; 64];
    cqe.put_u64(0x00, id);
    cqe[OPCODE] = opcode;
    cqe.put_u32(0x0c, length);
    cqe.put_u32(0x14, qp.events.number);
    cqe.put_u32(0x1c, qp.events.token);
    cqe.put_u32(0x3c, status);
    cqe
}

pub(super) fn encode_send(qp: &Body, request: &SendRequest, length: u32, status: u32) -> Cqe {
    completion(qp, request.id, request.tag as u8, length, status)
}

pub(super) fn encode_receive(qp: &Body, done: &ReceiveCompletion) -> Cqe {
    let opcode = if done.is_write {
        RECEIVE_WRITE
    } else {
        RECEIVE
    };
    let mut cqe = completion(
        qp,
        done.id,
        opcode,
        done.length,
        receive_status(done.status),
    );
    cqe[FLAGS] = 0x80
        | (u8::from(done.immediate.is_some()) << 6)
        | (u8::from(done.has_grh) << 5)
        | (u8::from(done.solicited) << 4);
    cqe.put_u32(0x10, done.immediate.unwrap_or(0));
    cqe[0x19] = done.sl;
    cqe.put_u32(0x24, done.source_qp);
    // Real firmware may give only the path bits. A driver that masks works with both.
    cqe.put_u16(0x28, done.destination_lid);
    cqe.put_u16(0x2a, done.source_lid);
    cqe.put_u16(0x2e, done.pkey_index);
    cqe
}
