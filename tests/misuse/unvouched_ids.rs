// SPDX-License-Identifier: GPL-2.0

//! Safe code cannot gain the right to complete requests.

use rdma::QpHandle;

fn create(qp: &QpHandle) {
    #[cfg(misuse)]
    let _ = qp.send_ids(1); // error E0133
    #[cfg(misuse)]
    let _ = qp.receive_ids(1); // error E0133
}
