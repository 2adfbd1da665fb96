// SPDX-License-Identifier: GPL-2.0

//! What lets a handle to a CQ, QP or SRQ safely outlive it.
//!
//! The atomics here and in `completion.rs` are `core`'s, which are inlined where the kernel's are
//! calls into C. No C code touches them, so the two memory models never meet.

use crate::bindings;
use core::{
    ptr,
    sync::atomic::{AtomicPtr, AtomicU32, Ordering},
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta},
};

/// Set while the object is not yet complete, and once its destruction has begun.
pub(crate) const CLOSED: u32 = 1 << 31;
/// Set while a CQ's consumer is not ready to hear of completions.
pub(crate) const MUTED: u32 = 1 << 30;
/// The number of handlers that are running.
const VISITORS: u32 = MUTED - 1;

/// The index of a QP's send queue in [`Anchor::cqs`].
pub(crate) const SEND: usize = 0;
/// The index of a QP's or an SRQ's receive queue in [`Anchor::cqs`].
pub(crate) const RECEIVE: usize = 1;

/// The part of an object that its handles share.
///
/// # Invariants
///
/// `object` is live whenever `state` lacks [`CLOSED`], and for as long as a visitor that saw it so
/// is counted in `state`. `cqs` are null except in a live QP.
pub struct Anchor {
    state: AtomicU32,
    object: *mut c_void,
    /// Where each work queue completes. The address of an element identifies that work queue.
    pub(crate) cqs: [AtomicPtr<bindings::ib_cq>; 2],
    /// The SRQ from which a QP receives.
    pub(crate) srq: Option<Arc<Anchor>>,
}

// SAFETY: `object` is used only as the invariants allow, and the core's handlers run on any CPU.
unsafe impl Send for Anchor {}
// SAFETY: As above; everything that changes is atomic.
unsafe impl Sync for Anchor {}

impl Anchor {
    /// Creates the closed anchor of an object that is under construction.
    pub(crate) fn new<H>(object: *mut H, srq: Option<Arc<Self>>) -> Result<Arc<Self>> {
        let anchor = Self {
            state: AtomicU32::new(CLOSED | MUTED),
            object: object.cast(),
            cqs: Default::default(),
            srq,
        };
        Ok(Arc::new(anchor, GFP_KERNEL)?)
    }

    /// Returns the object's address, whether or not it is live.
    #[inline]
    pub(crate) fn object<H>(&self) -> *mut H {
        self.object.cast()
    }

    /// Lets visitors in.
    ///
    /// # Safety
    ///
    /// The object is complete, and is not freed before [`Self::close`] has returned.
    pub(crate) unsafe fn open(&self) {
        self.state.fetch_and(!CLOSED, Ordering::Release);
    }

    /// Lets a CQ's completion handler be called.
    pub(crate) fn unmute(&self) {
        self.state.fetch_and(!MUTED, Ordering::Release);
    }

    /// Shuts visitors out, and sleeps until the last has left.
    pub(crate) fn close(&self) {
        for cq in &self.cqs {
            cq.store(ptr::null_mut(), Ordering::Relaxed);
        }
        let mut state = self.state.fetch_or(CLOSED, Ordering::Acquire);
        while state & VISITORS != 0 {
            fsleep(Delta::from_micros(50));
            state = self.state.load(Ordering::Acquire);
        }
    }

    /// Calls `visitor` with the live object, unless [`CLOSED`] or a bit of `unless` is set.
    #[inline]
    pub(crate) fn visit<H>(&self, unless: u32, visitor: impl FnOnce(*mut H)) {
        if self.state.fetch_add(1, Ordering::Acquire) & (CLOSED | unless) == 0 {
            visitor(self.object());
        }
        self.state.fetch_sub(1, Ordering::Release);
    }
}
