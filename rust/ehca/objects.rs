// SPDX-License-Identifier: GPL-2.0

//! The middle layer: objects that own something in firmware, and free it when dropped.
//!
//! [`hca`] is what they all need, and [`events`] is what finds them.
//!
//! The order of the mutexes, outermost first: a port's backlog, its gate, a QP's control, and then
//! those of [`crate::transport::firmware`]. Of the spinlocks, a CQ's comes before that of a work
//! queue or an SRQ.

pub(crate) mod ah;
pub(crate) mod cq;
pub(crate) mod eq;
pub(crate) mod events;
pub(crate) mod hca;
pub(crate) mod mr;
mod notifier;
mod pma;
pub(crate) mod port;
pub(crate) mod qp;
mod queues;
pub(crate) mod registry;
pub(crate) mod srq;
mod wq;
mod wqe_ring;
