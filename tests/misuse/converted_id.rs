// SPDX-License-Identifier: GPL-2.0

//! A number cannot be passed off as a work request ID.

use rdma::{Completions, RequestIds};

fn complete(completions: &mut Completions<'_>, ids: &RequestIds) -> Option<()> {
    #[cfg(not(misuse))]
    let id = ids.take(0)?;
    #[cfg(misuse)]
    let id = 0xdead_u64;
    completions.push(id.into()).map(drop) // error E0277
}
