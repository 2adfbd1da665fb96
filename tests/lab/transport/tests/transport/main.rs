// SPDX-License-Identifier: GPL-2.0

//! Two queue pairs on a wire that the tests control, with a clock of their own.

mod errors;
mod rig;
mod states;
mod traffic;
