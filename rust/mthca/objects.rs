// SPDX-License-Identifier: GPL-2.0

//! The middle layer: objects that own a piece of the card's state, and undo it when dropped.
//!
//! The order of the spinlocks, outermost first:
//!
//! 1. An EQ's. Completion handlers run under it.
//! 2. [`Hca::listeners`](hca::Hca::listeners). Event handlers run under it.
//! 3. A QP's send queue's, or its receive queue's.
//! 4. A CQ's.
//! 5. An SRQ's, or that of the regions in [`fast_mr`].
//!
//! Of the mutexes, that of a QP, a process, the ports or the multicast table comes first, then
//! the allocators' or the ICM's, then the command interface's. None is held across another of its
//! own rank.
//!
//! Nothing is forced inline but what the data path measurably needs. What that saves is in
//! `Documentation/figures.rst`.

pub(crate) mod ah;
pub(crate) mod cq;
pub(crate) mod eq;
pub(crate) mod fast_mr;
pub(crate) mod hca;
pub(crate) mod interrupts;
mod kernel_cq;
pub(crate) mod mr;
pub(crate) mod multicast;
pub(crate) mod pd;
mod poll;
pub(crate) mod port;
pub(crate) mod qp;
mod sge;
pub(crate) mod srq;
mod table;
pub(crate) mod ucontext;
mod wc;
