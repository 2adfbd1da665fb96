// SPDX-License-Identifier: GPL-2.0

//! Locks, barriers, and ways to wait that a signal does not interrupt.

mod irq_lock;
mod users;
mod wait;

pub use crate::compat::{mb, rmb, synchronize_rcu, wmb};
pub use irq_lock::{lock_irqsave, IrqLock};
pub use users::{wait_at_most, wait_until, wake_up, Admitted, Users};
pub use wait::{Completion, Permit, Semaphore};
