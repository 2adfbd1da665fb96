// SPDX-License-Identifier: GPL-2.0

//! A process can be given only the BARs of a function that the driver has reserved.

use rdma::UserMapping;
use support::pci::Function;

fn map(mapping: UserMapping<'_>, function: &Function) {
    #[cfg(not(misuse))]
    let _ = mapping.map_pci_bar(function, 2, 0);
    #[cfg(misuse)]
    let _ = mapping.map_pci_bar(function.pci_device(), 2, 0); // error E0308
}
