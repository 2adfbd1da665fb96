// SPDX-License-Identifier: GPL-2.0

//! A request cannot be completed twice.

use rdma::{Completions, WrId};

fn complete(completions: &mut Completions<'_>, id: WrId<'_>) {
    let _ = completions.push(id);
    #[cfg(misuse)]
    let _ = completions.push(id); // error E0382
}
