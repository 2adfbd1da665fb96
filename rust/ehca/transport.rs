// SPDX-License-Identifier: GPL-2.0

//! The lowest layer: hypervisor calls, and the resources and pages that firmware holds.

pub(crate) mod access;
pub(crate) mod firmware;
mod holdings;
pub(crate) mod hypervisor;
#[cfg(ehca_mailbox)]
pub(crate) mod mailbox;
#[cfg(CONFIG_IBMEBUS)]
pub(crate) mod pseries;
pub(crate) mod resource;
pub(crate) mod ring;
