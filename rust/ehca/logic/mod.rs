// SPDX-License-Identifier: GPL-2.0

//! The driver's decisions, as functions of values.
//!
//! Nothing here uses the kernel, so all of it is also tested on the host.

pub(crate) mod ledger;
pub(crate) mod pma;
pub(crate) mod ram;
pub(crate) mod redirect;
pub(crate) mod saved;
pub(crate) mod transition;
