// SPDX-License-Identifier: GPL-2.0

//! The four modifies that firmware is known to take for an SRQ.

use transport::State;

use super::block::{ENABLE, EVENT_LOG, PRIMARY, QpBlock, SRQ_LIMIT, STATE};
use crate::hcall::{Outcome, Refusal, require, status};

/// Checks the whole block: which fields outside the mask firmware reads is unknown.
pub(super) fn check_modify(request: &QpBlock, mask: u64, from: State) -> Outcome {
    const INIT: u32 = 2;
    const RTR: u32 = 3;

    let mut known = QpBlock::default();
    let mut set_up = |state, enable| {
        known.set(PRIMARY.port, 1);
        known.set(STATE, state);
        known.set(ENABLE, enable);
    };
    match from {
        State::Reset if mask == STATE.mask => set_up(INIT, 0),
        State::Init if mask == ENABLE.mask => set_up(INIT, 1),
        State::Init if mask == STATE.mask => set_up(RTR, 1),
        State::Rtr | State::Error if mask == SRQ_LIMIT.mask | EVENT_LOG.mask => {
            known.set(SRQ_LIMIT, request.get(SRQ_LIMIT));
            known.arm_srq_limit();
        }
        _ => {
            return Err(Refusal::misuse(
                status::MASK_PARM,
                format!("an SRQ in {from:?} takes no modify with the mask {mask:#x}"),
            ));
        }
    }
    for (at, (given, expected)) in request.0.iter().zip(known.0).enumerate() {
        require!(
            *given == expected,
            status::PARAMETER,
            "byte {at:#x} of an SRQ's block is {given:#x}, not {expected:#x}"
        );
    }
    Ok(())
}
