// SPDX-License-Identifier: GPL-2.0

//! The objects' access to the adapter, which a shutdown ends while clients still use them.

use crate::hw::PAGE_SIZE;
use kernel::{
    new_srcu,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        srcu, Arc, Srcu,
    },
};
use support::mmio::Mmio;

/// Whether hypervisor calls and registers may still be used.
#[pin_data]
pub(crate) struct Access {
    ended: Atomic<bool>,
    #[pin]
    users: Srcu,
}

impl Access {
    pub(super) fn new() -> Result<Arc<Self>> {
        let access = try_pin_init!(Self {
            ended: Atomic::new(false),
            users <- new_srcu!("ehca::access"),
        });
        Arc::pin_init(access, GFP_KERNEL)
    }

    /// Keeps access from ending until the result is dropped, unless it has. Works in any context.
    pub(super) fn enter(&self) -> Option<srcu::Guard<'_>> {
        Some(self.users.read_lock()).filter(|_| !self.has_ended())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(Relaxed)
    }

    /// Refuses further users, and sleeps until the present ones have left.
    pub(super) fn end(&self) {
        self.ended.store(true, Relaxed);
        self.users.synchronize();
    }
}

/// The doorbells of one QP or CQ. Once access has ended, firmware may have taken their page back.
pub(crate) struct RegisterPage {
    pub(super) page: Mmio<PAGE_SIZE>,
    pub(super) access: Arc<Access>,
}

// These are inlined so that the compiler can check the offset.
impl RegisterPage {
    #[inline(always)]
    pub(crate) fn write(&self, offset: usize, value: u64) {
        if let Some(_guard) = self.access.enter() {
            self.page.write_be64(offset, value);
        }
    }

    /// Writes a register and reads it back, so that the write has arrived on return.
    #[inline(always)]
    pub(crate) fn write_through(&self, offset: usize, value: u64) {
        if let Some(_guard) = self.access.enter() {
            self.page.write_be64(offset, value);
            self.page.read_be64(offset);
        }
    }
}
