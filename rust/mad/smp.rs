// SPDX-License-Identifier: GPL-2.0

//! Subnet management packets and their attributes.

use crate::{AttributeId, Class, Fields, Guid, Lid, Mad, Method, Pkey, PortNumber};

/// The fields of a datagram whose class is one of subnet management.
impl Mad {
    /// A LID-routed request for an attribute.
    pub fn subnet_get(attribute: AttributeId, modifier: u32) -> Self {
        Self::request(Class::SUBNET_LID_ROUTED, Method::GET, attribute, modifier)
    }

    fields! {
        /// The management key.
        24 => m_key, set_m_key: u64;
        /// The attribute's bytes.
        64 => smp_data, set_smp_data: [u8; 64];
    }

    /// The attribute, read as PortInfo.
    pub fn port_info(&self) -> PortInfo {
        PortInfo(self.smp_data())
    }

    /// The attribute, read as NodeInfo.
    pub fn node_info(&self) -> NodeInfo {
        NodeInfo(self.smp_data())
    }

    /// Entry `index` of the P_Key table, given that the attribute is block `index / 32`.
    pub fn pkey_entry(&self, index: usize) -> Pkey {
        Pkey(u16::from_be_bytes(self.table_entry(index)))
    }

    /// Entry `index` of the GUID table, given that the attribute is block `index / 8`.
    pub fn guid_entry(&self, index: usize) -> Guid {
        Guid(u64::from_be_bytes(self.table_entry(index)))
    }

    fn table_entry<const SIZE: usize>(&self, index: usize) -> [u8; SIZE] {
        let block = self.smp_data();
        let start = index % (block.len() / SIZE) * SIZE;
        core::array::from_fn(|byte| block[start + byte])
    }
}

/// Defines getters for fields within one byte, as `OFFSET, SHIFT, WIDTH => name;`.
macro_rules! bit_fields {
    ($($(#[$doc:meta])* $at:literal, $shift:literal, $width:literal => $get:ident;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $get(&self) -> u8 {
            (self.0.field::<$at, u8>() >> $shift) & ((1 << $width) - 1)
        }
    )*};
}

/// The PortInfo attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortInfo(pub [u8; 64]);

impl PortInfo {
    fields! {
        /// The subnet prefix of the port's GIDs.
        8 => gid_prefix: u64;
        /// The base LID.
        16 => lid: Lid;
        /// Where the master subnet manager is.
        18 => sm_lid: Lid;
        /// What the port supports.
        20 => capability_mask: u32;
        /// The port through which the request came.
        28 => local_port: PortNumber;
        /// The width in use: 1, 2 or 8 for 1X, 4X or 12X.
        31 => link_width_active: u8;
        /// Packets dropped for their P_Key.
        46 => pkey_violations: u16;
        /// Packets dropped for their Q_Key.
        48 => qkey_violations: u16;
        /// The length of the GUID table.
        50 => guid_cap: u8;
    }

    bit_fields! {
        /// The logical state: 1 down, 2 initialising, 3 armed, 4 active.
        32, 0, 4 => port_state;
        /// The physical state; 5 is link up.
        33, 4, 4 => physical_state;
        /// How many low bits of the LID are path bits.
        34, 0, 3 => lmc;
        /// The speed in use: 1, 2 or 4 for SDR, DDR or QDR.
        35, 4, 4 => link_speed_active;
        /// The MTU in use, from 1 (256 bytes) to 5 (4096 bytes).
        36, 4, 4 => neighbor_mtu;
        /// The service level that reaches the master subnet manager.
        36, 0, 4 => sm_sl;
        /// The code for the number of virtual lanes.
        37, 4, 4 => vl_cap;
        /// What the port did about the InitType request.
        41, 4, 4 => init_type_reply;
        /// The largest MTU, coded as [`Self::neighbor_mtu`].
        41, 0, 4 => mtu_cap;
        /// The subnet's propagation delay, as a power of two of 4.096 µs.
        51, 0, 5 => subnet_timeout;
    }

    /// Whether the subnet manager asks the port's clients to register again.
    pub fn client_reregister(&self) -> bool {
        self.0.field::<51, u8>() & 0x80 != 0
    }
}

/// The NodeInfo attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeInfo(pub [u8; 64]);

impl NodeInfo {
    fields! {
        /// The number of ports.
        3 => port_count: u8;
        /// Shared by the nodes of one system.
        4 => system_image_guid: Guid;
        /// The node's own GUID.
        12 => node_guid: Guid;
        /// The GUID of the port through which the request came.
        20 => port_guid: Guid;
        /// The length of the P_Key table.
        28 => partition_cap: u16;
        /// The vendor's number for the device.
        30 => device_id: u16;
        /// The vendor's number for its revision.
        32 => revision: u32;
    }

    /// The vendor's IEEE identifier.
    pub fn vendor_id(&self) -> u32 {
        self.0.field::<36, u32>() & 0x00ff_ffff
    }
}
