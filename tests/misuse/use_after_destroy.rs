// SPDX-License-Identifier: GPL-2.0

//! An object's data cannot be used after its destruction.

use rdma::Verbs;

fn destroy<T: Verbs>(provider: &T, qp: T::Qp, inspect: fn(&T::Qp)) {
    inspect(&qp);
    provider.destroy_qp(qp);
    #[cfg(misuse)]
    inspect(&qp); // error E0382
}
