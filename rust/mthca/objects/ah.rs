// SPDX-License-Identifier: GPL-2.0

//! Address handles, and the conversion of paths to the card's terms and back.

use super::{hca::Hca, pd::Pd, port::Ports};
use crate::{
    hw::address::{Global, Path, Rates},
    transport::family::Family,
};
use kernel::{prelude::*, sync::Arc};
use rdma::{AddressVector, Gid, GlobalRoute, Lid, PortNumber, Rate};

/// Converts the paths of one adapter, whose links' rates matter to that.
pub(crate) struct Paths<'a, F: Family> {
    pub(crate) hca: &'a Hca<F>,
    pub(crate) ports: &'a Arc<Ports>,
}

impl<F: Family> Paths<'_, F> {
    fn rates(&self, port: PortNumber) -> Result<Rates> {
        Ok(Rates {
            mode: F::MODE,
            supported: self.hca.limits.rates,
            link: self.ports.rate(port)?,
        })
    }

    pub(super) fn encode(&self, address: &AddressVector) -> Result<Path> {
        let wanted = (address.rate != Rate::PORT)
            .then(|| address.rate.multiple())
            .flatten();
        let path = Path {
            dlid: address.lid.0,
            sl: address.sl,
            path_bits: address.path_bits,
            rate: self.rates(address.port)?.encode(wanted),
            global: address.global.map(|route| Global {
                dgid: route.destination.0,
                flow_label: route.flow_label,
                sgid_index: route.source_index,
                hop_limit: route.hop_limit,
                traffic_class: route.traffic_class,
            }),
        };
        path.is_valid(self.hca.limits.gids)
            .then_some(path)
            .ok_or(EINVAL)
    }

    pub(super) fn decode(&self, path: &Path, port: PortNumber) -> Result<AddressVector> {
        Ok(AddressVector {
            port,
            lid: Lid(path.dlid),
            path_bits: path.path_bits,
            sl: path.sl,
            rate: Rate::from_multiple(self.rates(port)?.decode(path.rate)),
            global: path.global.map(|global| GlobalRoute {
                destination: Gid(global.dgid),
                source: Gid::default(),
                source_index: global.sgid_index,
                flow_label: global.flow_label,
                hop_limit: global.hop_limit,
                traffic_class: global.traffic_class,
            }),
            ..AddressVector::default()
        })
    }
}

/// Where the kernel's datagrams go. libmthca makes its own. Nothing here sleeps.
pub(crate) struct Ah<F: Family> {
    pub(super) destination: F::Destination,
    pub(super) path: Path,
    pub(super) sgid: [u8; 16],
    port: PortNumber,
}

impl<F: Family> Ah<F> {
    pub(crate) fn new(paths: &Paths<'_, F>, pd: &Pd<F>, address: &AddressVector) -> Result<Self> {
        let path = paths.encode(address)?;
        let vector = path.vector(pd.number(), address.port.0, paths.hca.limits.gids);
        let on_card = pd.for_management.load() == 0;
        Ok(Self {
            destination: paths
                .hca
                .family
                .destination(&vector, pd.bus_key()?, on_card)?,
            path,
            sgid: address
                .global
                .map(|route| route.source.0)
                .unwrap_or_default(),
            port: address.port,
        })
    }

    pub(crate) fn query(&self, paths: &Paths<'_, F>) -> Result<AddressVector> {
        paths.decode(&self.path, self.port)
    }
}
