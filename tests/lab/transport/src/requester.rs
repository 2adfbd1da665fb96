// SPDX-License-Identifier: GPL-2.0

//! The half of a queue pair that works through the send queue.
//!
//! PSNs are kept as 64-bit sequence numbers, which never wrap; the wire gets
//! their low 24 bits. Losses are mended by going back to the oldest packet that
//! has not been acknowledged. On UC and UD, sending a packet acknowledges it.

use std::collections::VecDeque;
use std::time::Instant;

use packet::{AtomicEth, Operation as Opcode, Packet, Reth, Service};

use crate::shared::Shared;
use crate::wire::{self, ATOMIC_LEN, MASK_24, Piece, Stream, Syndrome};
use crate::{
    Access, Denied, Host, Migration, Operation, Remote, SendCompletion, SendRequest, State, Status,
    datagram, memory,
};

/// The most packets in flight. One in a quarter of these asks for an acknowledgement.
const WINDOW: u64 = 128;
/// The RNR retry count that never runs out.
const ENDLESS: u8 = 7;

/// A request that has been fetched and has not completed.
#[derive(Debug)]
struct Entry {
    request: SendRequest,
    length: u32,
    /// It owns the sequence numbers `start..end`.
    start: u64,
    end: u64,
    /// Reported once all earlier requests have completed. Nothing is sent past it.
    failure: Option<Status>,
}

impl Entry {
    /// Whether only its own response can acknowledge it.
    fn awaits_data(&self) -> bool {
        matches!(
            self.request.operation,
            Operation::Read(_) | Operation::CompareSwap { .. } | Operation::FetchAdd { .. }
        )
    }

    /// Offset and length of the data in the packet numbered `sequence`.
    fn span(&self, sequence: u64, mtu: u32) -> (u32, u32) {
        let offset = ((sequence - self.start) * u64::from(mtu)).min(self.length.into()) as u32;
        (offset, mtu.min(self.length - offset))
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum Timer {
    #[default]
    Idle,
    Ack(Instant),
    NotReady(Instant),
}

/// `acked <= cursor <= sent <= assigned` always holds.
#[derive(Debug, Default)]
pub(crate) struct Requester {
    entries: VecDeque<Entry>,
    /// The oldest sequence number not yet acknowledged.
    acked: u64,
    /// The next one to transmit.
    cursor: u64,
    /// The first one never transmitted.
    sent: u64,
    /// The first one that no entry owns.
    assigned: u64,
    timer: Timer,
    /// Retries of either kind since the last progress.
    retries: u8,
    rnr_retries: u8,
}

impl Requester {
    pub fn new(psn: u32) -> Self {
        let start = u64::from(psn & MASK_24);
        Self {
            acked: start,
            cursor: start,
            sent: start,
            assigned: start,
            ..Self::default()
        }
    }

    pub fn next_psn(&self) -> u32 {
        self.assigned as u32 & MASK_24
    }

    pub fn is_idle(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.timer {
            Timer::Idle => None,
            Timer::Ack(at) | Timer::NotReady(at) => Some(at),
        }
    }

    /// Acts on the timer, if it is due.
    pub fn expire(&mut self, qp: &mut Shared, host: &mut impl Host) {
        match self.timer {
            Timer::Ack(at) if at <= host.now() => self.retry(qp, host),
            Timer::NotReady(at) if at <= host.now() => self.timer = Timer::Idle,
            _ => {}
        }
    }

    /// Fetches, transmits and completes all that it can.
    pub fn work(&mut self, qp: &mut Shared, host: &mut impl Host) {
        loop {
            self.retire(qp, host);
            if !matches!(qp.state, State::Rts | State::Sqd)
                || matches!(self.timer, Timer::NotReady(_))
            {
                return;
            }
            let index = self
                .entries
                .partition_point(|entry| entry.end <= self.cursor);
            let stepped = if index < self.entries.len() {
                self.transmit(qp, host, index)
            } else {
                self.fetch(qp, host)
            };
            if !stepped {
                break;
            }
        }
        if matches!(self.timer, Timer::Idle) && self.acked < self.sent {
            if let Some(timeout) = wire::ack_timeout(qp.attributes.path.timeout) {
                self.timer = Timer::Ack(host.now() + timeout);
            }
        }
    }

    /// Ends every request with [`Status::Flushed`].
    pub fn flush(&mut self, qp: &Shared, host: &mut impl Host) {
        let mut begun = std::mem::take(&mut self.entries)
            .into_iter()
            .map(|entry| entry.request);
        *self = Self::new(self.sent as u32);
        while let Some(request) = begun
            .next()
            .or_else(|| qp.config.flushes_queues.then(|| host.next_send())?)
        {
            host.send_done(SendCompletion {
                request,
                status: Status::Flushed,
                length: 0,
            });
        }
    }

    fn fetch(&mut self, qp: &Shared, host: &mut impl Host) -> bool {
        let blocked = self
            .entries
            .back()
            .is_some_and(|entry| entry.failure.is_some());
        if qp.state != State::Rts || blocked {
            return false;
        }
        let Some(request) = host.next_send() else {
            return false;
        };
        let measured = measure(qp, host, &request);
        let (length, packets) = measured.unwrap_or_default();
        let start = self.assigned;
        self.assigned += u64::from(packets);
        self.entries.push_back(Entry {
            request,
            length,
            start,
            end: self.assigned,
            failure: measured.err(),
        });
        true
    }

    /// Sends the packet at the cursor, which entry `index` owns, if it may go.
    fn transmit(&mut self, qp: &Shared, host: &mut impl Host, index: usize) -> bool {
        let entry = &self.entries[index];
        let outstanding = || {
            self.entries
                .range(..index)
                .filter(|entry| entry.awaits_data())
                .count()
        };
        if entry.failure.is_some()
            || self.cursor - self.acked >= WINDOW
            || (entry.request.fence && outstanding() > 0)
            || (entry.awaits_data() && outstanding() >= qp.attributes.initiator_depth.into())
        {
            return false;
        }

        let sent = match &entry.request.operation {
            Operation::SendTo(to) => {
                datagram::send(qp, host, &entry.request, to, self.cursor as u32)
            }
            _ => build(qp, host, entry, self.cursor).map(|packet| qp.transmit(host, packet)),
        };
        if sent.is_err() {
            self.entries[index].failure = Some(Status::LocalProtection);
            return true;
        }
        self.cursor = if entry.awaits_data() {
            entry.end
        } else {
            self.cursor + 1
        };
        self.sent = self.sent.max(self.cursor);
        if qp.config.service != Service::Rc {
            self.acked = self.cursor;
        }
        true
    }

    /// Completes the requests at the head that have ended.
    fn retire(&mut self, qp: &mut Shared, host: &mut impl Host) {
        while matches!(qp.state, State::Rts | State::Sqd) {
            let status = match self.entries.front() {
                Some(Entry {
                    failure: Some(status),
                    ..
                }) => *status,
                Some(entry) if entry.end <= self.acked => Status::Success,
                _ => return,
            };
            if status != Status::Success {
                qp.state = if qp.config.service == Service::Rc {
                    State::Error
                } else {
                    State::Sqe
                };
            }
            if let Some(Entry {
                request, length, ..
            }) = self.entries.pop_front()
            {
                host.send_done(SendCompletion {
                    request,
                    status,
                    length,
                });
            }
        }
    }

    fn fail_oldest(&mut self, status: Status) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.end > self.acked) {
            entry.failure = Some(status);
        }
    }

    /// Goes back to the oldest packet; when out of retries, on the alternate path if there is one.
    fn retry(&mut self, qp: &mut Shared, host: &mut impl Host) {
        self.timer = Timer::Idle;
        self.cursor = self.acked;
        if self.retries < qp.attributes.retry_count {
            self.retries += 1;
        } else if qp.attributes.migration == Migration::Armed {
            qp.migrate(host);
            self.retries = 0;
        } else {
            self.fail_oldest(Status::RetryExceeded);
        }
    }

    /// Retries on evidence of a loss. One loss leaves much evidence, so the timer mends any more.
    fn retry_once(&mut self, qp: &mut Shared, host: &mut impl Host) {
        if self.retries == 0 && !matches!(self.timer, Timer::NotReady(_)) {
            self.retry(qp, host);
        }
    }

    fn progress_to(&mut self, sequence: u64) {
        if sequence > self.acked {
            self.acked = sequence;
            self.cursor = self.cursor.max(sequence);
            self.timer = Timer::Idle;
            self.retries = 0;
            self.rnr_retries = 0;
        }
    }

    /// Acknowledges all before `sequence`, unless a read or an atomic there still lacks data.
    fn acknowledge(&mut self, sequence: u64) -> bool {
        let waiting = self
            .entries
            .iter()
            .take_while(|entry| entry.start < sequence)
            .find(|entry| entry.awaits_data() && entry.end > self.acked);
        self.progress_to(waiting.map_or(sequence, |entry| entry.start));
        self.acked == sequence
    }

    /// Takes a packet from the responder.
    pub fn response(&mut self, qp: &mut Shared, host: &mut impl Host, packet: &Packet) {
        let ahead = wire::distance(self.acked as u32, packet.bth.psn);
        let sequence = self.acked.saturating_add_signed(ahead.into());
        if ahead < 0 || sequence >= self.sent {
            return;
        }
        let Some(syndrome) = packet
            .aeth
            .map_or(Some(Syndrome::Ack), |aeth| Syndrome::decode(aeth.syndrome))
        else {
            return;
        };
        let plain_ack = packet.bth.operation == Opcode::Acknowledge && syndrome == Syndrome::Ack;
        if !self.acknowledge(sequence + u64::from(plain_ack)) {
            return self.retry_once(qp, host);
        }
        match syndrome {
            Syndrome::Ack if plain_ack => {}
            Syndrome::Ack => match self.take_data(qp, host, packet) {
                Ok(()) => self.progress_to(sequence + 1),
                Err(status) => self.fail_oldest(status),
            },
            Syndrome::NotReady(delay) => self.not_ready(qp, host, delay),
            Syndrome::SequenceError => self.retry_once(qp, host),
            Syndrome::InvalidRequest => self.fail_oldest(Status::RemoteInvalidRequest),
            Syndrome::AccessError => self.fail_oldest(Status::RemoteAccess),
            Syndrome::OperationalError => self.fail_oldest(Status::RemoteOperation),
        }
    }

    fn not_ready(&mut self, qp: &Shared, host: &impl Host, delay: u8) {
        if matches!(self.timer, Timer::NotReady(_)) {
            return;
        }
        if qp.attributes.rnr_retry != ENDLESS {
            if self.rnr_retries >= qp.attributes.rnr_retry {
                return self.fail_oldest(Status::RnrRetryExceeded);
            }
            self.rnr_retries += 1;
        }
        self.retries = 0;
        self.cursor = self.acked;
        self.timer = Timer::NotReady(host.now() + wire::rnr_delay(delay));
    }

    /// Stores the read or atomic response to the oldest packet.
    fn take_data(&self, qp: &Shared, host: &mut impl Host, packet: &Packet) -> Result<(), Status> {
        let entry = self
            .entries
            .iter()
            .find(|entry| entry.end > self.acked)
            .ok_or(Status::BadResponse)?;
        let (offset, length) = entry.span(self.acked, qp.mtu());
        let found = packet
            .atomic_ack
            .map(|found| memory::in_host_order(host, found.to_le_bytes()));
        let data = match (&entry.request.operation, &found) {
            (Operation::Read(_), None) if packet.payload.len() == length as usize => {
                &packet.payload[..]
            }
            (Operation::CompareSwap { .. } | Operation::FetchAdd { .. }, Some(found)) => found,
            _ => return Err(Status::BadResponse),
        };
        memory::scatter(host, &entry.request.segments, offset, data)
            .map_err(|Denied| Status::LocalProtection)
    }
}

/// Checks a request, and returns its length and the number of PSNs that it takes.
fn measure(qp: &Shared, host: &mut impl Host, request: &SendRequest) -> Result<(u32, u32), Status> {
    let may_read = qp.attributes.initiator_depth > 0 && request.inline.is_empty();
    let (lengths, access) = match (&request.operation, qp.config.service) {
        (Operation::Finished(Status::Success), _) => return Ok((request.length() as u32, 0)),
        (Operation::Finished(status), _) => return Err(*status),
        (Operation::SendTo(_), Service::Ud) => (0..=qp.mtu().into(), Access::LocalRead),
        (Operation::Send | Operation::Write(_), Service::Rc | Service::Uc) => {
            (0..=wire::MAX_MESSAGE, Access::LocalRead)
        }
        (Operation::Read(_), Service::Rc) if may_read => {
            (0..=wire::MAX_MESSAGE, Access::LocalWrite)
        }
        (Operation::CompareSwap { .. } | Operation::FetchAdd { .. }, Service::Rc) if may_read => {
            (ATOMIC_LEN.into()..=ATOMIC_LEN.into(), Access::LocalWrite)
        }
        _ => return Err(Status::LocalQpOperation),
    };
    if !lengths.contains(&request.length()) {
        return Err(Status::LocalLength);
    }
    memory::check_list(host, &request.segments, access)
        .map_err(|Denied| Status::LocalProtection)?;
    let length = request.length() as u32;
    Ok((length, wire::packet_count(length, qp.mtu())))
}

/// Builds the packet numbered `sequence` of a request on a connected QP.
fn build(
    qp: &Shared,
    host: &mut impl Host,
    entry: &Entry,
    sequence: u64,
) -> Result<Packet, Denied> {
    let request = &entry.request;
    let (offset, length) = entry.span(sequence, qp.mtu());
    let psn = sequence as u32;
    let reth = |remote: Remote| Reth {
        address: remote.offset(offset).address,
        rkey: remote.key,
        length: entry.length - offset,
    };
    let atomic = |opcode, remote: Remote, swap_add, compare| Packet {
        atomic: Some(AtomicEth {
            address: remote.address,
            rkey: remote.key,
            swap_add,
            compare,
        }),
        ..qp.packet(host, opcode, psn)
    };
    let target = match request.operation {
        Operation::CompareSwap {
            remote,
            compare,
            swap,
        } => return Ok(atomic(Opcode::CompareSwap, remote, swap, compare)),
        Operation::FetchAdd { remote, add } => return Ok(atomic(Opcode::FetchAdd, remote, add, 0)),
        Operation::Read(remote) => {
            return Ok(Packet {
                reth: Some(reth(remote)),
                ..qp.packet(host, Opcode::ReadRequest, psn)
            });
        }
        Operation::Write(remote) => Some(remote),
        _ => None,
    };

    let piece = Piece {
        stream: if target.is_some() {
            Stream::Write
        } else {
            Stream::Send
        },
        first: sequence == entry.start,
        last: sequence + 1 == entry.end,
    };
    let mut packet = qp.packet(host, piece.operation(request.immediate.is_some()), psn);
    packet.reth = target.filter(|_| piece.first).map(reth);
    packet.immediate = request.immediate.filter(|_| piece.last);
    if let Some(key) = request.invalidate {
        (packet.bth.operation, packet.ieth) = match packet.bth.operation {
            Opcode::SendLast => (Opcode::SendLastInvalidate, Some(key)),
            Opcode::SendOnly => (Opcode::SendOnlyInvalidate, Some(key)),
            other => (other, None),
        };
    }
    packet.bth.solicited =
        request.solicited && piece.last && (target.is_none() || request.immediate.is_some());
    packet.bth.ack_request =
        qp.config.service == Service::Rc && (piece.last || sequence % (WINDOW / 4) == 0);
    packet.payload = memory::gather(host, request, offset, length)?;
    Ok(packet)
}
