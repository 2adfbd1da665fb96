// SPDX-License-Identifier: GPL-2.0

//! What the card's data structures look like, and every decision that needs no kernel.
//!
//! Everything here takes values and returns values, and names only `core` and `mad`, so that
//! `tests/host/mthca` runs it on the host.

pub(crate) mod allocator;
pub(crate) mod av;
pub(crate) mod backoff;
pub(crate) mod chip;
pub(crate) mod command;
pub(crate) mod context;
pub(crate) mod cqe;
pub(crate) mod eqe;
pub(crate) mod firmware;
pub(crate) mod mgm;
pub(crate) mod mpt;
pub(crate) mod profile;
pub(crate) mod qp;
pub(crate) mod reregister;
pub(crate) mod ud_header;
pub(crate) mod wq;
pub(crate) mod wqe;
