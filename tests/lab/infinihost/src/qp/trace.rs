// SPDX-License-Identifier: GPL-2.0

//! What the trace keeps of a WQE: all that the driver decides, and nothing that its client does.

use packet::Packet;
use transport::Service;

use super::context::Kind;
use super::host::Host;
use super::receive::END_OF_LIST;
use super::send::opcode;
use super::{Link, segment};
use crate::block::{Block, Defined};
use crate::card::Card;

/// A special QP's headers, less the LIDs, the destination QP and the PSN.
const CHOSEN_IN_HEADERS: &Defined = &[
    (0x00, 0xffff),
    (0x04, 0xffff),
    (0x0c, 0xff_ffff),
    (0x10, 0xff_ffff),
];
const HEADERS_WITHOUT_GRH: usize = 28;

impl Host<'_, '_> {
    pub(super) fn trace_send(&mut self, link: Link, entry: &Block) {
        let (uar, kind) = (self.queues.context.uar(), self.queues.context.kind());
        let service = match kind {
            Some(Kind::Normal(Service::Rc)) => "rc",
            Some(Kind::Normal(Service::Uc)) => "uc",
            Some(Kind::Normal(Service::Ud)) => "ud",
            _ => "mlx",
        };
        self.card.trace_work(
            uar,
            format_args!("{service}-send.{:02x}", link.opcode),
            |line| {
                line.field("link", link.bits)
                    .field("size", link.size)
                    .field("flags", entry.u32(8));
                if entry.0.len() < 64 {
                    return;
                }
                match (kind, link.opcode) {
                    (Some(Kind::Raw), _) => {
                        // The headers come first, and an inline segment for the ICRC last.
                        line.field("vcrc", entry.u16(14))
                            .field("first", entry.u32(16))
                            .field("last", entry.u32(entry.0.len() - 16));
                    }
                    (Some(Kind::Normal(Service::Ud)), opcode::SEND | opcode::SEND_IMMEDIATE) => {
                        line.field("qp-reserved", entry.u8(0x30))
                            .field("qkey", entry.u32(0x34));
                    }
                    _ => {}
                }
            },
        );
    }

    /// Notes the headers that the driver has built for a special QP, if they have no GRH.
    pub(super) fn trace_headers(&mut self, packet: &Packet, bytes: &[u8]) {
        let Some(headers) = bytes
            .get(..HEADERS_WITHOUT_GRH)
            .filter(|_| packet.grh.is_none())
        else {
            return;
        };
        let uar = self.queues.context.uar();
        self.card
            .trace_work(uar, format_args!("mlx-headers"), |line| {
                line.words("", &Block(headers.to_vec()), CHOSEN_IN_HEADERS);
            });
    }

    /// Leaves out the PD, the LID and, if there is a GRH, the GID.
    pub(super) fn trace_address(&mut self, vector: &Block) {
        let length = if vector.u8(5) & 0x80 == 0 { 32 } else { 16 };
        let uar = self.queues.context.uar();
        self.card
            .trace_work(uar, format_args!("address-vector"), |line| {
                line.words("", &vector.part(0, length), &[(0, 0xff_ffff), (4, 0xffff)]);
            });
    }
}

impl Card {
    /// In Tavor mode the link to the next WQE may be written at any time, so it is left out.
    pub(super) fn trace_receive(&mut self, uar: u32, entry: &Block) {
        let mem_free = self.board.is_mem_free();
        if entry.0.len() < 16 {
            return;
        }
        self.trace_work(uar, format_args!("receive"), |line| {
            let segments = (16..entry.0.len()).step_by(16).map(|at| segment(entry, at));
            let used = segments.take_while(|part| part.key != END_OF_LIST).count();
            line.field("size", entry.0.len() as u64)
                .field(
                    "link",
                    if mem_free {
                        Link::decode(entry).bits
                    } else {
                        0
                    },
                )
                .field("flags", entry.u32(8))
                .field("segments", used as u64);
        });
    }
}
