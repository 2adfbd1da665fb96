// SPDX-License-Identifier: GPL-2.0

//! A strict model of the IBM eHCA and its firmware.
//!
//! [`Ehca`] takes hypervisor calls and register accesses, and reaches its guest
//! through a [`Partition`]. It knows nothing of the channel that carries them:
//! [`attach`] puts it behind the PCI mailbox, and [`add`] leaves that to the caller.
//!
//! Documentation/ehca-model.rst lists what the model assumes.

#![forbid(unsafe_code)]

mod adapter;
mod board;
mod bus;
mod cq;
mod events;
mod faults;
mod hcall;
mod layout;
mod mailbox;
mod multicast;
mod noise;
mod ports;
mod qp;
mod regions;
mod registers;
mod ring;

pub use adapter::{Ehca, add};
pub use bus::{AccessError, FIRST_SOURCE, Partition, SOURCES};
pub use faults::{COUNTERS, FAULTS};
pub use hcall::Registers;
pub use mailbox::attach;
pub use registers::REGISTER_SPACE;
