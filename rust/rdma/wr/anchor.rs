// SPDX-License-Identifier: GPL-2.0

//! The reference-counted part of a CQ, a QP or an SRQ, which lets a handle safely outlive the
//! object.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed, Release},
        Arc,
    },
};
use support::{
    inline::InlineAtomic,
    sync::{wait_until, wake_up},
};

/// Set while the object is not yet complete, and once its destruction has begun.
const CLOSED: u64 = 1 << 63;
/// Set while a CQ's consumer is not ready to hear of completions.
const MUTED: u64 = 1 << 62;
/// The unit in which the state counts the running calls of [`Anchor::visit`].
const VISITOR: u64 = 1 << 36;
/// The bits in which the state counts the calls of [`Anchor::notify`] that are still to be served.
const NOTICES: u64 = VISITOR - 1;

/// One of the work queues of a QP. An SRQ has only the second. The value is an index of
/// [`Anchor::cqs`].
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
pub enum Side {
    Send,
    Receive,
}

/// The properties of a QP against which its completions are checked. Other objects have the
/// default.
#[derive(Default)]
pub(crate) struct QpRules {
    /// The SRQ from which it receives.
    pub(crate) srq: Option<Arc<Anchor>>,
    /// The flags that each send request has without asking: `IB_SEND_SIGNALED`, or none.
    pub(crate) implied_flags: u32,
    /// Whether it sends and receives datagrams.
    pub(crate) datagrams: bool,
    /// For each [`Side`], the length below which no receive succeeds: that of a GRH on a datagram
    /// QP, and more than any record of a request on the send queue.
    pub(crate) least_length: [u32; 2],
    /// Whether it is RC or UC, and so can be the target of an RDMA write.
    pub(crate) connected: bool,
    /// Whether its PD has ever had a region that peers may write. [`None`] for a process's PD,
    /// since no code of the kernel acts on a process's completions.
    pub(crate) writable: Option<Arc<Atomic<bool>>>,
}

/// The part of an object that its handles share.
///
/// # Invariants
///
/// `object` is live whenever `state` lacks [`CLOSED`], and for as long as a caller that saw it so
/// is counted in `state`. `cqs` are zero except in a live QP.
pub struct Anchor {
    state: Atomic<u64>,
    object: *mut c_void,
    /// The address of each work queue's CQ.
    pub(crate) cqs: [Atomic<usize>; 2],
    pub(crate) rules: QpRules,
}

// SAFETY: `object` is used only as the invariants allow, and the core's handlers run on any CPU.
unsafe impl Send for Anchor {}
// SAFETY: As above; everything that changes is atomic.
unsafe impl Sync for Anchor {}

impl Anchor {
    /// Creates the closed anchor of an object that is under construction.
    pub(crate) fn new<H>(object: *mut H, rules: QpRules) -> Result<Arc<Self>> {
        let anchor = Self {
            state: Atomic::new(CLOSED | MUTED),
            object: object.cast(),
            cqs: [Atomic::new(0), Atomic::new(0)],
            rules,
        };
        Ok(Arc::new(anchor, GFP_KERNEL)?)
    }

    /// Returns the object's address, whether or not it is live.
    #[inline]
    pub(crate) fn object<H>(&self) -> *mut H {
        self.object.cast()
    }

    /// Changes the flags in `state`, fully ordered.
    fn update(&self, change: impl Fn(u64) -> u64) {
        let mut state = self.state.load(Relaxed);
        while let Err(newer) = self.state.cmpxchg(state, change(state), Full) {
            state = newer;
        }
    }

    /// Lets the handles reach the object.
    ///
    /// # Safety
    ///
    /// The object is complete, and is not freed before [`Self::close`] has returned.
    pub(crate) unsafe fn open(&self) {
        self.update(|state| state & !CLOSED);
    }

    /// Lets a CQ's completion handler be called.
    pub(crate) fn unmute(&self) {
        self.update(|state| state & !MUTED);
    }

    /// Cuts the handles off from the object, and sleeps until the last call through one has
    /// returned.
    pub(crate) fn close(&self) {
        for cq in &self.cqs {
            cq.store(0, Relaxed);
        }
        self.update(|state| state | CLOSED);
        wait_until(self, || self.state.load(Acquire) & !(CLOSED | MUTED) == 0);
    }

    /// Calls `visitor` with the object, if that is live.
    pub(crate) fn visit<H>(&self, visitor: impl FnOnce(*mut H)) {
        if self.state.fetch_add(VISITOR, Acquire) & CLOSED == 0 {
            visitor(self.object());
        }
        if self.state.subtract(VISITOR, Release) & CLOSED != 0 {
            wake_up(self);
        }
    }

    /// Calls `handler` with the object, if that is live and not muted, but never twice at once. If
    /// the handler is running, this returns, and the caller that is running it calls it once more.
    #[inline]
    pub(crate) fn notify<H>(&self, handler: impl Fn(*mut H)) {
        let mut state = self.state.increase(1, Full);
        if state & NOTICES != 0 {
            return;
        }
        loop {
            if state & (CLOSED | MUTED) == 0 {
                handler(self.object());
            }
            state = self.state.subtract(1, Full);
            if state & (CLOSED | NOTICES) == 1 {
                return;
            }
            support::uncommon();
            if state & NOTICES == 1 {
                return wake_up(self);
            }
        }
    }
}
