// SPDX-License-Identifier: GPL-2.0

//! Waiting for the users of an object to leave.
//!
//! Every such wait is the kernel's `wait_var_event()`. Unlike a `CondVar`, a completion or SRCU, it
//! keeps no state in the object, so the last user may wake a task that frees the object at once.
//! The waits have no time limit: the users are kernel code, and a timeout would free memory that
//! they still use. The kernel's check for hung tasks reports a wait that never ends.

use crate::{bindings, inline::InlineAtomic, jiffies};
use core::ptr;
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full, Relaxed, Release},
    task::MAX_SCHEDULE_TIMEOUT,
    time::Delta,
};

/// Sleeps until `is_done` returns true. It is called at once and after each [`wake_up`] of `key`,
/// must not sleep, and is not called again once it has returned true. If it does so at once, this
/// works in any context.
#[inline]
pub fn wait_until<K>(key: &K, mut is_done: impl FnMut() -> bool) {
    if !is_done() {
        sleep(key, MAX_SCHEDULE_TIMEOUT, &mut is_done);
    }
}

/// Like [`wait_until`], but returns after `timeout` at the latest, and always needs a task's
/// context.
pub fn wait_at_most<K>(key: &K, timeout: Delta, mut is_done: impl FnMut() -> bool) {
    sleep(key, jiffies(timeout) as c_long, &mut is_done);
}

#[cold]
fn sleep<K>(key: &K, timeout: c_long, mut is_done: &mut dyn FnMut() -> bool) {
    /// # Safety
    ///
    /// `is_done` points to the argument of that name, which nothing else uses meanwhile.
    unsafe extern "C" fn ask(is_done: *mut c_void) -> bool {
        // SAFETY: By the caller's guarantee.
        unsafe { (*is_done.cast::<&mut dyn FnMut() -> bool>())() }
    }

    let (key, context) = (ptr::from_ref(key).cast(), (&raw mut is_done).cast());
    // SAFETY: `key` is only hashed. The shim calls `ask` with `context`, and only before it
    // returns.
    unsafe { bindings::support_wait_var_event(key, timeout, Some(ask), context) };
}

/// Makes the tasks that wait on `key` check their condition again. Works in any context, and even
/// if `key` has been freed.
#[cold]
pub fn wake_up<K>(key: *const K) {
    // SAFETY: `key` is only hashed.
    unsafe { bindings::support_wake_up_var(key.cast()) };
}

/// Set in [`Users`] once it admits nobody.
const CLOSED: u32 = 1 << 31;

/// Counts the users of something that will be taken away.
pub struct Users(Atomic<u32>);

/// One of the [`Users`], until it is dropped.
pub struct Admitted<'a>(&'a Users);

impl Users {
    /// Creates a count of zero that admits users.
    pub const fn none() -> Self {
        Self(Atomic::new(0))
    }

    /// Admits a user, or fails with `ENODEV` after [`Self::close`]. Works in any context.
    #[inline]
    pub fn enter(&self) -> Result<Admitted<'_>> {
        let mut state = 0;
        while let Err(newer) = self.0.cmpxchg(state, state + 1, Acquire) {
            state = Some(newer).filter(|it| it & CLOSED == 0).ok_or(ENODEV)?;
        }
        Ok(Admitted(self))
    }

    /// Counts a user even after [`Self::close`].
    #[inline]
    pub fn enter_regardless(&self) -> Admitted<'_> {
        self.0.increase(1, Acquire);
        Admitted(self)
    }

    /// Refuses users from now on. Returns whether there are any.
    pub fn close(&self) -> bool {
        let mut state = 0;
        while let Err(newer) = self.0.cmpxchg(state, state | CLOSED, Full) {
            state = newer;
        }
        state & !CLOSED != 0
    }

    /// Whether [`Self::close`] has been called.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.0.load(Relaxed) & CLOSED != 0
    }

    /// Whether it is closed, and the last user has left. That user calls [`wake_up`] on `self`.
    pub fn is_idle(&self) -> bool {
        self.0.load(Acquire) == CLOSED
    }

    /// Sleeps until [`Self::is_idle`].
    pub fn wait_until_idle(&self) {
        wait_until(self, || self.is_idle());
    }
}

impl Drop for Admitted<'_> {
    #[inline]
    fn drop(&mut self) {
        let users = ptr::from_ref(self.0);
        if self.0 .0.subtract(1, Release) == CLOSED + 1 {
            wake_up(users);
        }
    }
}
