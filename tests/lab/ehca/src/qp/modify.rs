// SPDX-License-Identifier: GPL-2.0

//! Changing and querying a QP.

use fabric::Context;
use transport::{Service, State};

use super::block::{self, PRIMARY, QpBlock};
use super::{Body, QueuePair, Role, srq};
use crate::Ehca;
use crate::hcall::{Call, Outcome, require, status};
use crate::layout::Block;
use crate::ports::find_port;

impl QueuePair {
    fn current_block(&self) -> QpBlock {
        let mut block = self.body.block.clone();
        block.refresh(&self.engine);
        block
    }
}

impl Body {
    /// Takes on what a modify means for the queues, before the transport layer sees it.
    fn enter(&mut self, from: State, to: State, block: QpBlock) {
        self.block = block;
        self.is_being_purged = false;
        self.may_find_positions = to == State::Error && !self.seen_in_error;
        self.time_completions(from, to);
        match (from, to) {
            (_, State::Reset) => {
                self.block = QpBlock::default();
                if let Role::Special(port) = self.role {
                    self.block.set(PRIMARY.port, port.into());
                }
                self.enabled = false;
                self.seen_in_error = false;
                self.send.restart_at(0, 0);
                self.receive.restart_at(0, 0);
            }
            // The failed request comes round again. The driver rings anew for those behind it.
            (State::Sqe, State::Rts) if self.service == Service::Ud => {
                self.send.restart_at(self.failed_send, 1)
            }
            _ => {}
        }
    }
}

impl Ehca {
    pub(crate) fn query_qp(&mut self, call: &mut Call) -> Outcome {
        let qp = self.qp_mut(call.r[5])?;
        require!(
            qp.body.role != Role::Srq || qp.engine.state() != State::Reset,
            status::R_STATE,
            "an SRQ is not queried in RESET"
        );
        qp.body.seen_in_error = qp.has_failed();
        let Body {
            send,
            receive,
            events,
            role,
            ..
        } = &qp.body;
        let QpBlock(mut block) = qp.current_block();
        block.put_u32(0xd0, send.entries as u32);
        block.put_u32(0xd4, receive.entries as u32);
        block.put_u32(0xdc, events.number);
        block.put_u32(0xf0, send.segments as u32);
        block.put_u32(0xf4, receive.segments as u32);
        if let Role::Attached(srq) = role {
            block.put_u64(0x108, *srq);
        }
        call.reply_with(6, &block)
    }

    pub(crate) fn modify_qp(&mut self, cx: &mut Context<'_>, call: &mut Call) -> Outcome {
        let [handle, mask] = [call.r[5], call.r[6]];
        let mut request = QpBlock::default();
        self.bus
            .read("a control block", call.page(7)?, &mut request.0)?;

        let qp = self.qp(handle)?;
        require!(
            qp.body.has_pages(),
            status::R_STATE,
            "the QP still lacks pages"
        );
        require!(!qp.body.disabled, status::R_STATE);
        if qp.body.role == Role::Srq {
            srq::check_modify(&request, mask, qp.engine.state())?;
        }
        let mut block = qp.current_block();
        block.update(&request, mask)?;
        let (from, to) = (qp.engine.state(), block.state()?);
        // A QP can fail between the driver's query and its modify.
        require!(
            from.may_become(to) || !matches!(from, State::Sqe | State::Error),
            status::R_STATE
        );
        require!(
            from.may_become(to) || mask & block::STATE.mask == 0,
            status::R_STATE,
            "a QP cannot go from {from:?} to {to:?}"
        );
        if !matches!(to, State::Reset | State::Error) {
            self.check_modify(cx, &qp.body, &block, mask, (from, to))?;
        }
        let attributes = block.attributes(cx, qp.body.service)?;

        self.drive(cx, handle, |engine, host| {
            host.qp.enabled |= mask & block::ENABLE.mask != 0;
            host.qp.limit_armed |= mask & block::EVENT_LOG.mask != 0;
            host.qp.enter(from, to, block);
            // The one refusal left is of RTR to RTR, which only changes an SRQ's limit.
            engine.modify(host, to, attributes).ok()
        });
        Ok(())
    }

    fn check_modify(
        &self,
        cx: &Context<'_>,
        qp: &Body,
        block: &QpBlock,
        mask: u64,
        (from, to): (State, State),
    ) -> Outcome {
        let enables = mask & block::ENABLE.mask != 0;
        require!(
            !enables || (mask == block::ENABLE.mask && from == State::Init),
            status::MASK_PARM,
            "a QP is enabled in INIT, by a call that does nothing else"
        );
        require!(
            to == State::Init || qp.enabled,
            status::R_STATE,
            "the QP has not been enabled"
        );
        if qp.role == Role::Srq {
            require!(
                u64::from(block.get(block::SRQ_LIMIT)) <= qp.receive.entries,
                status::PARAMETER
            );
            return Ok(());
        }

        let is_qp1 = matches!(qp.role, Role::Special(_));
        require!(
            mask & (block::SRQ_LIMIT.mask | block::EVENT_LOG.mask) == 0,
            status::MASK_PARM,
            "only an SRQ has a limit"
        );
        require!(
            !is_qp1 || mask & PRIMARY.port.mask == 0,
            status::MASK_PARM,
            "QP1 is given no port"
        );
        let (number, port) = find_port(cx, block.get(PRIMARY.port).into())?;
        require!(
            self.ports
                .get(&number)
                .is_some_and(|port| port.has_been_active),
            status::PORT_PARM
        );
        require!(!enables || port.lid != 0, status::PORT_PARM);

        let needs_grh_flag = qp.service == Service::Ud && !is_qp1 && !self.board.first_generation;
        require!(
            to != State::Rtr || !needs_grh_flag || block.get(PRIMARY.has_grh) == 1,
            status::ATTR_PARM,
            "a UD QP needs the GRH flag for RTR"
        );
        block::check_complete(mask, qp.service, from, to)
    }
}
