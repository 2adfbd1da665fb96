// SPDX-License-Identifier: GPL-2.0

//! The flusher, a work item that completes the requests which the card never will.
//!
//! A verb may not call its consumer's handlers, so a verb that leaves a request to be flushed
//! queues this work. It is also queued when a CQ fails, when the card is stopped, and by the
//! watchdog during removal.

use crate::{transport::family::Family, verbs::Device};
use kernel::{prelude::*, sync::Arc};

/// How long removal waits for a completion that depends on no peer: that of a datagram's send, or
/// of any request in the Error state. A connection may take as long as its peer does.
const PATIENCE_MS: u32 = 3000;
/// The same wait, once the card has been seen to lose a completion.
const SHORT_PATIENCE_MS: u32 = 200;

/// Has the card's flusher serve `device`, until it is stopped.
pub(crate) fn start<F: Family>(device: &Arc<Device<F>>) -> Result {
    let (flusher, device) = (&device.hca.card.flusher, device.clone());
    let mut patience_ms = PATIENCE_MS;
    flusher.start(move || {
        let is_closing = device.hca.card.is_closing();
        device.interrupts.for_each_cq(|cq| {
            if is_closing && cq.unstick(patience_ms) {
                patience_ms = SHORT_PATIENCE_MS;
            }
            cq.flush();
        });
        device.hca.raise_last_wqes();
    })
}
