// SPDX-License-Identifier: GPL-2.0

//! Safe code cannot pass for another driver.

use rdma::DriverId;

const OWN: DriverId = DriverId::UNKNOWN;
#[cfg(misuse)]
const RXE: DriverId = DriverId(14); // error E0423
