// SPDX-License-Identifier: GPL-2.0

//! Address handles, and the conversion of paths to the card's terms and back.

use super::{hca::Hca, pd::Pd, port::Ports};
use crate::{
    hw::av::{Path, Rates},
    transport::family::Family,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use rdma::{AddressVector, Lid, PortNumber, Rate};

/// Converts paths between the verbs' form and the card's. A static rate's code depends on the
/// link's rate.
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
            global: address.global,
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
            global: path.global,
            ..AddressVector::default()
        })
    }
}

/// An address handle of the kernel; libmthca makes those of processes. Nothing here sleeps.
pub(crate) struct Ah<F: Family> {
    pub(super) destination: F::AvRef,
    pub(super) path: Path,
    /// Whether a MAD has been sent with it.
    pub(super) is_used: Atomic<bool>,
    port: PortNumber,
}

impl<F: Family> Ah<F> {
    pub(crate) fn new(paths: &Paths<'_, F>, pd: &Pd<F>, address: &AddressVector) -> Result<Self> {
        let path = paths.encode(address)?;
        let av = path.av(pd.number(), address.port.0, paths.hca.limits.gids);
        let on_card = !pd.for_management.load(Relaxed);
        Ok(Self {
            destination: paths.hca.family.destination(&av, pd.bus_key()?, on_card)?,
            path,
            is_used: Atomic::new(false),
            port: address.port,
        })
    }

    pub(crate) fn query(&self, paths: &Paths<'_, F>) -> Result<AddressVector> {
        paths.decode(&self.path, self.port)
    }
}
