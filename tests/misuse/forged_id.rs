// SPDX-License-Identifier: GPL-2.0

//! A work request ID cannot be forged.

use rdma::{Completions, RequestIds, WrId};

fn complete(completions: &mut Completions<'_>, ids: &RequestIds) -> Option<()> {
    let id: WrId<'_> = ids.take(0)?;
    #[cfg(misuse)]
    let id = WrId { id: 0xdead, ..id }; // error E0451
    completions.push(id).map(drop)
}
