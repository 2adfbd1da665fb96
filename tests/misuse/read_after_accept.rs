// SPDX-License-Identifier: GPL-2.0

//! A work request cannot be read once it has been accepted.

use rdma::{ReceiveRequests, RequestIds, Segment};

fn post(requests: &mut ReceiveRequests<'_>, ids: &RequestIds, read: fn(&[Segment])) -> Option<()> {
    let segments = requests.peek()?.segments();
    read(segments);
    requests.accept(ids, 0).ok()?; // error E0502
    #[cfg(misuse)]
    read(segments);
    Some(())
}
