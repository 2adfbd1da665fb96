// SPDX-License-Identifier: GPL-2.0

//! A port with MADs needs a provider with the verbs that carry them.

use rdma::{MadProcessing, Port, Tables};

fn port<T: MadProcessing>(tables: Tables) -> Port<T> {
    #[cfg(misuse)]
    return Port::infiniband_without_qp0(tables); // error E0277
    Port::switch(tables)
}
