// SPDX-License-Identifier: GPL-2.0

//! The half of a connected queue pair that serves the peer's requests.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use packet::{Aeth, AtomicEth, Operation, Packet, Reth, Service};

use crate::shared::Shared;
use crate::wire::{self, ATOMIC_LEN, MASK_24, Piece, Stream, Syndrome};
use crate::work::total_length;
use crate::{
    Access, Denied, Event, Host, ReceiveCompletion, ReceiveRequest, Remote, State, Status, memory,
};

/// How long a read or an atomic holds its responder resource. Were it answered
/// at once, a requester could never be caught using too many.
const LATENCY: Duration = Duration::from_micros(20);
/// No requester has more atomics outstanding, so none retries an older one.
const REMEMBERED_ATOMICS: usize = u8::MAX as usize;

/// Why a request was not carried out.
#[derive(Clone, Copy, Debug)]
enum Refusal {
    NotReady,
    Invalid,
    Access,
    /// The receive buffer is too short.
    Overflow,
    /// The receive buffer's keys are wrong.
    BadBuffer,
}

/// A send or a write that has begun.
#[derive(Clone, Copy, Debug)]
struct Message {
    /// A write's target; none for a send.
    reth: Option<Reth>,
    received: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Responder {
    expected: u32,
    /// Messages completed, for acknowledgements.
    msn: u32,
    message: Option<Message>,
    /// A UC message that breaks off leaves its buffer here for the next.
    buffer: Option<ReceiveRequest>,
    /// The requester has been told to go back to `expected`.
    nak_sent: bool,
    /// PSN and result of the latest atomics, which must not run twice.
    atomics: VecDeque<(u32, u64)>,
    /// Responses that wait for `release`, and the resources that they hold.
    held: Vec<Packet>,
    release: Option<Instant>,
    resources: u8,
}

fn start_of(reth: &Reth) -> Remote {
    Remote {
        address: reth.address,
        key: reth.rkey,
    }
}

fn require(condition: bool) -> Result<(), Refusal> {
    if condition {
        Ok(())
    } else {
        Err(Refusal::Invalid)
    }
}

impl From<Denied> for Refusal {
    fn from(_: Denied) -> Self {
        Self::Access
    }
}

impl Responder {
    pub fn new(psn: u32) -> Self {
        Self {
            expected: psn & MASK_24,
            ..Self::default()
        }
    }

    pub fn expected_psn(&self) -> u32 {
        self.expected
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.release
    }

    /// Sends the held responses, if they are due.
    pub fn expire(&mut self, qp: &Shared, host: &mut impl Host) {
        if self.release.is_some_and(|at| at <= host.now()) {
            self.send_held(qp, host);
        }
    }

    fn send_held(&mut self, qp: &Shared, host: &mut impl Host) {
        self.release = None;
        self.resources = 0;
        for packet in std::mem::take(&mut self.held) {
            qp.transmit(host, packet);
        }
    }

    /// Answers what has been carried out, and ends every receive with [`Status::Flushed`].
    pub fn flush(&mut self, qp: &Shared, host: &mut impl Host) {
        self.send_held(qp, host);
        let fetches = qp.config.flushes_queues && !qp.config.shared_receives;
        while let Some(buffer) = self
            .buffer
            .take()
            .or_else(|| fetches.then(|| host.next_receive())?)
        {
            host.receive_done(ReceiveCompletion::bare(buffer.id, Status::Flushed));
        }
    }

    /// Takes a packet from the requester.
    pub fn request(&mut self, qp: &mut Shared, host: &mut impl Host, packet: &Packet) {
        let outcome = match qp.config.service {
            Service::Rc => self.reliable(qp, host, packet),
            _ => self.unreliable(qp, host, packet),
        };
        if let Err(refusal) = outcome {
            self.refuse(qp, host, packet.bth.psn, refusal);
        }
    }

    fn unreliable(
        &mut self,
        qp: &Shared,
        host: &mut impl Host,
        packet: &Packet,
    ) -> Result<(), Refusal> {
        let Some(piece) = Piece::of(packet.bth.operation) else {
            return Ok(());
        };
        if packet.bth.psn != self.expected || piece.first {
            self.message = None;
        }
        self.expected = wire::advance(packet.bth.psn, 1);
        match self.take_piece(qp, host, packet, piece) {
            Err(Refusal::NotReady | Refusal::Invalid | Refusal::Access) => {
                self.message = None;
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn reliable(
        &mut self,
        qp: &Shared,
        host: &mut impl Host,
        packet: &Packet,
    ) -> Result<(), Refusal> {
        let psn = packet.bth.psn;
        match wire::distance(self.expected, psn) {
            ..0 => return self.duplicate(qp, host, packet),
            0 => self.nak_sent = false,
            1.. => {
                if !std::mem::replace(&mut self.nak_sent, true) {
                    self.acknowledge(qp, host, self.expected, Syndrome::SequenceError);
                }
                return Ok(());
            }
        }

        // The lab's adapters are older than remote invalidation, so its opcodes are reserved.
        require(!packet.bth.operation.has_ieth())?;
        if let Some(piece) = Piece::of(packet.bth.operation) {
            self.take_piece(qp, host, packet, piece)?;
            self.expected = wire::advance(psn, 1);
            self.msn = wire::advance(self.msn, piece.last.into());
            if packet.bth.ack_request {
                self.acknowledge(qp, host, psn, Syndrome::Ack);
            }
            return Ok(());
        }

        require(self.message.is_none() && self.resources < qp.attributes.responder_resources)?;
        self.resources += 1;
        self.release.get_or_insert(host.now() + LATENCY);
        self.msn = wire::advance(self.msn, 1);
        let used = match (packet.reth, packet.atomic) {
            (Some(reth), _) => self.read(qp, host, psn, reth)?,
            (_, Some(operands)) => self.atomic(qp, host, packet, operands).map(|()| 1)?,
            _ => return Err(Refusal::Invalid),
        };
        self.expected = wire::advance(psn, used);
        Ok(())
    }

    /// A read is done again. Nothing else is, but its answer may have been lost.
    fn duplicate(
        &mut self,
        qp: &Shared,
        host: &mut impl Host,
        packet: &Packet,
    ) -> Result<(), Refusal> {
        let psn = packet.bth.psn;
        if let (Operation::ReadRequest, Some(reth)) = (packet.bth.operation, packet.reth) {
            self.read(qp, host, psn, reth)?;
        } else if packet.atomic.is_some() {
            if let Some(&(_, found)) = self.atomics.iter().rfind(|&&(done, _)| done == psn) {
                self.answer_atomic(qp, host, psn, found);
            }
        } else if packet.bth.ack_request {
            self.acknowledge(qp, host, psn, Syndrome::Ack);
        }
        Ok(())
    }

    fn take_piece(
        &mut self,
        qp: &Shared,
        host: &mut impl Host,
        packet: &Packet,
        piece: Piece,
    ) -> Result<(), Refusal> {
        let is_write = piece.stream == Stream::Write;
        let message = match self.message {
            None if piece.first => Message {
                reth: packet.reth,
                received: 0,
            },
            Some(message) if !piece.first => message,
            _ => return Err(Refusal::Invalid),
        };
        require(
            message.reth.is_some() == is_write && piece.admits(packet.payload.len(), qp.mtu()),
        )?;
        let received = u64::from(message.received) + packet.payload.len() as u64;
        require(received <= wire::MAX_MESSAGE)?;
        let received = received as u32;

        if let Some(reth) = &message.reth {
            require(qp.attributes.remote_write)?;
            require(if piece.last {
                received == reth.length
            } else {
                received < reth.length
            })?;
            if piece.first {
                memory::check(host, start_of(reth), reth.length, Access::RemoteWrite)?;
            }
            if packet.immediate.is_some() {
                self.claim_buffer(host)?;
            }
            let at = start_of(reth).offset(message.received);
            memory::store(host, at, &packet.payload, Access::RemoteWrite)?;
        } else {
            let list = &self.claim_buffer(host)?.segments;
            if u64::from(received) > total_length(list) {
                return Err(Refusal::Overflow);
            }
            memory::scatter(host, list, message.received, &packet.payload)
                .map_err(|Denied| Refusal::BadBuffer)?;
        }

        self.message = (!piece.last).then_some(Message {
            received,
            ..message
        });
        let consumes = piece.last && (!is_write || packet.immediate.is_some());
        if let Some(buffer) = self.buffer.take_if(|_| consumes) {
            let own = &qp.attributes;
            let done = ReceiveCompletion::success(
                buffer.id,
                packet,
                received,
                own.remote_qp,
                own.path.pkey_index,
            );
            host.receive_done(ReceiveCompletion { is_write, ..done });
        }
        Ok(())
    }

    fn claim_buffer(&mut self, host: &mut impl Host) -> Result<&ReceiveRequest, Refusal> {
        if self.buffer.is_none() {
            self.buffer = host.next_receive();
        }
        self.buffer.as_ref().ok_or(Refusal::NotReady)
    }

    /// Answers a read, and returns the number of PSNs that it took.
    fn read(
        &mut self,
        qp: &Shared,
        host: &mut impl Host,
        psn: u32,
        reth: Reth,
    ) -> Result<u32, Refusal> {
        require(qp.attributes.remote_read && u64::from(reth.length) <= wire::MAX_MESSAGE)?;
        memory::check(host, start_of(&reth), reth.length, Access::RemoteRead)?;
        let count = wire::packet_count(reth.length, qp.mtu());
        for index in 0..count {
            let offset = index * qp.mtu();
            let length = qp.mtu().min(reth.length - offset);
            let operation = Piece::new(Stream::ReadResponse, index, count).operation(false);
            let mut packet = self.response(
                qp,
                host,
                operation,
                wire::advance(psn, index),
                Syndrome::Ack,
            );
            packet.payload = memory::load(
                host,
                start_of(&reth).offset(offset),
                length,
                Access::RemoteRead,
            )?;
            self.respond(qp, host, packet);
        }
        Ok(count)
    }

    fn atomic(
        &mut self,
        qp: &Shared,
        host: &mut impl Host,
        packet: &Packet,
        operands: AtomicEth,
    ) -> Result<(), Refusal> {
        require(qp.attributes.remote_atomic && operands.address % u64::from(ATOMIC_LEN) == 0)?;
        let at = Remote {
            address: operands.address,
            key: operands.rkey,
        };
        memory::check(host, at, ATOMIC_LEN, Access::RemoteAtomic)?;
        let mut word = [0; ATOMIC_LEN as usize];
        host.read(at.key, at.address, &mut word)?;
        let found = u64::from_le_bytes(memory::in_host_order(host, word));
        let update = match packet.bth.operation {
            Operation::FetchAdd => Some(found.wrapping_add(operands.swap_add)),
            _ => (found == operands.compare).then_some(operands.swap_add),
        };
        if let Some(value) = update {
            let word = memory::in_host_order(host, value.to_le_bytes());
            host.write(at.key, at.address, &word)?;
        }

        if self.atomics.len() == REMEMBERED_ATOMICS {
            self.atomics.pop_front();
        }
        self.atomics.push_back((packet.bth.psn, found));
        self.answer_atomic(qp, host, packet.bth.psn, found);
        Ok(())
    }

    fn answer_atomic(&mut self, qp: &Shared, host: &mut impl Host, psn: u32, found: u64) {
        let mut packet = self.response(qp, host, Operation::AtomicAcknowledge, psn, Syndrome::Ack);
        packet.atomic_ack = Some(found);
        self.respond(qp, host, packet);
    }

    fn refuse(&mut self, qp: &mut Shared, host: &mut impl Host, psn: u32, refusal: Refusal) {
        let (syndrome, status, event) = match refusal {
            Refusal::NotReady => {
                self.nak_sent = true;
                return self.acknowledge(
                    qp,
                    host,
                    psn,
                    Syndrome::NotReady(qp.attributes.min_rnr_timer),
                );
            }
            Refusal::Invalid => (
                Syndrome::InvalidRequest,
                Status::RemoteInvalidRequest,
                Some(Event::InvalidRequest),
            ),
            Refusal::Access => (
                Syndrome::AccessError,
                Status::RemoteAccess,
                Some(Event::AccessViolation),
            ),
            Refusal::Overflow => (Syndrome::InvalidRequest, Status::LocalLength, None),
            Refusal::BadBuffer => (Syndrome::OperationalError, Status::LocalProtection, None),
        };
        if qp.config.service == Service::Rc {
            self.acknowledge(qp, host, psn, syndrome);
        }
        qp.state = State::Error;
        // An error is told once: by the receive that it hit, or else by an event.
        match (self.buffer.take(), event) {
            (Some(buffer), _) => host.receive_done(ReceiveCompletion::bare(buffer.id, status)),
            (None, Some(event)) => host.event(event),
            (None, None) => {}
        }
    }

    fn response(
        &self,
        qp: &Shared,
        host: &impl Host,
        operation: Operation,
        psn: u32,
        syndrome: Syndrome,
    ) -> Packet {
        let aeth = Aeth {
            syndrome: syndrome.encode(),
            msn: self.msn,
        };
        Packet {
            aeth: operation.has_aeth().then_some(aeth),
            ..qp.packet(host, operation, psn)
        }
    }

    fn acknowledge(&mut self, qp: &Shared, host: &mut impl Host, psn: u32, syndrome: Syndrome) {
        let packet = self.response(qp, host, Operation::Acknowledge, psn, syndrome);
        self.respond(qp, host, packet);
    }

    /// Responses leave in order, so one that is held holds back the rest.
    fn respond(&mut self, qp: &Shared, host: &mut impl Host, packet: Packet) {
        match self.release {
            Some(_) => self.held.push(packet),
            None => qp.transmit(host, packet),
        }
    }
}
