// SPDX-License-Identifier: GPL-2.0

//! Receive queues, a QP's own or shared. Both are linked lists.

use std::collections::VecDeque;

use transport::{Denied, ReceiveRequest};

use super::{EMPTY_SEGMENT, LONGEST_SEGMENT, Link, segment};
use crate::card::Card;
use crate::region::Buffer;
use crate::registers::Doorbell;
use crate::uar::Record;

/// The key that ends a scatter list early.
pub const END_OF_LIST: u32 = 0x100;
const MAX_ENTRIES: usize = 1 << 16;

pub struct ReceiveQueue {
    pub buffer: Buffer,
    /// The size of an entry, where nothing else gives it.
    pub stride: u32,
    posted: Posted,
}

enum Posted {
    /// Tavor mode: the address and size of each entry that a doorbell has announced.
    Rung(VecDeque<(u32, u32)>),
    /// Mem-free: software counts its entries in a record.
    Counted {
        record: Record,
        taken: u16,
        next: u32,
    },
}

impl ReceiveQueue {
    pub fn new(buffer: Buffer, stride: u32, record: Option<Record>) -> Self {
        let posted = match record {
            Some(record) => Posted::Counted {
                record,
                taken: 0,
                next: 0,
            },
            None => Posted::Rung(VecDeque::new()),
        };
        Self {
            buffer,
            stride,
            posted,
        }
    }

    /// Mem-free: the first entry is at this address, and not at 0.
    pub fn starting_at(mut self, address: u32) -> Self {
        if let Posted::Counted { next, .. } = &mut self.posted {
            *next = address;
        }
        self
    }

    /// Notes the entries of a doorbell, which gives the first one and their number.
    pub fn ring(&mut self, card: &mut Card, doorbell: Doorbell) -> Result<(), Denied> {
        let Posted::Rung(entries) = &mut self.posted else {
            return Err(Denied);
        };
        let count = match doorbell.low & 0xff {
            0 => 256,
            count => count,
        };
        let mut entry = (
            doorbell.high & Link::ADDRESS,
            16 * (doorbell.high & Link::SIZE),
        );
        for index in 0..count {
            if index != 0 {
                let link = Link::fetch(card, self.buffer, entry.0)?;
                entry = link
                    .has_doorbell
                    .then_some((link.address, link.size))
                    .ok_or(Denied)?;
            }
            if entries.len() == MAX_ENTRIES {
                return Err(Denied);
            }
            entries.push_back(entry);
        }
        Ok(())
    }

    pub fn next_address(&self) -> Option<u32> {
        match &self.posted {
            Posted::Rung(entries) => entries.front().map(|&(address, _)| address),
            Posted::Counted { next, .. } => Some(*next),
        }
    }

    /// The number of entries that are posted and not yet taken.
    pub fn waiting(&self, card: &mut Card) -> Result<usize, Denied> {
        Ok(match self.posted {
            Posted::Rung(ref entries) => entries.len(),
            Posted::Counted { record, taken, .. } => (card.read_record(record)? as u16)
                .wrapping_sub(taken)
                .into(),
        })
    }

    /// `uar` is that of the queue.
    pub fn take(&mut self, card: &mut Card, uar: u32) -> Result<Option<ReceiveRequest>, Denied> {
        if self.waiting(card)? == 0 {
            return Ok(None);
        }
        let (address, entry) = match &mut self.posted {
            Posted::Rung(entries) => {
                let (address, size) = entries.pop_front().ok_or(Denied)?;
                let size = if size == 0 { self.stride } else { size };
                // Its CQE has the size below the address.
                (
                    address | (size / 16),
                    card.fetch(self.buffer, address.into(), size as usize)?,
                )
            }
            Posted::Counted { taken, next, .. } => {
                let mut entry = card.fetch(self.buffer, (*next).into(), self.stride as usize)?;
                // A QP's entries all have one size, so the next one's stands for this one's.
                // iPXE's are longer than their links say, so a real card must go by the stride.
                let link = Link::decode(&entry);
                if link.size != 0 && !card.board.is_lenient {
                    entry.0.truncate(link.size as usize);
                }
                *taken = taken.wrapping_add(1);
                (std::mem::replace(next, link.address), entry)
            }
        };
        card.trace_receive(uar, &entry);
        let segments = (16..entry.0.len())
            .step_by(16)
            .map(|at| segment(&entry, at));
        let segments: Vec<_> = segments
            .take_while(|segment| segment.key != END_OF_LIST)
            .collect();
        // iPXE has such segments behind its buffer, where no datagram reaches them.
        if !card.board.is_lenient && segments.iter().any(|it| it.length == LONGEST_SEGMENT) {
            card.blame(uar, format!("a receive {EMPTY_SEGMENT}"));
        }
        Ok(Some(ReceiveRequest {
            id: address.into(),
            segments,
        }))
    }
}
