// SPDX-License-Identifier: GPL-2.0

//! The way of a completion from its QP to its CQ, on which it may be delayed or falsified.

use std::time::Duration;

use fabric::Context;
use transport::{Service, State};

use super::{Body, Role};
use crate::Ehca;
use crate::cq::Cqe;
use crate::layout::{Block, bit};

/// With a QP's handle, the token of the timer that writes its late completions.
pub(crate) const LATE_TIMER: u64 = bit(0);
/// Long enough for an emulated guest to find its CQ empty.
const LATENESS: Duration = Duration::from_millis(200);
/// So many of a QP's completions are garbled before one may fail, which ends a connection.
const SPARED: u32 = 16;

#[derive(Debug)]
pub(super) struct Completion {
    pub cqe: Cqe,
    pub is_receive: bool,
    /// It is solicited or a failure.
    pub urgent: bool,
}

#[derive(Debug, Default)]
pub(super) struct Delivery {
    /// A fault makes completions wait until the QP stops.
    holds: bool,
    /// A modify has stopped the QP, and completions wait for the timer.
    is_late: bool,
    waiting: Vec<Completion>,
    last_id: Option<u64>,
    garbled: u32,
}

impl Body {
    /// The ID of the last request whose completion has been written.
    pub fn last_completed(&self) -> Option<u64> {
        self.delivery.last_id
    }

    /// Whether function 4 can tell a driver which completions are still due.
    fn has_positions(&self) -> bool {
        !matches!(self.role, Role::Attached(_) | Role::Srq)
    }

    /// Prepares for a modify. What the move to ERR leaves unwritten comes late.
    pub(super) fn time_completions(&mut self, from: State, to: State) {
        if from != to {
            self.delivery.is_late = to == State::Error && self.has_positions();
        }
    }
}

impl Ehca {
    pub(super) fn hold_if_asked(&mut self, qp: &mut Body) {
        if qp.service == Service::Rc && qp.has_positions() && self.faults.qps_to_hold > 0 {
            self.faults.qps_to_hold -= 1;
            qp.delivery.holds = true;
        }
    }

    pub(super) fn deliver(&mut self, qp: &mut Body, completion: Completion) {
        let is_mad_send = matches!(qp.role, Role::Special(_)) && !completion.is_receive;
        if is_mad_send && self.faults.mad_completions_to_lose > 0 {
            self.faults.mad_completions_to_lose -= 1;
        } else if qp.delivery.holds || qp.delivery.is_late {
            qp.delivery.waiting.push(completion);
        } else {
            self.write_completion(qp, completion);
        }
    }

    /// Decides on the waiting completions of a QP whose state has gone from `from` to `to`.
    pub(super) fn settle_delivery(
        &mut self,
        cx: &mut Context<'_>,
        handle: u64,
        qp: &mut Body,
        (from, to): (State, State),
    ) {
        if qp.delivery.waiting.is_empty() || !matches!(to, State::Error | State::Reset) {
            return;
        }
        if !qp.delivery.is_late {
            self.write_waiting(qp);
        } else if from != to {
            cx.set_timer(handle | LATE_TIMER, LATENESS);
        }
    }

    /// Writes the completions that a QP still owes.
    pub(crate) fn catch_up(&mut self, handle: u64) {
        if self.faults.broken {
            return;
        }
        if let Some(mut qp) = self.qps.remove(&handle) {
            if qp.body.delivery.is_late {
                self.counters.late_completions += qp.body.delivery.waiting.len() as u64;
                self.write_waiting(&mut qp.body);
            }
            self.qps.insert(handle, qp);
        }
    }

    fn write_waiting(&mut self, qp: &mut Body) {
        for completion in std::mem::take(&mut qp.delivery.waiting) {
            self.write_completion(qp, completion);
        }
    }

    fn write_completion(&mut self, qp: &mut Body, mut completion: Completion) {
        self.garble(qp, &mut completion);
        qp.delivery.last_id = Some(completion.cqe.u64(0));
        let (own, other) = if completion.is_receive {
            (qp.receive.cq, qp.send.cq)
        } else {
            (qp.send.cq, qp.receive.cq)
        };
        if own != other && self.faults.completions_to_misplace > 0 {
            self.faults.completions_to_misplace -= 1;
            self.complete(other, completion.cqe, completion.urgent);
        }
        self.complete(own, completion.cqe, completion.urgent);
    }

    fn garble(&mut self, qp: &mut Body, completion: &mut Completion) {
        let Some(garbler) = &mut self.faults.garbler else {
            return;
        };
        if !garbler.strikes() {
            return;
        }
        garbler.garble(&mut completion.cqe, qp.delivery.garbled >= SPARED);
        qp.delivery.garbled = qp.delivery.garbled.saturating_add(1);
        let counters = &mut self.counters;
        counters.garbled += 1;
        match (qp.role, qp.service) {
            _ if !completion.is_receive => {}
            (Role::Special(_), _) => {}
            (Role::Attached(_), _) => counters.garbled_srq += 1,
            (_, Service::Ud) => counters.garbled_ud += 1,
            _ => counters.garbled_rc += 1,
        }
    }
}
