// SPDX-License-Identifier: GPL-2.0

//! What the two halves of a queue pair have in common.

use packet::{Bth, Grh, Lrh, MANAGEMENT_VL, Operation, Packet};

use crate::wire::MASK_24;
use crate::{Attributes, Config, Event, Host, Migration, Path, State};

#[derive(Debug)]
pub(crate) struct Shared {
    pub config: Config,
    pub state: State,
    pub attributes: Attributes,
}

impl Shared {
    pub fn mtu(&self) -> u32 {
        self.attributes.mtu.clamp(256, packet::MAX_PAYLOAD as u32)
    }

    /// The headers of a packet that goes along `path`.
    pub fn packet_to(
        &self,
        host: &impl Host,
        path: &Path,
        qp: u32,
        operation: Operation,
        psn: u32,
    ) -> Packet {
        let (base, lmc) = host.lid(path.port);
        let path_bits = u16::from(path.path_bits) & ((1 << lmc.min(7)) - 1);
        let lrh = Lrh {
            vl: if self.config.number == 0 {
                MANAGEMENT_VL
            } else {
                0
            },
            sl: path.sl,
            dlid: path.dlid,
            slid: base | path_bits,
        };
        let pkeys = host.pkeys(path.port);
        // The invalid P_Key, which no port admits, stands for a missing entry.
        let pkey = pkeys
            .get(usize::from(path.pkey_index))
            .copied()
            .unwrap_or(0);
        let bth = Bth {
            migrated: self.attributes.migration == Migration::Migrated,
            ..Bth::new(
                self.config.service,
                operation,
                pkey,
                qp & MASK_24,
                psn & MASK_24,
            )
        };
        let grh = path.global.map(|route| Grh {
            traffic_class: route.traffic_class,
            flow_label: route.flow_label,
            hop_limit: route.hop_limit,
            sgid: route.source,
            dgid: route.destination,
        });
        Packet {
            grh,
            ..Packet::new(lrh, bth)
        }
    }

    /// The headers of a packet to the connected peer.
    pub fn packet(&self, host: &impl Host, operation: Operation, psn: u32) -> Packet {
        self.packet_to(
            host,
            &self.attributes.path,
            self.attributes.remote_qp,
            operation,
            psn,
        )
    }

    pub fn transmit(&self, host: &mut impl Host, packet: Packet) {
        host.transmit(self.attributes.path.port, packet);
    }

    pub fn migrate(&mut self, host: &mut impl Host) {
        self.attributes.path = self.attributes.alternate;
        self.attributes.migration = Migration::Migrated;
        host.event(Event::PathMigrated);
    }
}
