// SPDX-License-Identifier: GPL-2.0

//! The description of a port. A provider can make one only if it has the traits that the port
//! needs.

use crate::{
    bindings,
    device::{
        port::{PortKind, RoceVersion, Tables},
        provider::Provider,
    },
    transport::{
        iwarp::{self, IwarpCm},
        management::{self, MadProcessing},
        netdev::{self, NetdevBinding},
    },
    verbs::{self, Verbs},
};
use core::marker::PhantomData;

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
            verbs::ops::install::<T>(ops);
            management::install::<T>(ops);
        })
    }

    /// An InfiniBand port whose subnet management agent is in firmware. The core creates only QP1.
    pub fn infiniband_without_qp0(tables: Tables) -> Self
    where
        T: Verbs,
    {
        Self::new(
            PortKind::InfiniBandWithoutQp0,
            tables,
            verbs::ops::install::<T>,
        )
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
        Self::new(PortKind::Roce(version), tables, verbs::ops::install::<T>).with_netdev()
    }

    /// An iWARP port. Its first GID must start with the network device's hardware address.
    pub fn iwarp(tables: Tables) -> Self
    where
        T: IwarpCm,
    {
        let port = Self::new(PortKind::Iwarp, tables, |ops| {
            verbs::ops::install::<T>(ops);
            iwarp::install::<T>(ops);
        });
        port.with_netdev()
    }

    /// A usNIC port.
    pub fn usnic(tables: Tables) -> Self
    where
        T: Verbs,
    {
        Self::new(PortKind::Usnic, tables, verbs::ops::install::<T>)
    }

    /// A port for raw Ethernet frames.
    pub fn raw_packet(tables: Tables) -> Self
    where
        T: Verbs,
    {
        Self::new(PortKind::RawPacket, tables, verbs::ops::install::<T>)
    }

    /// Ties the port to a network device. RoCE and iWARP ports already are.
    pub fn with_netdev(mut self) -> Self
    where
        T: NetdevBinding,
    {
        self.netdev = Some(netdev::Lookup {
            find: T::netdev,
            install: netdev::install::<T>,
        });
        self
    }

    /// Returns the port's kind.
    pub fn kind(&self) -> PortKind {
        self.kind
    }
}
