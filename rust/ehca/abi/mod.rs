// SPDX-License-Identifier: GPL-2.0

//! The formats that firmware and the adapter share with the driver.
//!
//! Nothing here uses the kernel, so all of it is also tested on the host.

pub(crate) mod adapter;
pub(crate) mod cqe;
pub(crate) mod event;
pub(crate) mod hcall;
pub(crate) mod port;
pub(crate) mod qp;
pub(crate) mod wqe;

/// The adapter's page size, whatever the kernel's is.
pub(crate) const PAGE_SIZE: usize = 4096;

/// A field of a 64-bit word, in IBM's numbering: bit 0 is the most significant.
#[derive(Clone, Copy)]
pub(crate) struct Bits<const FIRST: u32, const LAST: u32>;

impl<const FIRST: u32, const LAST: u32> Bits<FIRST, LAST> {
    const SHIFT: u32 = 63 - LAST;
    const MASK: u64 = u64::MAX >> (63 - (LAST - FIRST));

    /// Extracts the field, which is at most 32 bits wide.
    pub(crate) const fn get(word: u64) -> u32 {
        const { assert!(LAST - FIRST < 32) };
        ((word >> Self::SHIFT) & Self::MASK) as u32
    }

    /// A word that has `value`, cut to the field's width, in this field.
    pub(crate) const fn with(value: u32) -> u64 {
        (value as u64 & Self::MASK) << Self::SHIFT
    }
}

/// A word with one bit set, in IBM's numbering.
pub(crate) const fn bit(number: u32) -> u64 {
    1 << (63 - number)
}
