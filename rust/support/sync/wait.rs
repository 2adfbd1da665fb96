// SPDX-License-Identifier: GPL-2.0

//! Bounded waits that ignore signals: a command that the device has started cannot be abandoned.
//!
//! The kernel crate's `Completion` has no timeout, and its `CondVar` only an interruptible one.

use crate::{bindings, inline::InlineAtomic, jiffies};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full},
    time::Delta,
    types::Opaque,
};

/// A completion that can time out and be used again.
#[pin_data]
pub struct Completion {
    #[pin]
    raw: Opaque<bindings::completion>,
}

// SAFETY: A C completion belongs to no task.
unsafe impl Send for Completion {}
// SAFETY: A C completion has its own lock.
unsafe impl Sync for Completion {}

impl Completion {
    /// Creates a completion that has not happened.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes and pinned.
            raw <- Opaque::ffi_init(|slot| unsafe { bindings::init_completion(slot) }),
        })
    }

    /// Lets one wait, present or future, succeed. Works in any context.
    #[inline]
    pub fn complete(&self) {
        // SAFETY: `raw` is initialised.
        unsafe { bindings::complete(self.raw.get()) }
    }

    /// Sleeps until [`Self::complete`] is called, or fails with [`ETIMEDOUT`].
    #[inline]
    pub fn wait_timeout(&self, timeout: Delta) -> Result {
        // SAFETY: `raw` is initialised.
        match unsafe { bindings::wait_for_completion_timeout(self.raw.get(), jiffies(timeout)) } {
            0 => Err(ETIMEDOUT),
            _ => Ok(()),
        }
    }
}

/// A counting semaphore. It costs one atomic operation each way unless somebody has to wait, and
/// then serves the waiters in order, as the kernel's does.
#[pin_data]
pub struct Semaphore {
    /// The free permits, less the waiters.
    free: Atomic<i32>,
    /// Holds only the permits that are on their way to a waiter.
    #[pin]
    raw: Opaque<bindings::semaphore>,
}

// SAFETY: A C semaphore belongs to no task.
unsafe impl Send for Semaphore {}
// SAFETY: A C semaphore has its own lock.
unsafe impl Sync for Semaphore {}

impl Semaphore {
    /// Creates a semaphore with that many permits.
    pub fn new(permits: u16) -> impl PinInit<Self> {
        pin_init!(Self {
            free: Atomic::new(permits.into()),
            // SAFETY: `slot` is valid for writes and pinned.
            raw <- Opaque::ffi_init(|slot| unsafe { bindings::support_sema_init(slot, 0) }),
        })
    }

    /// Sleeps until a permit is free.
    #[inline]
    pub fn acquire(&self) -> Permit<'_> {
        if self.free.subtract(1, Full) <= 0 {
            // SAFETY: `raw` is initialised.
            unsafe { bindings::down(self.raw.get()) };
        }
        Permit(self)
    }

    /// Adds a permit, such as one whose [`Permit`] was forgotten. Works in any context.
    #[inline]
    pub fn release(&self) {
        if self.free.increase(1, Full) < 0 {
            // SAFETY: `raw` is initialised.
            unsafe { bindings::up(self.raw.get()) }
        }
    }
}

/// One permit of a [`Semaphore`], given back on drop.
#[must_use = "the permit is given back at once if unused"]
pub struct Permit<'a>(&'a Semaphore);

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.release();
    }
}
