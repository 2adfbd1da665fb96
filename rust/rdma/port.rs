// SPDX-License-Identifier: GPL-2.0

//! Kinds of port, and all that follows from the kind.

use crate::{
    bindings, iwarp, management, netdev, verbs, IwarpCm, MadProcessing, NetDevice, NetdevBinding,
    PortNumber, Provider, Verbs,
};
use core::marker::PhantomData;
use kernel::{fmt, prelude::*};

c_enum! {
    /// What a port is cabled with.
    pub enum LinkLayer {
        /// InfiniBand.
        InfiniBand = IB_LINK_LAYER_INFINIBAND,
        /// Ethernet.
        Ethernet = IB_LINK_LAYER_ETHERNET,
    }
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

/// A port that the provider `T` is able to serve.
///
/// Each constructor exists only for a provider with the traits that its kind needs, and turns on
/// their operations.
///
/// # Examples
///
/// ```
/// use rdma::{MadProcessing, Port, Tables, Verbs};
///
/// fn port<T: Verbs + MadProcessing>() -> Port<T> {
///     Port::infiniband(Tables { gids: 32, pkeys: 64 })
/// }
/// ```
#[doc(alias = "ib_port_immutable")]
pub struct Port<T> {
    pub(crate) kind: PortKind,
    pub(crate) tables: Tables,
    pub(crate) install: fn(&mut bindings::ib_device_ops),
    pub(crate) netdev: Option<netdev::Lookup<T>>,
    /// `install` is for exactly this type: a subtype may implement the traits differently.
    _provider: PhantomData<fn(T) -> T>,
}

impl<T: Provider> Port<T> {
    fn new(kind: PortKind, tables: Tables, install: fn(&mut bindings::ib_device_ops)) -> Self {
        Self {
            kind,
            tables,
            install,
            netdev: None,
            _provider: PhantomData,
        }
    }

    /// An InfiniBand port. The core creates QP0 and QP1 on it, and expects an agent behind them.
    pub fn infiniband(tables: Tables) -> Self
    where
        T: Verbs + MadProcessing,
    {
        Self::new(PortKind::InfiniBand, tables, |ops| {
            verbs::install::<T>(ops);
            management::install::<T>(ops);
        })
    }

    /// An InfiniBand port whose subnet management agent is in firmware. The core creates only QP1.
    pub fn infiniband_without_qp0(tables: Tables) -> Self
    where
        T: Verbs,
    {
        Self::new(PortKind::InfiniBandWithoutQp0, tables, verbs::install::<T>)
    }

    /// Port 0 of an InfiniBand switch, which must be the device's only port.
    ///
    /// The device gets no verbs, and so no clients: `ib_cm` would write before the start of its
    /// array of ports, and `ib_sa` read the data of a port 1 that does not exist.
    pub fn switch(tables: Tables) -> Self {
        Self::new(PortKind::Switch, tables, |_| ())
    }

    /// A RoCE port. The core creates QP1 on it, and derives its GIDs from the network device.
    pub fn roce(version: RoceVersion, tables: Tables) -> Self
    where
        T: Verbs + NetdevBinding,
    {
        Self::new(PortKind::Roce(version), tables, verbs::install::<T>).with_netdev()
    }

    /// An iWARP port. Its first GID must start with the network device's hardware address.
    pub fn iwarp(tables: Tables) -> Self
    where
        T: IwarpCm,
    {
        let port = Self::new(PortKind::Iwarp, tables, |ops| {
            verbs::install::<T>(ops);
            iwarp::install::<T>(ops);
        });
        port.with_netdev()
    }

    /// A usNIC port.
    pub fn usnic(tables: Tables) -> Self
    where
        T: Verbs,
    {
        Self::new(PortKind::Usnic, tables, verbs::install::<T>)
    }

    /// A port for raw Ethernet frames.
    pub fn raw_packet(tables: Tables) -> Self
    where
        T: Verbs,
    {
        Self::new(PortKind::RawPacket, tables, verbs::install::<T>)
    }

    /// Ties the port to a network device. RoCE and iWARP ports already are.
    pub fn with_netdev(mut self) -> Self
    where
        T: NetdevBinding,
    {
        self.netdev = Some(netdev::Lookup {
            find: T::netdev as fn(&T, PortNumber) -> Result<NetDevice>,
            install: netdev::install::<T>,
        });
        self
    }

    /// Returns the port's kind.
    pub fn kind(&self) -> PortKind {
        self.kind
    }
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
