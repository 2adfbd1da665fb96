// SPDX-License-Identifier: GPL-2.0

//! Kinds of port, and all that follows from the kind.

use crate::bindings;
use kernel::fmt;
use mad::PortNumber;

/// What a port is cabled with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// InfiniBand.
    InfiniBand,
    /// Ethernet.
    Ethernet,
}

c_enum! {
    /// What a whole device is. All its ports must agree on that.
    pub enum NodeType {
        /// A channel adapter.
        ChannelAdapter = RDMA_NODE_IB_CA,
        /// An InfiniBand switch.
        Switch = RDMA_NODE_IB_SWITCH,
        /// An iWARP adapter.
        Rnic = RDMA_NODE_RNIC,
        /// A usNIC that speaks UDP.
        UsnicUdp = RDMA_NODE_USNIC_UDP,
    }
}

/// The encapsulations that a RoCE port speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoceVersion {
    /// Version 1, directly over Ethernet.
    V1,
    /// Version 2, over UDP.
    V2,
    /// Both.
    Both,
}

/// What a port is. Its flags are derived from this, so they cannot contradict each other.
///
/// # Examples
///
/// ```
/// use rdma::{LinkLayer, NodeType, PortKind, RoceVersion};
///
/// const ROCE: PortKind = PortKind::Roce(RoceVersion::V2);
/// const _: () = assert!(matches!(ROCE.link_layer(), LinkLayer::Ethernet));
/// const _: () = assert!(matches!(ROCE.node_type(), NodeType::ChannelAdapter));
/// const _: () = assert!(ROCE.mad_size() == 256 && PortKind::Iwarp.mad_size() == 0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortKind {
    /// An adapter's InfiniBand port.
    InfiniBand,
    /// The same, but with subnet management out of the host's reach.
    InfiniBandWithoutQp0,
    /// The management port of an InfiniBand switch.
    Switch,
    /// RDMA over Converged Ethernet.
    Roce(RoceVersion),
    /// RDMA over TCP.
    Iwarp,
    /// Cisco's user-space NIC.
    Usnic,
    /// Ethernet frames without a transport.
    RawPacket,
}

/// The flags that [`PortKind::core_flags`] can set, by their C names less `RDMA_CORE_CAP_`.
const FLAG_NAMES: [(u32, &str); 13] = [
    (bindings::RDMA_CORE_CAP_IB_MAD, "IB_MAD"),
    (bindings::RDMA_CORE_CAP_IB_SMI, "IB_SMI"),
    (bindings::RDMA_CORE_CAP_IB_CM, "IB_CM"),
    (bindings::RDMA_CORE_CAP_IW_CM, "IW_CM"),
    (bindings::RDMA_CORE_CAP_IB_SA, "IB_SA"),
    (bindings::RDMA_CORE_CAP_AF_IB, "AF_IB"),
    (bindings::RDMA_CORE_CAP_ETH_AH, "ETH_AH"),
    (bindings::RDMA_CORE_CAP_PROT_IB, "PROT_IB"),
    (bindings::RDMA_CORE_CAP_PROT_ROCE, "PROT_ROCE"),
    (bindings::RDMA_CORE_CAP_PROT_IWARP, "PROT_IWARP"),
    (
        bindings::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP,
        "PROT_ROCE_UDP_ENCAP",
    ),
    (bindings::RDMA_CORE_CAP_PROT_RAW_PACKET, "PROT_RAW_PACKET"),
    (bindings::RDMA_CORE_CAP_PROT_USNIC, "PROT_USNIC"),
];

impl PortKind {
    /// Returns the kind's name in messages and in debugfs.
    pub const fn name(self) -> &'static str {
        match self {
            Self::InfiniBand => "ib",
            Self::InfiniBandWithoutQp0 => "ib-no-qp0",
            Self::Switch => "switch",
            Self::Roce(RoceVersion::V1) => "roce-v1",
            Self::Roce(RoceVersion::V2) => "roce-v2",
            Self::Roce(RoceVersion::Both) => "roce",
            Self::Iwarp => "iwarp",
            Self::Usnic => "usnic",
            Self::RawPacket => "raw",
        }
    }

    /// Returns the port's `core_cap_flags`, by which the core decides what to run on it.
    pub const fn core_flags(self) -> u32 {
        const V1: u32 = bindings::RDMA_CORE_PORT_IBA_ROCE;
        const V2: u32 = bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP;

        match self {
            Self::InfiniBand | Self::Switch => bindings::RDMA_CORE_PORT_IBA_IB,
            Self::InfiniBandWithoutQp0 => {
                bindings::RDMA_CORE_PORT_IBA_IB & !bindings::RDMA_CORE_CAP_IB_SMI
            }
            Self::Roce(RoceVersion::V1) => V1,
            Self::Roce(RoceVersion::V2) => V2,
            Self::Roce(RoceVersion::Both) => V1 | V2,
            Self::Iwarp => bindings::RDMA_CORE_PORT_IWARP,
            Self::Usnic => bindings::RDMA_CORE_PORT_USNIC,
            Self::RawPacket => bindings::RDMA_CORE_PORT_RAW_PACKET,
        }
    }

    /// Returns the size of the port's management datagrams, or 0 if it has none.
    pub const fn mad_size(self) -> u32 {
        if self.has(bindings::RDMA_CORE_CAP_IB_MAD) {
            bindings::IB_MGMT_MAD_SIZE
        } else {
            0
        }
    }

    /// Returns the link layer.
    pub const fn link_layer(self) -> LinkLayer {
        if self.has(bindings::RDMA_CORE_CAP_PROT_IB) {
            LinkLayer::InfiniBand
        } else {
            LinkLayer::Ethernet
        }
    }

    /// Returns the type of a device that has such a port.
    pub const fn node_type(self) -> NodeType {
        match self {
            Self::Switch => NodeType::Switch,
            Self::Iwarp => NodeType::Rnic,
            Self::Usnic => NodeType::UsnicUdp,
            _ => NodeType::ChannelAdapter,
        }
    }

    pub(crate) const fn has(self, flag: u32) -> bool {
        self.core_flags() & flag != 0
    }

    pub(crate) const fn is_roce(self) -> bool {
        matches!(self, Self::Roce(_))
    }
}

/// The lengths of a port's tables, which never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tables {
    /// Entries in the GID table. Connections and MADs need at least one.
    pub gids: u16,
    /// Entries in the partition table. MADs need at least one.
    pub pkeys: u16,
}

/// What a registered device remembers of a port.
#[derive(Clone, Copy)]
pub(crate) struct PortInfo {
    pub(crate) number: PortNumber,
    pub(crate) kind: PortKind,
    pub(crate) tables: Tables,
}

impl PortInfo {
    /// Returns what the port lacks that its kind needs.
    pub(crate) fn unmet_need(&self) -> Option<&'static str> {
        let mads = self.kind.has(bindings::RDMA_CORE_CAP_IB_MAD);
        if self.tables.gids == 0 && (mads || self.kind == PortKind::Iwarp) {
            Some("a GID table")
        } else if self.tables.pkeys == 0 && mads {
            Some("a P_Key table")
        } else {
            None
        }
    }

    /// Writes the port's line in debugfs: its number, its kind, and its flags by value and name.
    pub(crate) fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind;
        write!(
            f,
            "{} {} {:#010x}",
            self.number.0,
            kind.name(),
            kind.core_flags()
        )?;
        for (_, name) in FLAG_NAMES.iter().filter(|(flag, _)| kind.has(*flag)) {
            write!(f, " {name}")?;
        }
        writeln!(f)
    }
}
