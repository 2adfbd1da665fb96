// SPDX-License-Identifier: GPL-2.0

//! Address handles.

use crate::{
    hw::{
        port_cache::PortCache,
        wqe::{self, AddressVector},
    },
    params,
};
use rdma::Grh;

/// An address handle. Firmware knows nothing of it: each send carries a copy.
pub(crate) struct Ah {
    pub(super) vector: AddressVector,
    pub(crate) path: rdma::AddressVector,
}

impl Ah {
    pub(crate) fn new(path: &rdma::AddressVector, port: &PortCache) -> Self {
        let grh = path.global.map(|route| Grh::new(&route, 0));
        let delay = u8::try_from(params::STATIC_RATE.get()).unwrap_or_else(|_| {
            wqe::inter_packet_delay(port.link.rate(), path.rate.multiple().unwrap_or(0))
        });
        Self {
            vector: AddressVector::new(path.lid, path.sl, path.path_bits, grh)
                .paced(delay)
                .with_mtu(port.mtu),
            path: *path,
        }
    }
}
