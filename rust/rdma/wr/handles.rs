// SPDX-License-Identifier: GPL-2.0

//! The handles through which a provider reports a queue's completions and events to its consumer.

use crate::{
    bindings,
    wr::{
        anchor::{Anchor, Side},
        request_ids::RequestIds,
    },
};
use kernel::{prelude::*, sync::Arc};
use mad::{QpEvent, SrqEvent};

/// Passes an asynchronous event to the consumer of a CQ, a QP or an SRQ, if that object is live.
macro_rules! report {
    ($anchor:expr, $event:expr, $element:ident: $header:ident, $context:ident) => {
        $anchor.visit(|$element: *mut bindings::$header| {
            // SAFETY: The object is live, and these fields were set before its creation.
            unsafe {
                let mut event = bindings::ib_event {
                    device: (*$element).device,
                    element: bindings::ib_event__bindgen_ty_1 { $element },
                    event: $event,
                };
                if let Some(handler) = (*$element).event_handler {
                    handler(&mut event, (*$element).$context);
                }
            }
        })
    };
}

/// Tells a completion queue's consumer what has happened.
///
/// It may be kept anywhere. It does nothing before the queue's creation has succeeded, or after
/// its destruction has begun.
///
/// Use it in any context but from within a verb, whose caller may hold the locks that its handlers
/// take. Consumers may poll from their handlers, so hold no lock that
/// [`Verbs::poll_cq`](crate::Verbs::poll_cq) takes.
#[derive(Clone)]
pub struct CqHandle(pub(crate) Arc<Anchor>);

impl CqHandle {
    /// Reports a completion for which the queue was armed.
    ///
    /// The consumer's handler never runs twice at once, as the core requires. If it is running,
    /// this returns at once, and the handler is called again when it has finished.
    #[inline]
    pub fn completed(&self) {
        self.0.notify(|cq: *mut bindings::ib_cq| {
            // SAFETY: The CQ is live, and its consumer ready, or it would still be muted.
            unsafe {
                if let Some(handler) = (*cq).comp_handler {
                    handler(cq, (*cq).cq_context);
                }
            }
        });
    }

    /// Reports that the queue has overrun, or has failed in another way.
    pub fn failed(&self) {
        report!(self.0, bindings::IB_EVENT_CQ_ERR, cq: ib_cq, cq_context);
    }
}

/// Tells a queue pair's consumer what has happened.
///
/// It may be kept anywhere. It does nothing before the queue pair's creation has succeeded, or
/// after its destruction has begun.
#[derive(Clone)]
pub struct QpHandle(pub(crate) Arc<Anchor>);

impl QpHandle {
    /// Allocates `count` slots for the identifiers of this queue pair's send requests.
    ///
    /// # Safety
    ///
    /// The caller makes the promise that [`RequestIds`] describes.
    pub unsafe fn send_ids(&self, count: usize) -> Result<RequestIds> {
        RequestIds::new(&self.0, Side::Send, count)
    }

    /// Allocates `count` slots for the identifiers of this queue pair's receive requests.
    ///
    /// # Safety
    ///
    /// The caller makes the promise that [`RequestIds`] describes.
    pub unsafe fn receive_ids(&self, count: usize) -> Result<RequestIds> {
        RequestIds::new(&self.0, Side::Receive, count)
    }

    /// Reports an event, in any context but from within a verb. Hold no lock that posting or
    /// polling takes.
    pub fn report(&self, event: QpEvent) {
        report!(self.0, event as u32, qp: ib_qp, qp_context);
    }
}

/// Tells a shared receive queue's consumer what has happened.
///
/// It may be kept anywhere. It does nothing before the queue's creation has succeeded, or after
/// its destruction has begun.
#[derive(Clone)]
pub struct SrqHandle(pub(crate) Arc<Anchor>);

impl SrqHandle {
    /// Allocates `count` slots for the identifiers of this queue's requests.
    ///
    /// # Safety
    ///
    /// The caller makes the promise that [`RequestIds`] describes.
    pub unsafe fn receive_ids(&self, count: usize) -> Result<RequestIds> {
        RequestIds::new(&self.0, Side::Receive, count)
    }

    /// Reports an event, in any context but from within a verb. Hold no lock that posting or
    /// polling takes.
    pub fn report(&self, event: SrqEvent) {
        report!(self.0, event as u32, srq: ib_srq, srq_context);
    }
}
