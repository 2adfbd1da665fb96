// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions for writing an RDMA provider: a driver below `ib_core`.
//!
//! A provider is a type that implements [`Provider`], and one more trait for each further thing
//! that its hardware can do. It describes its ports with [`Port`] and registers through
//! [`Builder`]. Operations of a trait that it does not ask for stay `NULL` in the core, just as
//! for a C driver that lacks them.
//!
//! | Trait | Serves | Turned on by |
//! |---|---|---|
//! | [`Provider`] | queries, sysfs, counters | always |
//! | [`Verbs`] | PDs, CQs, QPs, AHs, MRs | each port but a switch's |
//! | [`MadProcessing`] | the management agents | [`Port::infiniband`], [`Builder::mad_processing`] |
//! | [`NetdevBinding`] | ports over Ethernet | the RoCE and iWARP ports |
//! | [`IwarpCm`] | iWARP connections | [`Port::iwarp`] |
//! | [`SharedReceiveQueues`] | SRQs | [`Builder::shared_receive_queues`] |
//! | [`Multicast`] | multicast groups | [`Builder::multicast`] |
//! | [`FastRegistration`] | NFS, NVMe and iSER clients | [`Builder::fast_registration`] |
//! | [`UserVerbs`] | libibverbs | [`Builder::user_verbs`] |
//!
//! # Contexts
//!
//! Callbacks run concurrently, also while the device is being registered and unregistered. Each
//! may sleep unless its documentation says otherwise.
//!
//! # Resetting the adapter
//!
//! A provider can reset its adapter while the device stays registered. [`Roster`] has the objects
//! that it must put back, and [`WqHead`] restarts their queues. [`Registration::revoke_mappings`]
//! and [`UserPages`] deal with processes.
//!
//! # What is trusted
//!
//! The types keep a provider from handing the core a pointer that is wrong or stale. They cannot
//! know what an adapter does, so the two ways in which a provider vouches for one are `unsafe`:
//! [`Builder::dma_device`], and making a [`RequestIds`], without which nothing can complete.
//!
//! A provider is also trusted not to sleep in the verbs that post, poll and arm, since unregistration
//! waits for those by a grace period. A kernel with `CONFIG_DEBUG_ATOMIC_SLEEP` warns if it does.
//!
//! The core's clients are not trusted to destroy their objects, or to stop calling, when a device
//! is unregistered: see [`Registration`].
//!
//! C header: `include/rdma/ib_verbs.h`

#[macro_use]
mod macros;

mod address;
mod agent;
mod anchor;
mod bindings;
mod calls;
mod completion;
mod counters;
mod cq;
mod device;
mod event;
mod fast_registration;
mod identity;
mod inventory;
mod iwarp;
mod layout;
mod management;
mod mappings;
mod memory;
mod multicast;
mod netdev;
mod object;
mod port;
mod provider;
mod qp;
mod qp_attributes;
mod query;
mod registration;
mod request;
mod request_ids;
mod roster;
mod srq;
mod sysfs;
mod tombstone;
mod user;
mod user_pages;
mod verbs;
mod work_queue;

pub use address::{AddressVector, Rate};
pub use completion::{Completion, CompletionOpcode, CompletionStatus, Completions, Received};
pub use counters::Counter;
pub use cq::{CqHandle, CqInit, Notify};
pub use device::Device;
pub use event::{EventHandle, Events, PortEvent};
pub use fast_registration::{FastRegistration, Register};
pub use identity::Identity;
pub use iwarp::{Attempt, Connection, ConnectionParameters, IwarpCm, Listener};
pub use mad::{Gid, GlobalRoute, Grh, Guid, Lid, Mad, Pkey, PortNumber, Qkey, Qpn};
pub use management::{
    MadDestination, MadOrigin, MadOutcome, MadProcessing, MadRequest, ResponseHandler,
};
pub use memory::{Access, AccessFlags, Blocks, Keys, UserMemory};
pub use multicast::Multicast;
pub use netdev::{GidType, NetDevice, NetdevBinding};
pub use object::{Ah, Context, Cq, Object, Pd, Qp, Srq, Unsupported};
pub use port::{LinkLayer, NodeType, Port, PortKind, RoceVersion, Tables};
pub use provider::{NodeDescription, Provider};
pub use qp::{QpCapacity, QpCreated, QpEvent, QpHandle, QpInit, QpType};
pub use qp_attributes::{AlternatePath, MigrationState, QpAttributes, QpModify, QpState};
pub use query::{
    AtomicSupport, DeviceAttributes, DeviceCapabilities, DeviceCapability, Mtu, PortAttributes,
    PortModify, PortState,
};
pub use registration::{Builder, Registration};
pub use request::{
    Atomic, Datagram, MaskedAtomic, Opcode, ReceiveRequest, ReceiveRequests, Remote, Requests,
    Segment, SendFlag, SendFlags, SendRequest, SendRequests,
};
pub use request_ids::{RequestIds, WrId};
pub use roster::{Enrollment, Roster};
pub use srq::{SharedReceiveQueues, SrqAttributes, SrqEvent, SrqHandle, SrqInit, SrqModify};
pub use sysfs::Attribute;
pub use user::{DriverId, User, UserData, UserMapping, UserVerbs};
pub use user_pages::UserPages;
pub use verbs::Verbs;
pub use work_queue::{rotate_left, WqHead, WqTail};

/// The prefix of this crate's own log messages.
const __LOG_PREFIX: &[u8] = b"rdma\0";
