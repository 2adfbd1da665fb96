// SPDX-License-Identifier: GPL-2.0

//! What firmware needs in a QP's change of state beyond what the verbs ask for.

use crate::abi::{
    hcall::Service,
    qp::{self, State, Update},
};

/// The first hardware level that must be told to accept datagrams with a GRH.
const LEVEL_WITH_GRH_SWITCH: u8 = 0x22;

/// A change of state, which may be to the same state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transition {
    pub(crate) from: State,
    pub(crate) to: State,
}

impl Transition {
    /// Adds the new state, and whatever else firmware expects with it, to `update`.
    pub(crate) fn complete(self, update: &mut Update, service: Service, is_qp1: bool, level: u8) {
        update.set(qp::STATE, self.to as u32);
        match (self.from, self.to, service) {
            (State::Reset, State::Init, Service::Rc | Service::Uc) => {
                update.set(qp::RDMA_CONTROL, qp::RDMA_ENABLED);
            }
            (State::Init, State::Rtr, Service::Uc) if !update.has(qp::RESPONDER_RESOURCES) => {
                update.set(qp::RESPONDER_RESOURCES, 1_u32);
            }
            (State::Init, State::Rtr, Service::Ud) if !is_qp1 && level >= LEVEL_WITH_GRH_SWITCH => {
                update.set(qp::PRIMARY.has_grh, true);
            }
            _ => {}
        }
    }

    /// Whether the sends behind a failed one must be purged first.
    pub(crate) fn recovers_send_queue(self) -> bool {
        (self.from, self.to) == (State::Sqe, State::Rts)
    }
}
