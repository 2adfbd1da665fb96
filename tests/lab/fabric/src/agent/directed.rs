// SPDX-License-Identifier: GPL-2.0

//! Directed routes, which may begin and end with a part that is routed by LID.

use packet::mad::Field;
use packet::{DEFAULT_PKEY, Deth, Lrh, MANAGEMENT_VL, Mad, PERMISSIVE_LID, Packet};

use super::Origin;
use crate::network::{End, Network};

const RETURNING: Field = Field(32, 1);
const HOP_POINTER: usize = 6;
const HOP_COUNT: usize = 7;
const SOURCE_LID: Field = Field(256, 16);
const DESTINATION_LID: Field = Field(272, 16);
const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;
const MAX_HOPS: usize = 63;

impl Network {
    pub(super) fn serve_directed(&mut self, ingress: End, packet: &Packet, mut mad: Mad) {
        let (pointer, count) = (
            usize::from(mad.0[HOP_POINTER]),
            usize::from(mad.0[HOP_COUNT]),
        );
        if count > MAX_HOPS || pointer > count + 1 {
            return;
        }
        let relays = self.nodes[ingress.node].is_switch();
        if RETURNING.get(&mad.0) == 1 {
            match pointer {
                1 if relays => self.finish_by_lid(ingress, mad, 0, SOURCE_LID),
                2.. if relays => self.hop(ingress, mad, pointer - 1, RETURN_PATH),
                _ => {}
            }
            return;
        }

        if (1..=count).contains(&pointer) {
            mad.0[RETURN_PATH + pointer] = ingress.port;
        }
        let ends_here = DESTINATION_LID.get(&mad.0) == u64::from(PERMISSIVE_LID);
        if pointer > count || (pointer == count && ends_here) {
            let Some(reply) = self.process_mad(ingress, &mad, Origin::Untrusted).reply else {
                return;
            };
            if pointer == count && count > 0 {
                self.hop(ingress, reply, count, RETURN_PATH);
            } else {
                self.send_smp(self.endport(ingress), packet.lrh.slid, &reply);
            }
        } else if relays && pointer < count {
            self.hop(ingress, mad, pointer + 1, INITIAL_PATH);
        } else if relays {
            self.finish_by_lid(ingress, mad, count + 1, DESTINATION_LID);
        }
    }

    /// Sends the MAD out by the port that one of its paths names.
    fn hop(&mut self, ingress: End, mut mad: Mad, pointer: usize, path: usize) {
        let port = mad.0[path + pointer];
        mad.0[HOP_POINTER] = pointer as u8;
        if (1..=self.nodes[ingress.node].port_count()).contains(&port) {
            self.send_smp(End { port, ..ingress }, PERMISSIVE_LID, &mad);
        }
    }

    fn finish_by_lid(&mut self, ingress: End, mut mad: Mad, pointer: usize, lid: Field) {
        let lid = lid.get(&mad.0) as u16;
        mad.0[HOP_POINTER] = pointer as u8;
        if lid != PERMISSIVE_LID {
            self.send_smp(self.endport(ingress), lid, &mad);
        }
    }

    /// Returns whether it has reached an end port.
    pub(super) fn send_smp(&mut self, from: End, dlid: u16, mad: &Mad) -> bool {
        let slid = if dlid == PERMISSIVE_LID {
            dlid
        } else {
            self.port(from).lid
        };
        let lrh = Lrh {
            vl: MANAGEMENT_VL,
            sl: 0,
            dlid,
            slid,
        };
        self.send(
            from,
            Packet::datagram(lrh, DEFAULT_PKEY, 0, Deth::default(), mad.0.to_vec()),
        )
    }
}
