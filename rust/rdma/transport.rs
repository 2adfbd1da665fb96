// SPDX-License-Identifier: GPL-2.0

//! What only some kinds of port have: MADs, a network device, or iWARP connections.

pub(crate) mod iwarp;
pub(crate) mod management;
pub(crate) mod netdev;
