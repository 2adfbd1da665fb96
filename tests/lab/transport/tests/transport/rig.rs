// SPDX-License-Identifier: GPL-2.0

//! The two ends and the wire between them.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use packet::Packet;
use transport::*;

/// The one key that is valid. It covers all of an end's memory.
pub const KEY: u32 = 0x1234;
pub const MEMORY: usize = 1 << 18;
pub const MTU: u32 = 256;
pub const QKEY: u32 = 0x1111;
/// Just short of the point where PSNs wrap.
pub const FIRST_PSN: u32 = 0xff_ffe0;

pub struct Adapter {
    pub lid: u16,
    pub pkeys: Vec<u16>,
    pub memory: Vec<u8>,
    pub sends: VecDeque<SendRequest>,
    pub receives: VecDeque<ReceiveRequest>,
    pub sent: Vec<SendCompletion>,
    pub received: Vec<ReceiveCompletion>,
    pub events: Vec<Event>,
    pub rejections: Vec<Rejection>,
    outbox: Vec<(u8, Packet)>,
    now: Instant,
}

impl Host for Adapter {
    fn next_send(&mut self) -> Option<SendRequest> {
        self.sends.pop_front()
    }

    fn next_receive(&mut self) -> Option<ReceiveRequest> {
        self.receives.pop_front()
    }

    fn check(&mut self, key: u32, address: u64, length: u64, _: Access) -> Result<(), Denied> {
        let inside = address
            .checked_add(length)
            .is_some_and(|end| end <= MEMORY as u64);
        (key == KEY && inside).then_some(()).ok_or(Denied)
    }

    fn read(&mut self, _: u32, address: u64, buffer: &mut [u8]) -> Result<(), Denied> {
        buffer.copy_from_slice(&self.memory[address as usize..][..buffer.len()]);
        Ok(())
    }

    fn write(&mut self, _: u32, address: u64, data: &[u8]) -> Result<(), Denied> {
        self.memory[address as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn send_done(&mut self, completion: SendCompletion) {
        self.sent.push(completion);
    }

    fn receive_done(&mut self, completion: ReceiveCompletion) {
        self.received.push(completion);
    }

    fn event(&mut self, event: Event) {
        self.events.push(event);
    }

    fn transmit(&mut self, port: u8, packet: Packet) {
        self.outbox.push((port, packet));
    }

    fn lid(&self, port: u8) -> (u16, u8) {
        (self.lid + 10 * u16::from(port - 1), 0)
    }

    fn pkeys(&self, _: u8) -> Vec<u16> {
        self.pkeys.clone()
    }

    fn rejected(&mut self, _: u8, why: Rejection, _: &Packet) {
        self.rejections.push(why);
    }

    fn now(&self) -> Instant {
        self.now
    }
}

pub struct End {
    pub qp: Qp,
    pub host: Adapter,
}

impl End {
    fn new(config: Config, lid: u16, peer: u16, last: State) -> Self {
        let mut memory = vec![0; MEMORY];
        fastrand::Rng::with_seed(lid.into()).fill(&mut memory);
        let host = Adapter {
            lid,
            pkeys: vec![0xffff],
            memory,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            sent: Vec::new(),
            received: Vec::new(),
            events: Vec::new(),
            rejections: Vec::new(),
            outbox: Vec::new(),
            now: Instant::now(),
        };
        let path = Path {
            port: 1,
            dlid: peer,
            timeout: 14,
            ..Path::default()
        };
        let attributes = Attributes {
            path,
            alternate: Path {
                port: 2,
                dlid: peer + 10,
                ..path
            },
            migration: Migration::Migrated,
            mtu: MTU,
            remote_qp: config.number,
            qkey: QKEY,
            send_psn: FIRST_PSN,
            receive_psn: FIRST_PSN,
            retry_count: 7,
            rnr_retry: 7,
            min_rnr_timer: 1,
            initiator_depth: 4,
            responder_resources: 4,
            remote_read: true,
            remote_write: true,
            remote_atomic: true,
            notify_drained: true,
        };
        let mut end = Self {
            qp: Qp::new(config),
            host,
        };
        for state in [State::Init, State::Rtr, last] {
            if end.qp.state() != state {
                end.qp
                    .modify(&mut end.host, state, attributes.clone())
                    .unwrap();
            }
        }
        end
    }

    pub fn modify(&mut self, state: State, change: impl FnOnce(&mut Attributes)) {
        let mut attributes = self.qp.attributes();
        change(&mut attributes);
        self.qp.modify(&mut self.host, state, attributes).unwrap();
    }

    pub fn post(&mut self, requests: impl IntoIterator<Item = SendRequest>) {
        self.host.sends.extend(requests);
        self.qp.run(&mut self.host);
    }

    pub fn post_receive(&mut self, range: Range<usize>) {
        self.host.receives.push_back(ReceiveRequest {
            id: range.start as u64,
            segments: vec![segment(range)],
        });
    }

    pub fn send_statuses(&self) -> Vec<Status> {
        self.host.sent.iter().map(|done| done.status).collect()
    }

    pub fn receive_statuses(&self) -> Vec<Status> {
        self.host.received.iter().map(|done| done.status).collect()
    }
}

/// Says how many copies arrive of a packet that leaves a port.
type Wire = Box<dyn FnMut(u8, &Packet) -> usize>;

pub struct Pair {
    pub a: End,
    pub b: End,
    pub wire: Wire,
    /// Every packet that was sent.
    pub log: Vec<Packet>,
}

impl Pair {
    pub fn new(service: Service) -> Self {
        Self::with(Config::new(0x40, service), State::Rts)
    }

    /// `a` is ready to send, and `b` in `state`.
    pub fn with(config: Config, state: State) -> Self {
        Self {
            a: End::new(config, 1, 2, State::Rts),
            b: End::new(config, 2, 1, state),
            wire: Box::new(|_, _| 1),
            log: Vec::new(),
        }
    }

    /// Carries packets, by way of their bytes, until none is left.
    pub fn deliver(&mut self) {
        let (mut from, mut to) = (&mut self.a, &mut self.b);
        while !from.host.outbox.is_empty() || !to.host.outbox.is_empty() {
            for (port, packet) in std::mem::take(&mut from.host.outbox) {
                let packet = Packet::parse(&packet.encode().unwrap()).unwrap();
                for _ in 0..(self.wire)(port, &packet) {
                    to.qp.receive(&mut to.host, port, &packet);
                }
                self.log.push(packet);
            }
            (from, to) = (to, from);
        }
    }

    /// Delivers, then moves the clock to the next deadline, if there is one.
    pub fn step(&mut self) -> bool {
        self.deliver();
        let Some(now) = self
            .a
            .qp
            .deadline()
            .into_iter()
            .chain(self.b.qp.deadline())
            .min()
        else {
            return false;
        };
        for end in [&mut self.a, &mut self.b] {
            end.host.now = now;
            end.qp.run(&mut end.host);
        }
        true
    }

    pub fn settle(&mut self) {
        assert!(
            (0..100_000).any(|_| !self.step()),
            "the pair never came to rest"
        );
    }

    pub fn count(&self, operation: packet::Operation) -> usize {
        self.log
            .iter()
            .filter(|packet| packet.bth.operation == operation)
            .count()
    }
}

pub fn segment(range: Range<usize>) -> Segment {
    Segment {
        address: range.start as u64,
        length: range.len() as u32,
        key: KEY,
    }
}

pub fn remote(address: usize) -> Remote {
    Remote {
        address: address as u64,
        key: KEY,
    }
}

pub fn request(operation: Operation, range: Range<usize>) -> SendRequest {
    SendRequest {
        segments: vec![segment(range.clone())],
        ..SendRequest::new(range.start as u64, operation)
    }
}

/// The address of end `b`.
pub fn destination() -> Destination {
    Destination {
        path: Path {
            dlid: 2,
            ..Path::default()
        },
        qp: 0x40,
        qkey: QKEY,
        pkey_index: None,
    }
}

pub fn datagram(range: Range<usize>) -> SendRequest {
    request(Operation::SendTo(destination()), range)
}
