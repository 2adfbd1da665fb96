// SPDX-License-Identifier: GPL-2.0

//! The global route header.

use crate::{Fields, Gid};

/// The bits that a flow label may have.
pub(crate) const FLOW_LABEL_MASK: u32 = 0x000f_ffff;

/// A global route header, as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Grh(pub [u8; Grh::SIZE]);

impl Grh {
    /// The length in bytes.
    pub const SIZE: usize = 40;

    const VERSION: u32 = 6;
    const NEXT_HEADER_BTH: u8 = 0x1b;

    /// The header of an InfiniBand transport packet, with a payload length of zero.
    pub fn new(traffic_class: u8, flow_label: u32, hop_limit: u8, from: Gid, to: Gid) -> Self {
        let mut grh = Self([0; Self::SIZE]);
        grh.0.set_field::<0, u32>(
            (Self::VERSION << 28)
                | (u32::from(traffic_class) << 20)
                | (flow_label & FLOW_LABEL_MASK),
        );
        grh.0.set_field::<6, _>([Self::NEXT_HEADER_BTH, hop_limit]);
        grh.0.set_field::<8, _>(from);
        grh.0.set_field::<24, _>(to);
        grh
    }

    fields! {
        /// How many routers the packet may still cross.
        7 => hop_limit: u8;
        /// The sender.
        8 => source_gid: Gid;
        /// The receiver.
        24 => destination_gid: Gid;
    }

    /// The traffic class.
    pub fn traffic_class(&self) -> u8 {
        (self.0.field::<0, u32>() >> 20) as u8
    }

    /// The flow label, of 20 bits.
    pub fn flow_label(&self) -> u32 {
        self.0.field::<0, u32>() & FLOW_LABEL_MASK
    }
}
