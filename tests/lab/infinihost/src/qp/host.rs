// SPDX-License-Identifier: GPL-2.0

//! The card as the transport engine of one QP sees it.

use fabric::Context;
use packet::Packet;
use transport::{
    Access, Attributes, Denied, ReceiveCompletion, ReceiveRequest, Rejection, SendCompletion,
    SendRequest, Status,
};

use super::completion::{self, Arrival, Failure};
use super::send::{TAG_HAS_DOORBELL, opcode};
use super::{Queues, Receives};
use crate::block::{Block, Defined};
use crate::card::Card;
use crate::eq::{Event, kind};
use crate::region::Buffer;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Send,
    Receive,
}

pub struct Host<'a, 'b> {
    pub(super) card: &'a mut Card,
    pub(super) cx: &'a mut Context<'b>,
    pub(super) queues: &'a mut Queues,
    /// Whether a raw packet that is fetched now goes out.
    pub(super) may_send: bool,
    /// What the card has found of the checksums of the packet that arrives now.
    pub checksum: Option<u16>,
    /// Tavor mode: each side's error entry, held back while flushes are added to it.
    failures: [Option<Failure>; 2],
}

impl<'a, 'b> Host<'a, 'b> {
    pub(super) fn new(
        card: &'a mut Card,
        cx: &'a mut Context<'b>,
        queues: &'a mut Queues,
        may_send: bool,
    ) -> Self {
        Self {
            card,
            cx,
            queues,
            may_send,
            checksum: None,
            failures: [None; 2],
        }
    }

    pub(super) fn attributes(&mut self) -> Attributes {
        self.queues.context.attributes(self.cx)
    }

    pub(super) fn finish(&mut self) {
        self.release_failure(Side::Send);
        self.release_failure(Side::Receive);
    }

    fn post(&mut self, side: Side, mut entry: Block, unused: &Defined, solicited: bool) {
        let cq = match side {
            Side::Send => self.queues.context.send_cq(),
            Side::Receive => self.queues.context.receive_cq(),
        };
        self.card.quirks.litter(&mut entry, unused);
        if self.card.board.is_mem_free() && entry.u32(completion::WQE_SIZE.0) % 64 == 0 {
            self.card.quirks.litter(&mut entry, &[completion::WQE_SIZE]);
        }
        self.card.tamper(self.queues.number, &mut entry);
        if self.card.complete(cq, &entry, solicited).is_err() {
            self.card.chip.doomed_qps.push(self.queues.number);
        }
    }

    fn release_failure(&mut self, side: Side) {
        if let Some(failure) = self.failures[side as usize].take() {
            let mut entry = failure.encode(self.queues.number, side == Side::Send);
            if self.card.board.is_mem_free() {
                self.card
                    .quirks
                    .litter(&mut entry, &[completion::DOORBELL_COUNT]);
            }
            self.post(side, entry, completion::UNUSED_IN_FAILURE, true);
        }
    }

    /// Some mem-free firmware reports a failure of the ring's last receive just below the first.
    fn failed_receive_address(&mut self, id: u64) -> u64 {
        let ring = self.queues.context.receive_ring();
        let is_last = self.card.board.is_mem_free()
            && matches!(self.queues.receives, Receives::Own(_))
            && id as u32 == ring.end.wrapping_sub(self.queues.context.receive_stride());
        match is_last && self.card.quirks.junk() % 2 == 1 {
            true => ring.start.wrapping_sub(1).into(),
            false => id,
        }
    }

    fn fail(&mut self, side: Side, id: u64, status: Status, has_doorbell: bool) {
        let is_shared =
            side == Side::Receive && matches!(self.queues.receives, Receives::Shared(_));
        let chains = !self.card.board.is_mem_free() && !is_shared;
        match &mut self.failures[side as usize] {
            Some(first) if status == Status::Flushed && first.doorbells < u16::MAX => {
                first.doorbells += u16::from(has_doorbell);
            }
            _ => {
                self.release_failure(side);
                self.failures[side as usize] = Some(Failure {
                    address: id as u32,
                    status,
                    doorbells: 0,
                });
                if !chains {
                    self.release_failure(side);
                }
            }
        }
    }
}

impl transport::Host for Host<'_, '_> {
    fn next_send(&mut self) -> Option<SendRequest> {
        self.take_send()
    }

    fn next_receive(&mut self) -> Option<ReceiveRequest> {
        let request = match &mut self.queues.receives {
            Receives::Own(queue) => queue.take(self.card, self.queues.context.uar()),
            Receives::Shared(srq) => self.card.take_shared_receive(*srq),
        };
        request
            .inspect_err(|_| self.card.chip.doomed_qps.push(self.queues.number))
            .ok()?
    }

    fn check(&mut self, key: u32, address: u64, length: u64, access: Access) -> Result<(), Denied> {
        let pd = self.queues.context.buffer().pd;
        let checked = self
            .card
            .check_access(Buffer { key, pd }, address, length, access);
        checked.or_else(|Denied| {
            // The buffers of an SRQ belong to its own PD.
            let srq = self
                .queues
                .context
                .srq()
                .filter(|_| access == Access::LocalWrite);
            let srq = srq.and_then(|srq| self.card.chip.srqs.get(&srq));
            let pd = srq.ok_or(Denied)?.queue.buffer.pd;
            self.card
                .check_access(Buffer { key, pd }, address, length, access)
        })
    }

    fn read(&mut self, key: u32, address: u64, buffer: &mut [u8]) -> Result<(), Denied> {
        self.card.read_region(key, address, buffer)
    }

    fn write(&mut self, key: u32, address: u64, data: &[u8]) -> Result<(), Denied> {
        self.card.write_region(key, address, data)
    }

    fn is_big_endian(&self) -> bool {
        self.card.board.has_big_endian_host
    }

    fn send_done(&mut self, completion: SendCompletion) {
        let request = &completion.request;
        if completion.status != Status::Success {
            self.may_send = false;
            self.fail(
                Side::Send,
                request.id,
                completion.status,
                request.tag & TAG_HAS_DOORBELL != 0,
            );
        } else if request.signaled {
            let mut entry = completion::sent(self.queues.number, &completion);
            if request.tag as u8 == opcode::NOP {
                self.card
                    .quirks
                    .litter(&mut entry, &[completion::BYTE_COUNT]);
            }
            self.post(Side::Send, entry, completion::UNUSED_IN_SENT, false);
        }
    }

    fn receive_done(&mut self, completion: ReceiveCompletion) {
        if completion.status != Status::Success {
            let address = self.failed_receive_address(completion.id);
            return self.fail(Side::Receive, address, completion.status, true);
        }
        let port = self.cx.port(self.queues.context.port());
        let role = self.card.special_role(self.queues.number);
        let arrival = Arrival {
            path_bits: port.map_or(0, |port| port.path_bits(completion.destination_lid)),
            checksum: self.checksum,
            is_for_qp1: matches!(role, Some((1, _))),
        };
        let mut entry = completion::received(self.queues.number, &completion, arrival);
        if role.is_none() && completion.immediate.is_none() {
            self.card
                .quirks
                .litter(&mut entry, &[completion::IMMEDIATE]);
        }
        self.post(
            Side::Receive,
            entry,
            completion::UNUSED_IN_RECEIVED,
            completion.solicited,
        );
    }

    fn event(&mut self, event: transport::Event) {
        let kind = match event {
            transport::Event::Established => kind::ESTABLISHED,
            transport::Event::SendQueueDrained => kind::SEND_QUEUE_DRAINED,
            transport::Event::PathMigrated => kind::PATH_MIGRATED,
            transport::Event::MigrationFailed => kind::MIGRATION_FAILED,
            transport::Event::InvalidRequest => kind::INVALID_REQUEST,
            transport::Event::AccessViolation => kind::ACCESS_VIOLATION,
            transport::Event::LastReceiveReached => kind::LAST_RECEIVE,
        };
        self.card.raise(Event::about(kind, self.queues.number));
    }

    fn transmit(&mut self, port: u8, packet: Packet) {
        self.cx.send(port, packet);
    }

    fn lid(&self, port: u8) -> (u16, u8) {
        self.cx
            .port(port)
            .map_or((0, 0), |port| (port.lid, port.lmc))
    }

    fn pkeys(&self, port: u8) -> Vec<u16> {
        self.cx
            .port(port)
            .map(|port| port.pkeys.clone())
            .unwrap_or_default()
    }

    fn rejected(&mut self, port: u8, why: Rejection, _: &Packet) {
        match why {
            Rejection::Pkey => self.cx.count_pkey_violation(port),
            Rejection::Qkey => self.cx.count_qkey_violation(port),
        }
    }
}
