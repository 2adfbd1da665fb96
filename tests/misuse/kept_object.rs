// SPDX-License-Identifier: GPL-2.0

//! An object that a verb was lent cannot be kept for after its destruction.

use rdma::{Qp, Verbs};

fn verb<T: Verbs>(qp: &Qp<T>, inspect: fn(&Qp<T>), keep: fn(&'static Qp<T>)) {
    inspect(qp);
    #[cfg(misuse)]
    keep(qp); // error E0521
}
