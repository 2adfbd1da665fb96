// SPDX-License-Identifier: GPL-2.0

//! What the card's data structures look like, and every decision that needs no kernel.
//!
//! Everything here takes values and returns values, and names nothing but `core`, so that
//! `tests/host/mthca` runs it on the host.

pub(crate) mod address;
pub(crate) mod allocator;
pub(crate) mod backoff;
pub(crate) mod block;
pub(crate) mod chip;
pub(crate) mod command;
pub(crate) mod completion;
pub(crate) mod context;
pub(crate) mod event;
pub(crate) mod firmware;
pub(crate) mod geometry;
pub(crate) mod group;
pub(crate) mod header;
pub(crate) mod profile;
pub(crate) mod qp;
pub(crate) mod request;
pub(crate) mod reregister;
