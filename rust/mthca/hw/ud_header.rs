// SPDX-License-Identifier: GPL-2.0

//! Packet headers for QP0 and QP1, whose sends the card puts on the wire as they are.

use super::av::Path;
use mad::{fields, Block, Grh};

/// The longest header: LRH, GRH, BTH, DETH and immediate data.
pub(crate) const MAX_HEADER: usize = LRH + GRH + BTH + DETH + IMMEDIATE;
/// The LID that directed-route packets use.
pub(crate) const PERMISSIVE_LID: u16 = 0xffff;
/// The most that a datagram carries.
pub(crate) const MAX_PAYLOAD: u32 = 2048;

const LRH: usize = 8;
const GRH: usize = Grh::SIZE;
const BTH: usize = 12;
const DETH: usize = 8;
const IMMEDIATE: usize = 4;
const ICRC: usize = 4;

/// One management datagram.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Datagram<'a> {
    pub(crate) path: &'a Path,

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
        fields! {
            VL = 0[31:28];
            SL = 0[23:20];
            NEXT_HEADER = 0[17:16];
            DLID = 0[15:0];
            PACKET_WORDS = 4[26:16];
            SLID = 4[15:0];
        }
        // From the start of the BTH.
        fields! {
            OPCODE = 0[31:24];
            SOLICITED = 0[23:23];
            PADDING = 0[21:20];
            PKEY = 0[15:0];
            DESTINATION_QP = 4[23:0];
            PSN = 8[23:0];
            QKEY = 12[31:0];
            SOURCE_QP = 16[23:0];
            IMMEDIATE_DATA = 20[31:0];
        }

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
            .set(VL, if self.source_qp == 0 { 15u32 } else { 0 })
            .set(SL, path.sl)
            .set(NEXT_HEADER, if path.global.is_some() { 3u32 } else { 2 })
            .set(DLID, path.dlid)
            .set(PACKET_WORDS, packet / 4)
            .set(SLID, slid);
        let mut transport = Block::<{ BTH + DETH + IMMEDIATE }>::ZERO;
        transport
            .set(OPCODE, SEND_ONLY + u32::from(self.immediate.is_some()))
            .set(SOLICITED, self.solicited)
            .set(PADDING, padded - self.payload)
            .set(PKEY, self.pkey)
            .set(DESTINATION_QP, self.destination_qp)
            .set(PSN, self.psn)
            .set(QKEY, self.qkey)
            .set(SOURCE_QP, self.source_qp)
            .set(IMMEDIATE_DATA, self.immediate.unwrap_or(0));
        match &path.global {
            None => header.set_bytes(LRH, &transport.0),
            Some(route) => header
                .set_bytes(LRH, &Grh::new(route, (packet - bth as u32) as u16).0)
                .set_bytes(LRH + GRH, &transport.0),
        };
        (header, length)
    }
}
