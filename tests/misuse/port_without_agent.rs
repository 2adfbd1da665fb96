// SPDX-License-Identifier: GPL-2.0

//! A port with QP0 needs a provider that processes MADs.

use rdma::{Port, Tables, Verbs};

fn port<T: Verbs>(tables: Tables) -> Port<T> {
    #[cfg(misuse)]
    return Port::infiniband(tables); // error E0277
    Port::infiniband_without_qp0(tables)
}
