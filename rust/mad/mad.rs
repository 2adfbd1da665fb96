// SPDX-License-Identifier: GPL-2.0

//! InfiniBand management datagram formats.
//!
//! Every format is a byte array with accessors, so it has no alignment, no padding and the same
//! bytes on any host. The crate uses only `core` and is also tested outside the kernel.

#[macro_use]
mod field;

mod class_port_info;
mod datagram;
mod grh;
mod names;
mod smp;

pub use class_port_info::ClassPortInfo;
pub use datagram::{AttributeId, Class, Mad, Method, Status};
pub use field::{BigEndian, Fields};
pub use grh::Grh;
pub use names::{Gid, Guid, Lid, Pkey, PortNumber, Qkey, Qpn};
pub use smp::{NodeInfo, PortInfo};
