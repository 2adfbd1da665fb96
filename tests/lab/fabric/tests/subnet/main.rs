// SPDX-License-Identifier: GPL-2.0

//! The fabric as an adapter sees it.

mod agents;
mod controls;
mod probe;
mod topology;
mod traffic;
