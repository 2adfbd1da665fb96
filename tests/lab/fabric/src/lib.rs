// SPDX-License-Identifier: GPL-2.0

//! An InfiniBand subnet: switches, cables, ports and their agents.
//!
//! A model implements [`Adapter`] and joins with [`Fabric::add_adapter`]. The fabric keeps the
//! adapter's ports, with their subnet management and performance agents; the model reaches them
//! through the [`Context`] that comes with every call.
//!
//! One lock covers the whole simulation. What a call sends waits in a queue, and is delivered in
//! order after that call returns and before the lock is released. So no model is ever entered
//! twice, and no packet is lost because a guest is slow.

#![forbid(unsafe_code)]

mod adapter;
mod agent;
mod cable;
mod capture;
mod context;
mod controls;
mod counters;
mod faults;
mod handle;
mod layout;
mod link;
mod names;
mod network;
mod node;
mod port;
mod switch;
mod timers;
mod topology;

pub use adapter::{Adapter, AdapterId, AdapterSpec, Help, Identity, Slot};
pub use agent::{Answer, Origin};
pub use cable::CableAction;
pub use context::Context;
pub use controls::Target;
pub use counters::{Adjustment, ErrorCounter};
pub use faults::{COUNTERS, FAULTS};
pub use handle::{Config, Fabric, Handle};
pub use link::Link;
pub use port::{Changes, Port, PortSpec, PortState};
pub use topology::Topology;
