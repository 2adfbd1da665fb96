// SPDX-License-Identifier: GPL-2.0

//! Bounded waits that ignore signals: a command that the device has started cannot be abandoned.

use crate::{bindings, jiffies};
use kernel::{prelude::*, static_lock_class, time::Delta, types::Opaque};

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

    /// Forgets the calls of [`Self::complete`] that no wait has used.
    pub fn reinit(&self) {
        // SAFETY: `raw` is initialised. Unlike `reinit_completion()`, this takes the lock.
        while unsafe { bindings::try_wait_for_completion(self.raw.get()) } {}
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

/// A counting semaphore.
#[pin_data]
pub struct Semaphore {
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
            // SAFETY: `slot` is valid for writes and pinned.
            raw <- Opaque::ffi_init(|slot| unsafe {
                bindings::support_sema_init(slot, permits.into())
            }),
        })
    }

    /// Sleeps until a permit is free.
    #[inline]
    pub fn acquire(&self) -> Permit<'_> {
        // SAFETY: `raw` is initialised.
        unsafe { bindings::down(self.raw.get()) };
        Permit(self)
    }

    /// Sleeps until a permit is free, or fails with [`ETIMEDOUT`].
    pub fn acquire_timeout(&self, timeout: Delta) -> Result<Permit<'_>> {
        let timeout = c_long::try_from(jiffies(timeout)).unwrap_or(c_long::MAX);
        // SAFETY: `raw` is initialised.
        match unsafe { bindings::down_timeout(self.raw.get(), timeout) } {
            0 => Ok(Permit(self)),
            _ => Err(ETIMEDOUT),
        }
    }

    /// Adds a permit, such as one whose [`Permit`] was forgotten. Works in any context.
    #[inline]
    pub fn release(&self) {
        // SAFETY: `raw` is initialised.
        unsafe { bindings::up(self.raw.get()) }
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

/// A place to sleep until a condition holds.
#[pin_data]
pub struct WaitQueue {
    #[pin]
    raw: Opaque<bindings::wait_queue_head>,
}

// SAFETY: A C wait queue belongs to no task.
unsafe impl Send for WaitQueue {}
// SAFETY: A C wait queue has its own lock.
unsafe impl Sync for WaitQueue {}

impl WaitQueue {
    /// Creates a queue without sleepers.
    pub fn new() -> impl PinInit<Self> {
        let (name, key) = (c"support::WaitQueue", static_lock_class!());
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes and pinned, and `name` and `key` are static.
            raw <- Opaque::ffi_init(|slot| unsafe {
                bindings::__init_waitqueue_head(slot, name.as_char_ptr(), key.as_ptr())
            }),
        })
    }

    /// Makes every sleeper test its condition again. Works in any context.
    pub fn wake_all(&self) {
        let mode = kernel::task::TASK_NORMAL;
        // SAFETY: `raw` is initialised.
        unsafe { bindings::__wake_up(self.raw.get(), mode, 0, core::ptr::null_mut()) };
    }

    /// Sleeps until `ready` returns a value, or fails with [`ETIMEDOUT`]. `ready` must not sleep.
    pub fn wait_timeout<T>(
        &self,
        timeout: Delta,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let mut left = c_long::try_from(jiffies(timeout)).unwrap_or(c_long::MAX);
        let entry = Opaque::<bindings::wait_queue_entry>::uninit();
        // SAFETY: `entry` is valid for writes.
        unsafe { bindings::init_wait(entry.get()) };
        let result = loop {
            let state = kernel::task::TASK_UNINTERRUPTIBLE;
            // SAFETY: Both are initialised, and `entry` stays in place until `finish_wait()`.
            unsafe { bindings::prepare_to_wait(self.raw.get(), entry.get(), state) };
            match ready() {
                Some(value) => break Ok(value),
                None if left == 0 => break Err(ETIMEDOUT),
                // SAFETY: It has no precondition but a context that may sleep.
                None => left = unsafe { bindings::schedule_timeout(left) },
            }
        };
        // SAFETY: Both are initialised.
        unsafe { bindings::finish_wait(self.raw.get(), entry.get()) };
        result
    }
}
