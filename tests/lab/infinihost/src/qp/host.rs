// SPDX-License-Identifier: GPL-2.0

//! The card as the transport engine of one QP sees it.

use fabric::Context;
use packet::Packet;
use transport::{
    Access, Attributes, Denied, ReceiveCompletion, ReceiveRequest, Rejection, SendCompletion,
    SendRequest, Status,
};

use super::completion::{self, Failure};
use super::send::TAG_HAS_DOORBELL;
use super::{Queues, Receives};
use crate::block::Block;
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

    fn post(&mut self, side: Side, entry: &Block, solicited: bool) {
        let cq = match side {
            Side::Send => self.queues.context.send_cq(),
            Side::Receive => self.queues.context.receive_cq(),
        };
        let mut entry = entry.clone();
        self.card.tamper(self.queues.number, &mut entry);
        if self.card.complete(cq, &entry, solicited).is_err() {
            self.card.chip.doomed_qps.push(self.queues.number);
        }
    }

    fn release_failure(&mut self, side: Side) {
        if let Some(failure) = self.failures[side as usize].take() {
            self.post(
                side,
                &failure.encode(self.queues.number, side == Side::Send),
                true,
            );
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
            Receives::Own(queue) => queue.take(self.card),
            Receives::Shared(srq) => self.card.take_shared_receive(*srq),
        };
        request
            .inspect_err(|_| self.card.chip.doomed_qps.push(self.queues.number))
            .ok()?
    }

    fn check(&mut self, key: u32, address: u64, length: u64, access: Access) -> Result<(), Denied> {
        let check = |pd| {
            self.card
                .check_access(Buffer { key, pd }, address, length, access)
        };
        check(self.queues.context.buffer().pd).or_else(|Denied| {
            // The buffers of an SRQ belong to its own PD.
            let srq = self
                .queues
                .context
                .srq()
                .filter(|_| access == Access::LocalWrite);
            check(
                srq.and_then(|srq| self.card.chip.srqs.get(&srq))
                    .ok_or(Denied)?
                    .queue
                    .buffer
                    .pd,
            )
        })
    }

    fn read(&mut self, key: u32, address: u64, buffer: &mut [u8]) -> Result<(), Denied> {
        self.card.read_region(key, address, buffer)
    }

    fn write(&mut self, key: u32, address: u64, data: &[u8]) -> Result<(), Denied> {
        self.card.write_region(key, address, data)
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
            self.post(
                Side::Send,
                &completion::sent(self.queues.number, &completion),
                false,
            );
        }
    }

    fn receive_done(&mut self, completion: ReceiveCompletion) {
        if completion.status != Status::Success {
            return self.fail(Side::Receive, completion.id, completion.status, true);
        }
        let port = self.cx.port(self.queues.context.port());
        let path_bits = port.map_or(0, |port| port.path_bits(completion.destination_lid));
        let entry = completion::received(self.queues.number, &completion, path_bits);
        self.post(Side::Receive, &entry, completion.solicited);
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
