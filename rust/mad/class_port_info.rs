// SPDX-License-Identifier: GPL-2.0

//! ClassPortInfo, which says what an agent supports and where it listens.

use crate::{Fields, Gid, Lid, Mad, Pkey, Qkey, Qpn};

/// The ClassPortInfo attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClassPortInfo(pub [u8; 72]);

impl ClassPortInfo {
    /// An agent with no optional capability and no redirection, which answers within
    /// `2^response_time` times 4.096 µs.
    pub fn new(class_version: u8, response_time: u8) -> Self {
        let mut info = Self([0; 72]);
        info.0.set_field::<0, _>([Mad::BASE_VERSION, class_version]);
        info.0.set_field::<7, u8>(response_time & 0x1f);
        info
    }

    fields! {
        /// The GID to send to.
        8 => redirect_gid, set_redirect_gid: Gid;
        /// The LID to send to.
        28 => redirect_lid, set_redirect_lid: Lid;
        /// The P_Key to send with.
        30 => redirect_pkey, set_redirect_pkey: Pkey;
        /// The queue pair to send to.
        32 => redirect_qp, set_redirect_qp: Qpn;
        /// The Q_Key to send with.
        36 => redirect_qkey, set_redirect_qkey: Qkey;
    }

    /// Sets the traffic class, service level and flow label to send with.
    pub fn set_redirect_flow(&mut self, traffic_class: u8, sl: u8, flow_label: u32) {
        fields! {
            TRAFFIC_CLASS = 24[31:24];
            SL = 24[23:20];
            FLOW_LABEL = 24[19:0];
        }
        TRAFFIC_CLASS.store(&mut self.0, traffic_class.into());
        SL.store(&mut self.0, sl.into());
        FLOW_LABEL.store(&mut self.0, flow_label);
    }
}

impl Mad {
    /// Makes `info` the payload of a performance management datagram.
    pub fn set_pma_class_port_info(&mut self, info: &ClassPortInfo) {
        self.0.set_field::<64, _>(info.0);
    }
}
