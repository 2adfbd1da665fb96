// SPDX-License-Identifier: GPL-2.0

//! A RoCE port needs a provider that ties it to a network device.

use rdma::{Port, RoceVersion, Tables, Verbs};

fn port<T: Verbs>(tables: Tables) -> Port<T> {
    #[cfg(misuse)]
    return Port::roce(RoceVersion::V2, tables); // error E0277
    Port::raw_packet(tables)
}
