// SPDX-License-Identifier: GPL-2.0

//! Padding cannot be copied to a process.

use kernel::prelude::*;
use rdma::UserData;

fn respond(data: &UserData<'_>) -> Result {
    #[cfg(not(misuse))]
    let response = [1_u32, 2];
    #[cfg(misuse)]
    let response = (1_u8, 2_u32);
    data.write(&response) // error E0277
}
