// SPDX-License-Identifier: GPL-2.0

//! Turning a CQE into a work completion.

use crate::{
    hw::{cqe::*, wqe::opcode},
    transport::{family::Family, ring::Cqe},
};
use mad::Words;
use rdma::{Completion, CompletionOpcode, CompletionStatus, Lid, Qpn, Received};

#[inline(always)]
pub(super) fn describe_send(completion: Completion<'_>, cqe: Cqe<'_>, code: u32) {
    match code {
        opcode::SEND => completion.sent(CompletionOpcode::Send, 0),
        opcode::WRITE => completion.sent(CompletionOpcode::Write, 0),
        opcode::READ => completion.sent(CompletionOpcode::Read, cqe.get(BYTE_COUNT)),
        _ => completion.aside(|it| describe_other_send(it, code)),
    }
}

#[inline(never)]
fn describe_other_send(completion: Completion<'_>, code: u32) {
    const ATOMIC_BYTES: u32 = 8;
    match code {
        opcode::NOP => completion.done_locally(),
        opcode::SEND_WITH_IMMEDIATE => completion.sent_with_immediate(CompletionOpcode::Send),
        opcode::WRITE_WITH_IMMEDIATE => completion.sent_with_immediate(CompletionOpcode::Write),
        opcode::COMPARE_AND_SWAP => completion.sent(CompletionOpcode::CompareSwap, ATOMIC_BYTES),
        opcode::FETCH_AND_ADD => completion.sent(CompletionOpcode::FetchAdd, ATOMIC_BYTES),
        _ => completion.failed(CompletionStatus::General, code),
    }
}

/// What every successful receive reports.
fn plain_receive(cqe: Cqe<'_>) -> Received {
    let grh_and_path = cqe.get8(GRH_AND_PATH_BITS);
    Received {
        opcode: CompletionOpcode::Receive,
        length: cqe.get(BYTE_COUNT),
        immediate: None,
        source_qpn: Qpn(cqe.get(SOURCE_QPN)),
        source_lid: Lid(cqe.get16(SLID)),
        sl: cqe.get8(SL),
        path_bits: grh_and_path & !HAS_GRH,
        pkey_index: cqe.get16(PKEY_INDEX),
        has_grh: grh_and_path & HAS_GRH != 0,
        checksum_ok: false,
    }
}

// A bit for the opcode of each last or only packet with immediate data, for any service.
const SEND_WITH_IMMEDIATE: u32 = (1 << 0x03) | (1 << 0x05);
const WRITE_WITH_IMMEDIATE: u32 = (1 << 0x09) | (1 << 0x0b);

/// Whether the opcode `code` of a received packet is in that `set`.
fn is_among(set: u32, code: u32) -> bool {
    set & (1 << (code % 32)) != 0
}

/// Whether a receive with the opcode `code` has succeeded, and has nothing but [`plain_receive`] to
/// report.
#[inline(always)]
pub(super) fn is_plain_receive<F: Family>(cqe: Cqe<'_>, code: u32) -> bool {
    const FAILED: u32 = (1 << (RECV_FAILED % 32)) | (1 << (SEND_FAILED % 32));
    !(is_among(SEND_WITH_IMMEDIATE | WRITE_WITH_IMMEDIATE | FAILED, code)
        || (F::CHECKSUMS && cqe.test(IP_OK)))
}

/// Reports a successful receive. `code` is its opcode, unless it [is plain](is_plain_receive).
#[inline(always)]
pub(super) fn describe_receive<F: Family>(
    completion: Completion<'_>,
    cqe: Cqe<'_>,
    code: Option<u32>,
) {
    match code {
        None => completion.received(plain_receive(cqe)),
        Some(code) => completion.aside(|it| describe_other_receive::<F>(it, cqe, code)),
    }
}

#[inline(never)]
fn describe_other_receive<F: Family>(completion: Completion<'_>, cqe: Cqe<'_>, code: u32) {
    let mut message = plain_receive(cqe);
    if is_among(SEND_WITH_IMMEDIATE | WRITE_WITH_IMMEDIATE, code) {
        message.immediate = Some(cqe.get(IMMEDIATE).to_be_bytes());
    }
    if is_among(WRITE_WITH_IMMEDIATE, code) {
        message.opcode = CompletionOpcode::ReceiveWriteImmediate;
    }
    message.checksum_ok =
        F::CHECKSUMS && cqe.test(IP_OK) && cqe.get(CHECKSUM_LOW) & cqe.get(CHECKSUM_HIGH) == 0xff;
    completion.received(message);
}

pub(super) fn status(syndrome: u32) -> CompletionStatus {
    match syndrome {
        0x01 => CompletionStatus::LocalLength,
        0x02 => CompletionStatus::LocalQpOperation,
        0x03 => CompletionStatus::LocalEecOperation,
        0x04 => CompletionStatus::LocalProtection,
        FLUSHED => CompletionStatus::Flushed,
        0x06 => CompletionStatus::WindowBind,
        0x10 => CompletionStatus::BadResponse,
        0x11 => CompletionStatus::LocalAccess,
        0x12 => CompletionStatus::RemoteInvalidRequest,
        0x13 => CompletionStatus::RemoteAccess,
        0x14 => CompletionStatus::RemoteOperation,
        0x15 => CompletionStatus::RetryExceeded,
        0x16 => CompletionStatus::RnrRetryExceeded,
        0x20 => CompletionStatus::LocalRddViolation,
        0x21 => CompletionStatus::RemoteInvalidRdRequest,
        0x22 => CompletionStatus::RemoteAborted,
        0x23 => CompletionStatus::InvalidEecNumber,
        0x24 => CompletionStatus::InvalidEecState,
        _ => CompletionStatus::General,
    }
}
