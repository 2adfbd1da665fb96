// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions for writing an RDMA provider: a driver below `ib_core`.
//!
//! A provider is a type that implements [`Provider`], and one more trait for each further thing
//! that its hardware can do. It describes its ports with [`Port`] and registers through
//! [`Builder`]. Operations of a trait that it does not ask for stay `NULL`, just as for a C driver
//! that lacks them. `Documentation/provider.rst` is the guide.
//!
//! | Trait | Serves | Turned on by |
//! |---|---|---|
//! | [`Provider`] | queries, sysfs, counters | always |
//! | [`Verbs`] | PDs, CQs, QPs, AHs, MRs | each port but a switch's |
//! | [`MadProcessing`] | management agents | [`Port::infiniband`], [`Builder::mad_processing`] |
//! | [`NetdevBinding`] | ports over Ethernet | the RoCE and iWARP ports |
//! | [`IwarpCm`] | iWARP connections | [`Port::iwarp`] |
//! | [`SharedReceiveQueues`] | SRQs | [`Builder::shared_receive_queues`] |
//! | [`Multicast`] | multicast groups | [`Builder::multicast`] |
//! | [`FastRegistration`] | NFS, NVMe and iSER clients | [`Builder::fast_registration`] |
//! | [`UserVerbs`] | libibverbs | [`Builder::user_verbs`] |
//!
//! # Terms
//!
//! - *The core* is ib_core, with the modules that extend it, such as `ib_uverbs` and `iw_cm`.
//! - A *client* is a kernel module that the core attaches to each device, such as IPoIB.
//! - A *consumer* is the client or the process that owns an object and calls its verbs.
//! - A *segment* is a scatter/gather entry (SGE), and a *region* is a memory region (MR).
//! - A verb is *late* if a client calls it after the device has been unregistered.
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
//! know what an adapter does, so the two places where a provider vouches for its adapter are
//! `unsafe`: [`Builder::dma_device`], and making a [`RequestIds`], without which nothing can
//! complete.
//!
//! A provider is also trusted not to sleep in the verbs that post, poll and arm, since
//! unregistration waits for those with an RCU grace period. A kernel with
//! `CONFIG_DEBUG_ATOMIC_SLEEP` warns if it does.
//!
//! The core's clients are not trusted to destroy their objects, or to stop calling, when a device
//! is unregistered: see [`Registration`].
//!
//! # Where things are
//!
//! Each folder imports only from those above it in this table. `scripts/lint layers` checks that.
//!
//! | Folder | Holds |
//! |---|---|
//! | `compat` | what differs between the supported releases of Linux |
//! | `workarounds` | defences against bugs in ib_core and its clients; uses of its private parts |
//! | `wr` | work requests, completions, and the identifiers and handles that tie them together |
//! | `device` | [`Provider`], and what a device has: ports, events, sysfs files and MAD agents |
//! | `verbs` | [`Verbs`] and the traits that extend it, their objects, and the callbacks for each |
//! | `transport` | what only some kinds of port have: MADs, a network device, iWARP connections |
//! | `registration` | [`Builder`], which puts a provider's traits together, and [`Registration`] |
//!
//! C header: `include/rdma/ib_verbs.h`

#[macro_use]
mod macros;

mod bindings;
mod compat;
mod device;
mod layout;
mod registration;
mod transport;
mod verbs;
mod workarounds;
mod wr;

pub use device::{
    address::{AddressVector, Rate},
    agent::{MadDestination, ResponseHandler},
    counters::Counter,
    event::{EventHandle, Events},
    port::{LinkLayer, NodeType, PortKind, RoceVersion, Tables},
    provider::{Attribute, NodeDescription, Provider},
    query::{
        AtomicSupport, DeviceAttributes, DeviceCapabilities, DeviceCapability, Mtu, PortAttributes,
        PortModify, PortState,
    },
    roster::{Enrollment, Roster},
    user_data::{Plain, UserData},
    Device,
};
pub use mad::{
    CompletionStatus, Gid, GlobalRoute, Grh, Guid, Lid, Mad, MadOrigin, MigrationState, Pkey,
    PortEvent, PortNumber, Qkey, QpCapacity, QpEvent, QpState, Qpn, SrqEvent,
};
pub use registration::{builder::Builder, identity::Identity, port::Port, Registration};
pub use transport::{
    iwarp::{Attempt, Connection, ConnectionParameters, IwarpCm, Listener},
    management::{MadOutcome, MadProcessing, MadRequest},
    netdev::{GidType, NetDevice, NetdevBinding},
};
pub use verbs::{
    access::{Access, AccessFlags, Keys},
    fast_registration::FastRegistration,
    init::{CqInit, Notify, QpCreated, QpInit},
    multicast::Multicast,
    object::{Object, Unsupported},
    qp_attributes::{AlternatePath, QpAttributes, QpModify},
    qp_kind::QpType,
    send::{Atomic, Datagram, MaskedAtomic, Register, Remote, SendFlag, SendFlags, SendRequest},
    srq::{SharedReceiveQueues, SrqAttributes, SrqInit, SrqModify},
    user::User,
    user_memory::{Blocks, UserMemory},
    user_pages::UserPages,
    user_verbs::{DriverId, UserMapping, UserVerbs},
    Ah, Context, Cq, Pd, Qp, Srq, Verbs,
};
pub use wr::{
    completion::{Completion, CompletionOpcode, Completions, Received},
    handles::{CqHandle, QpHandle, SrqHandle},
    opcode::Opcode,
    request::{
        Link, RawReceive, RawSend, ReceiveRequest, ReceiveRequests, Requests, Segment, SendRequests,
    },
    request_ids::{RequestIds, Slots, WrId},
    work_queue::{rotate_left, WqHead, WqTail},
};

/// The prefix of this crate's own log messages.
const __LOG_PREFIX: &[u8] = b"rdma\0";
