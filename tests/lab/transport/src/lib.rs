// SPDX-License-Identifier: GPL-2.0

//! The InfiniBand transport layer of the adapter models: RC, UC and UD.
//!
//! A [`Qp`] is a state machine with no thread, memory or queue of its own. The
//! adapter calls it when a doorbell rings, a packet arrives or a deadline
//! passes, and lends it a [`Host`] for the call. The host decodes work queue
//! entries, translates keys and writes completions in its card's formats.
//!
//! End-to-end credits are not used: acknowledgements carry the "no credit
//! information" code, and an empty receive queue is met by RNR NAKs.

#![forbid(unsafe_code)]

mod attributes;
mod datagram;
mod host;
mod memory;
mod qp;
mod requester;
mod responder;
mod shared;
mod wire;
mod work;

pub use attributes::{Attributes, Config, GlobalRoute, Migration, Path, State};
pub use host::{Access, Denied, Event, Host, Rejection};
pub use packet::Service;
pub use qp::{InvalidTransition, Qp};
pub use work::{
    Destination, Operation, ReceiveCompletion, ReceiveRequest, Remote, Segment, SendCompletion,
    SendRequest, Status,
};
