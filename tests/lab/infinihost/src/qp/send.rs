// SPDX-License-Identifier: GPL-2.0

//! Send queues: which entries have been posted, and what each one asks for.

use std::collections::VecDeque;

use packet::{MANAGEMENT_VL, Packet};
use transport::{Denied, Destination, Operation, Remote, SendRequest, Service, Status};

use super::context::{Kind, decode_address};
use super::host::Host;
use super::{EMPTY_SEGMENT, LONGEST_SEGMENT, Link, segment};
use crate::block::Block;
use crate::card::Card;
use crate::region::Buffer;
use crate::registers::Doorbell;
use crate::uar::Record;

pub mod opcode {
    pub const NOP: u8 = 0x00;
    pub const WRITE: u8 = 0x08;
    pub const WRITE_IMMEDIATE: u8 = 0x09;
    pub const SEND: u8 = 0x0a;
    pub const SEND_IMMEDIATE: u8 = 0x0b;
    pub const READ: u8 = 0x10;
    pub const COMPARE_SWAP: u8 = 0x11;
    pub const FETCH_ADD: u8 = 0x12;
}

const MAX_ENTRIES: usize = 1 << 16;
const DOORBELL_FENCE: u32 = 1 << 5;
const ALWAYS_SET: u32 = 1 << 0;
const SOLICITED: u32 = 1 << 1;
const SIGNALED: u32 = 1 << 3;
const IP_CHECKSUM: u32 = 1 << 4;
const TCP_UDP_CHECKSUM: u32 = 1 << 5;
const RAW_LEVEL_AND_RATE: u32 = 0xff << 8;
const RAW_KEEPS_SOURCE_LID: u32 = 1 << 16;
const RAW_VL15: u32 = 1 << 17;
const INLINE: u32 = 1 << 31;
/// A request's tag is its opcode, with this bit if it is the first of its doorbell.
pub const TAG_HAS_DOORBELL: u64 = 1 << 8;

/// The shape of a mem-free send queue.
#[derive(Clone, Copy, Debug)]
pub struct SendRing {
    pub base: u32,
    pub size: u32,
    pub stride: u32,
    pub record: Record,
}

pub struct SendQueue {
    ring: Option<SendRing>,
    /// Mem-free: how many entries have been announced, and the address of the last.
    counter: u16,
    pub last: Option<u32>,
    /// Announced and not yet taken.
    posted: VecDeque<Link>,
}

impl SendQueue {
    pub fn new(ring: Option<SendRing>) -> Self {
        Self {
            ring,
            counter: 0,
            last: None,
            posted: VecDeque::new(),
        }
    }

    /// Notes the entries of a doorbell. It describes the first, and each entry the next.
    pub fn ring(
        &mut self,
        card: &mut Card,
        buffer: Buffer,
        doorbell: Doorbell,
    ) -> Result<(), Denied> {
        let mut link = Link {
            address: doorbell.high & Link::ADDRESS,
            opcode: (doorbell.high & Link::OPCODE) as u8,
            size: 16 * (doorbell.low & Link::SIZE),
            fence: doorbell.high & DOORBELL_FENCE != 0,
            has_doorbell: true,
            bits: 0,
        };
        if let Some(ring) = self.ring {
            return self.ring_mem_free(card, buffer, ring, link, doorbell.high);
        }
        loop {
            self.push(link)?;
            link = Link::fetch(card, buffer, link.address)?;
            if link.size == 0 || link.has_doorbell {
                return Ok(());
            }
        }
    }

    fn ring_mem_free(
        &mut self,
        card: &mut Card,
        buffer: Buffer,
        ring: SendRing,
        first: Link,
        word: u32,
    ) -> Result<(), Denied> {
        let (start, count) = ((word >> 8) as u16, (word >> 24) as u16);
        let (end, uar) = (start.wrapping_add(count), ring.record.uar);
        if start != self.counter {
            card.blame(
                uar,
                format!(
                    "a send doorbell starts at entry {start}, not {}",
                    self.counter
                ),
            );
        }
        // The record may be ahead, by what has been posted since.
        let recorded = card.read_record(ring.record)? as u16;
        if u32::from(recorded.wrapping_sub(end)) > ring.size {
            card.blame(
                uar,
                format!("a send doorbell ends at entry {end}, its record at {recorded}"),
            );
        }
        if count == 0 || u32::from(end.wrapping_sub(self.counter)) > ring.size {
            return Err(Denied);
        }
        // If doorbells were lost, their entries are found through the links.
        while self.counter != end {
            let address = ring
                .base
                .wrapping_add(u32::from(self.counter) % ring.size * ring.stride);
            let link = match self.counter == start {
                true => Link { address, ..first },
                false => Link::fetch(card, buffer, self.last.ok_or(Denied)?)?,
            };
            if link.address != address || link.size > ring.stride {
                return Err(Denied);
            }
            self.push(link)?;
            self.counter = self.counter.wrapping_add(1);
        }
        Ok(())
    }

    fn push(&mut self, link: Link) -> Result<(), Denied> {
        if self.posted.len() == MAX_ENTRIES {
            return Err(Denied);
        }
        self.last = Some(link.address);
        self.posted.push_back(link);
        Ok(())
    }
}

/// Reads an entry's segments one after another.
struct Segments<'a> {
    entry: &'a Block,
    at: usize,
}

impl Segments<'_> {
    fn take(&mut self, length: usize) -> Result<Block, Status> {
        let bytes = self
            .entry
            .0
            .get(self.at..self.at + length)
            .ok_or(Status::LocalQpOperation)?;
        self.at += length;
        Ok(Block(bytes.to_vec()))
    }

    fn remote(&mut self) -> Result<Remote, Status> {
        self.take(16).map(|segment| Remote {
            address: segment.u64(0),
            key: segment.u32(8),
        })
    }

    /// The next piece of the message, if the entry has any more.
    fn data(&mut self) -> Result<Option<Data>, Status> {
        if self.at == self.entry.0.len() {
            return Ok(None);
        }
        let word = self.entry.u32(self.at);
        if word & INLINE == 0 {
            return Ok(Some(Data::Gathered(segment(&self.take(16)?, 0))));
        }
        let length = (word & !INLINE) as usize;
        let padded = self.take((4 + length).next_multiple_of(16))?;
        Ok(Some(Data::Inline(padded.part(4, length).0)))
    }
}

enum Data {
    Inline(Vec<u8>),
    Gathered(transport::Segment),
}

fn fits_a_packet(part: &transport::Segment) -> bool {
    part.length as usize <= packet::MAX_PAYLOAD
}

impl Host<'_, '_> {
    pub(super) fn take_send(&mut self) -> Option<SendRequest> {
        let link = self.queues.send.posted.pop_front()?;
        let id = link.address | self.card.board.by_mode(link.size / 16, 0);
        let mut request = SendRequest {
            tag: u64::from(link.opcode)
                | if link.has_doorbell {
                    TAG_HAS_DOORBELL
                } else {
                    0
                },
            fence: link.fence,
            ..SendRequest::new(id.into(), Operation::Send)
        };
        request.operation = self
            .decode(link, &mut request)
            .unwrap_or_else(Operation::Finished);
        Some(request)
    }

    fn malformed(&mut self, cause: &str) -> Status {
        let (uar, number) = (self.queues.context.uar(), self.queues.number);
        self.card
            .blame(uar, format!("a send of QP {number:#x} {cause}"));
        Status::LocalQpOperation
    }

    /// Fills in the flags and data of `request`, and returns its operation.
    fn decode(&mut self, link: Link, request: &mut SendRequest) -> Result<Operation, Status> {
        if !(16..=self.card.board.descriptor_size().into()).contains(&link.size) {
            return Err(self.malformed("has an impossible size"));
        }
        let entry = self.card.fetch(
            self.queues.context.buffer(),
            link.address.into(),
            link.size as usize,
        );
        let entry = entry.map_err(|Denied| self.malformed("lies outside its queue"))?;
        self.trace_send(link, &entry);
        let (flags, mut segments) = (
            entry.u32(8),
            Segments {
                entry: &entry,
                at: 16,
            },
        );
        request.signaled = flags & SIGNALED != 0 || self.queues.context.signals_all();
        let Some(Kind::Normal(service)) = self.queues.context.kind() else {
            return Ok(Operation::Finished(
                self.send_raw(&mut segments)
                    .err()
                    .unwrap_or(Status::Success),
            ));
        };
        let checksums = match service == Service::Ud && self.card.chip.layout.checksums {
            true => flags & (IP_CHECKSUM | TCP_UDP_CHECKSUM),
            false => 0,
        };
        if flags & !(SIGNALED | SOLICITED | checksums) != ALWAYS_SET {
            return Err(self.malformed(&format!("has the flags {flags:#x}")));
        }
        request.solicited = flags & SOLICITED != 0;
        if [opcode::SEND_IMMEDIATE, opcode::WRITE_IMMEDIATE].contains(&link.opcode) {
            request.immediate = Some(entry.u32(12));
        }
        if link.opcode == opcode::NOP {
            // Other drivers avoid such a word in a receive's link, because of an erratum.
            if link.address == 0 {
                return Err(self.malformed("is a NOP at offset 0, so its link starts with 0"));
            }
            self.card.counters.nops += 1;
            return Ok(Operation::Finished(Status::Success));
        }
        if (service, link.opcode) == (Service::Rc, opcode::SEND) && self.may_send {
            request.invalidate = self.card.faults.next_invalidation();
        }
        if (service, link.opcode) == (Service::Rc, opcode::SEND_IMMEDIATE)
            && self.card.faults.immediate_invalidates
        {
            request.invalidate = request.immediate.take();
        }
        let operation = self.operation(service, link.opcode, &mut segments)?;
        while let Some(data) = segments.data()? {
            match data {
                Data::Gathered(segment) => request.segments.push(segment),
                Data::Inline(bytes) if request.segments.is_empty() => request.inline.extend(bytes),
                Data::Inline(_) => return Err(Status::LocalQpOperation),
            }
        }
        if request
            .segments
            .iter()
            .any(|it| it.length == LONGEST_SEGMENT)
        {
            // A process gets whatever a transfer of that size leads to.
            self.malformed(EMPTY_SEGMENT);
        }
        if checksums != 0 && request.segments.iter().all(fits_a_packet) {
            for part in std::mem::take(&mut request.segments) {
                request.inline.extend(self.gather(part)?);
            }
            let (header, segment) = (flags & IP_CHECKSUM != 0, flags & TCP_UDP_CHECKSUM != 0);
            self.card
                .make_checksums(&mut request.inline, header, segment);
        }
        Ok(operation)
    }

    /// Reads a piece of a message that is one packet.
    fn gather(&mut self, part: transport::Segment) -> Result<Vec<u8>, Status> {
        if part.length == LONGEST_SEGMENT {
            self.malformed(EMPTY_SEGMENT);
        }
        if !fits_a_packet(&part) {
            return Err(Status::LocalLength);
        }
        let (key, pd) = (part.key, self.queues.context.buffer().pd);
        let data = self
            .card
            .fetch(Buffer { key, pd }, part.address, part.length as usize);
        Ok(data.map_err(|Denied| Status::LocalProtection)?.0)
    }

    fn operation(
        &mut self,
        service: Service,
        code: u8,
        segments: &mut Segments<'_>,
    ) -> Result<Operation, Status> {
        let may_read = service == Service::Rc && self.queues.context.may_read_and_atomic();
        Ok(match code {
            opcode::SEND | opcode::SEND_IMMEDIATE if service == Service::Ud => {
                Operation::SendTo(self.destination(&segments.take(48)?)?)
            }
            opcode::SEND | opcode::SEND_IMMEDIATE => Operation::Send,
            opcode::WRITE | opcode::WRITE_IMMEDIATE if service != Service::Ud => {
                Operation::Write(segments.remote()?)
            }
            opcode::READ if may_read => Operation::Read(segments.remote()?),
            opcode::COMPARE_SWAP if may_read => {
                let (remote, operands) = (segments.remote()?, segments.take(16)?);
                Operation::CompareSwap {
                    remote,
                    swap: operands.u64(0),
                    compare: operands.u64(8),
                }
            }
            opcode::FETCH_ADD if may_read => Operation::FetchAdd {
                remote: segments.remote()?,
                add: segments.take(16)?.u64(0),
            },
            _ => return Err(Status::LocalQpOperation),
        })
    }

    /// Decodes a UD segment. It holds the address vector, or in Tavor mode points to it.
    fn destination(&mut self, segment: &Block) -> Result<Destination, Status> {
        let (pd, mem_free) = (
            self.queues.context.buffer().pd,
            self.card.board.is_mem_free(),
        );
        let vector = if mem_free {
            segment.part(0, 32)
        } else {
            let vector = self.card.fetch(
                Buffer {
                    key: segment.u32(4),
                    pd,
                },
                segment.u64(8),
                32,
            );
            vector.map_err(|Denied| Status::LocalProtection)?
        };
        self.trace_address(&vector);
        let path = decode_address(self.cx, &vector);
        if path.port != self.queues.context.port() || (!mem_free && vector.u24(0) != pd) {
            return Err(Status::LocalQpOperation);
        }
        // iPXE has the 2 at the other end of that word.
        let is_marked = vector.u8(31) == 2 || (self.card.board.is_lenient && vector.u8(28) == 2);
        if mem_free && path.global.is_none() && !is_marked {
            return Err(self.malformed("has no GRH, yet its GID does not end in 2"));
        }
        Ok(Destination {
            path,
            qp: segment.u24(32),
            qkey: segment.u32(36),
            pkey_index: None,
        })
    }

    /// Sends the packet of a special QP, which the driver has built up to the place of the ICRC.
    fn send_raw(&mut self, segments: &mut Segments<'_>) -> Result<(), Status> {
        let port = self.queues.context.port();
        let mut bytes = Vec::new();
        while let Some(data) = segments.data()? {
            match data {
                Data::Inline(inline) => bytes.extend(inline),
                Data::Gathered(part) => bytes.extend(self.gather(part)?),
            }
        }
        // A QP in error fetches its entries only to flush them.
        if !self.may_send {
            return Ok(());
        }
        let packet = Packet::parse_unchecked(&bytes[..bytes.len().saturating_sub(4)]);
        let mut packet =
            packet.map_err(|error| self.malformed(&format!("is no packet: {error}")))?;

        self.trace_headers(&packet, &bytes);

        let (flags, lid) = (segments.entry.u32(8), segments.entry.u16(12));
        let is_qp0 = self
            .card
            .special_role(self.queues.number)
            .is_some_and(|(role, _)| role == 0);
        let expected = (u32::from(packet.lrh.sl) << 8) | if is_qp0 { RAW_VL15 } else { 0 };
        let free =
            SIGNALED | RAW_KEEPS_SOURCE_LID | self.card.board.by_rules(0, RAW_LEVEL_AND_RATE);
        if (flags ^ expected) & !free != 0
            || lid != packet.lrh.dlid
            || is_qp0 != (packet.lrh.vl == MANAGEMENT_VL)
        {
            return Err(self.malformed(&format!(
                "has flags {flags:#x} and LID {lid:#x} for {:?}",
                packet.lrh
            )));
        }
        if flags & RAW_KEEPS_SOURCE_LID == 0 {
            let path_bits = packet.lrh.slid as u8;
            packet.lrh.slid = self
                .cx
                .port(port)
                .map_or(0, |port| port.source_lid(path_bits));
        }
        self.cx.send(port, packet);
        Ok(())
    }
}
