// SPDX-License-Identifier: GPL-2.0

//! A work request cannot be kept beyond the call that posts it.

use rdma::{ReceiveRequest, Segment};

fn post(request: ReceiveRequest<'_>, copy: fn(&[Segment]), keep: fn(&'static [Segment])) {
    copy(request.segments());
    #[cfg(misuse)]
    keep(request.segments()); // error E0521
}
