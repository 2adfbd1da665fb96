// SPDX-License-Identifier: GPL-2.0

//! The formats that firmware and the adapter share with the driver, and the driver's decisions.
//!
//! Everything here names only `core` and `mad`, so that `tests/host/ehca` runs it on the host.

pub(crate) mod cqe;
pub(crate) mod eqe;
pub(crate) mod hca;
pub(crate) mod hcall;
pub(crate) mod holding;
pub(crate) mod pma;
pub(crate) mod port;
pub(crate) mod port_cache;
pub(crate) mod qp;
pub(crate) mod ram;
pub(crate) mod redirect;
pub(crate) mod request_id;
pub(crate) mod transition;
pub(crate) mod wqe;

/// The adapter's page size, whatever the kernel's is.
pub(crate) const PAGE_SIZE: usize = 4096;

/// A word with one bit set, in IBM's numbering.
pub(crate) const fn bit(number: u32) -> u64 {
    1 << (63 - number)
}
