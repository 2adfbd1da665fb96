// SPDX-License-Identifier: GPL-2.0

//! Packet headers for QP0 and QP1, whose sends the card puts on the wire as they are.

use super::{
    address::Path,
    block::{Block, Field},
};

/// The longest header: LRH, GRH, BTH, DETH and immediate data.
pub(crate) const MAX_HEADER: usize = LRH + GRH + BTH + DETH + IMMEDIATE;
/// The LID that directed-route packets use.
pub(crate) const PERMISSIVE_LID: u16 = 0xffff;
/// The most that a datagram carries.
pub(crate) const MAX_PAYLOAD: u32 = 2048;

const LRH: usize = 8;
const GRH: usize = 40;
const BTH: usize = 12;
const DETH: usize = 8;
const IMMEDIATE: usize = 4;
const ICRC: usize = 4;

/// One management datagram.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Datagram<'a> {
    pub(crate) path: &'a Path,
    /// Used only on a global path.
    pub(crate) sgid: &'a [u8; 16],
    /// 0 or 1.
    pub(crate) source_qp: u32,
    pub(crate) destination_qp: u32,
    pub(crate) pkey: u16,
    pub(crate) qkey: u32,
    pub(crate) psn: u32,
    pub(crate) solicited: bool,
    pub(crate) immediate: Option<u32>,
    /// At most [`MAX_PAYLOAD`].
    pub(crate) payload: u32,
}

impl Datagram<'_> {
    /// Returns the header and its length.
    pub(crate) fn header(&self) -> (Block<MAX_HEADER>, usize) {
        const SEND_ONLY: u32 = 0x64;
        const NEXT_IS_BTH: u32 = 0x1b;

        let path = self.path;
        let bth = LRH + path.global.map_or(0, |_| GRH);
        let length = bth + BTH + DETH + self.immediate.map_or(0, |_| IMMEDIATE);
        let padded = self.payload.next_multiple_of(4);
        let packet = (length + ICRC) as u32 + padded;
        // The card adds the port's base LID to the path bits.
        let slid = match path.dlid {
            PERMISSIVE_LID => PERMISSIVE_LID,
            _ => u16::from(path.path_bits & 0x7f),
        };

        let mut header = Block::ZERO;
        header
            .set(
                Field::bits(0, 31, 28),
                if self.source_qp == 0 { 15u32 } else { 0 },
            )
            .set(Field::bits(0, 23, 20), path.sl)
            .set(
                Field::bits(0, 17, 16),
                if path.global.is_some() { 3u32 } else { 2 },
            )
            .set(Field::bits(0, 15, 0), path.dlid)
            .set(Field::bits(4, 26, 16), packet / 4)
            .set(Field::bits(4, 15, 0), slid);
        if let Some(global) = &path.global {
            header
                .set(Field::bits(LRH, 31, 28), 6u32)
                .set(Field::bits(LRH, 27, 20), global.traffic_class)
                .set(Field::bits(LRH, 19, 0), global.flow_label)
                .set(Field::bits(LRH + 4, 31, 16), packet - bth as u32)
                .set(Field::bits(LRH + 4, 15, 8), NEXT_IS_BTH)
                .set(Field::bits(LRH + 4, 7, 0), global.hop_limit)
                .set_bytes(LRH + 8, self.sgid)
                .set_bytes(LRH + 24, &global.dgid);
        }
        header
            .set(
                Field::bits(bth, 31, 24),
                SEND_ONLY + u32::from(self.immediate.is_some()),
            )
            .set(Field::bit(bth, 23), self.solicited)
            .set(Field::bits(bth, 21, 20), padded - self.payload)
            .set(Field::bits(bth, 15, 0), self.pkey)
            .set(Field::bits(bth + 4, 23, 0), self.destination_qp)
            .set(Field::bits(bth + 8, 23, 0), self.psn)
            .set(Field::word(bth + BTH), self.qkey)
            .set(Field::bits(bth + BTH + 4, 23, 0), self.source_qp)
            .set(Field::word(bth + BTH + DETH), self.immediate.unwrap_or(0));
        (header, length)
    }
}
