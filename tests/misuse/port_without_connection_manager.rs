// SPDX-License-Identifier: GPL-2.0

//! An iWARP port needs a provider that manages connections.

use rdma::{NetdevBinding, Port, RoceVersion, Tables, Verbs};

fn port<T: Verbs + NetdevBinding>(tables: Tables) -> Port<T> {
    #[cfg(misuse)]
    return Port::iwarp(tables); // error E0277
    Port::roce(RoceVersion::V2, tables)
}
