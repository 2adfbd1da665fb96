// SPDX-License-Identifier: GPL-2.0

//! The callbacks by which ib_core reaches [`Verbs`], in a file for each kind of object.

use crate::{bindings, verbs::Verbs};

mod ah;
mod cq;
pub(super) mod mr;
mod pd;
mod qp;

/// Adds the operations of [`Verbs`] to `ops`.
pub(crate) fn install<T: Verbs>(ops: &mut bindings::ib_device_ops) {
    pd::install::<T>(ops);
    cq::install::<T>(ops);
    qp::install::<T>(ops);
    ah::install::<T>(ops);
    mr::install::<T>(ops);
}
