// SPDX-License-Identifier: GPL-2.0

//! Locks, and ways to wait that a signal does not interrupt.

mod irq_lock;
mod wait;
mod word;

pub use crate::new_irq_lock;
pub use irq_lock::{lock_nested, IrqLock, IrqLockGuard, IrqSaveBackend};
pub use wait::{Completion, Permit, Semaphore, WaitQueue};
pub use word::Word;
