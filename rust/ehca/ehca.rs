// SPDX-License-Identifier: GPL-2.0

//! A driver for the IBM eHCA, the InfiniBand adapter of POWER5 to POWER7 servers.
//!
//! The adapter is shared between partitions and driven by hypervisor calls. From the bottom up:
//!
//! - `abi` and `logic` are formats and decisions, free of the kernel and tested on the host.
//! - `hypervisor` is what a platform provides, as `pseries` and `mailbox` do, and `firmware` makes
//!   calls through it.
//! - `resource`, `eq`, `cq`, `qp`, `srq`, `memory` and `port` each own something in firmware, and
//!   `adapter` holds them together. `pma` fetches a port's counters.
//! - `provider` and `verbs` face `ib_core`, and `binding` starts and stops it all.
//!
//! See `Documentation/ehca.rst`.

// With no back end the module binds nothing, but all of it is still compiled.
#![cfg_attr(not(any(CONFIG_IBMEBUS, ehca_mailbox)), allow(dead_code))]

mod abi;
mod adapter;
mod binding;
mod counters;
mod cq;
mod eq;
mod firmware;
mod hypervisor;
mod logic;
#[cfg(ehca_mailbox)]
mod mailbox;
mod memory;
mod notifier;
mod params;
mod pma;
mod port;
mod provider;
#[cfg(CONFIG_IBMEBUS)]
mod pseries;
mod qp;
mod registry;
mod resource;
mod srq;
mod verbs;
mod work_queue;

use kernel::{driver, prelude::*};

module! {
    type: EhcaModule,
    name: "ib_ehca",
    description: "IBM eHCA InfiniBand driver (Rust)",
    license: "GPL v2",
}

type Driver<Bus> = Pin<KBox<driver::Registration<Bus>>>;

struct EhcaModule {
    #[cfg(CONFIG_IBMEBUS)]
    _pseries: Driver<pseries::Bus>,
    #[cfg(ehca_mailbox)]
    _mailbox: Driver<mailbox::Bus>,
}

fn register<Bus: driver::RegistrationOps + 'static>(
    module: &'static ThisModule,
) -> Result<Driver<Bus>> {
    KBox::pin_init(driver::Registration::new(c"ehca", module), GFP_KERNEL)
}

impl kernel::Module for EhcaModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        // SAFETY: This runs once, and no driver is registered yet.
        unsafe { firmware::init_locks() };
        if cfg!(not(any(CONFIG_IBMEBUS, ehca_mailbox))) {
            pr_info!("this kernel has no ibmebus, so it cannot have an eHCA\n");
        }
        Ok(Self {
            #[cfg(CONFIG_IBMEBUS)]
            _pseries: register(_module)?,
            #[cfg(ehca_mailbox)]
            _mailbox: register(_module)?,
        })
    }
}
