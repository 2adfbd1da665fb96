// SPDX-License-Identifier: GPL-2.0

//! The MSI-X table in a function's BAR.
//!
//! QEMU routes interrupts by a copy of its own, and on most machines answers the guest from that.
//! On a pSeries firmware sets that copy, and the guest's accesses come here. So this table keeps
//! what is written, and decides nothing.

use crate::{Capability, Description};

/// An entry after a reset: no address, no data, and masked.
const MASKED: [u8; 16] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0];

#[derive(Default)]
pub(crate) struct MsixTable {
    bar: u8,
    start: u64,
    bytes: Vec<u8>,
}

impl MsixTable {
    pub(crate) fn new(description: &Description) -> Self {
        let mut capabilities = description.capabilities.iter();
        let table = capabilities.find_map(|entry| match entry.1 {
            Capability::MsiX {
                vectors,
                bar,
                table,
                ..
            } => Some(Self {
                bar,
                start: table.into(),
                bytes: MASKED.repeat(vectors.into()),
            }),
            _ => None,
        });
        table.unwrap_or_default()
    }

    /// The bytes that an access covers, if it is an aligned one of 4 or 8 bytes inside the table.
    pub(crate) fn find(&mut self, bar: u8, offset: u64, length: usize) -> Option<&mut [u8]> {
        let at = usize::try_from(offset.checked_sub(self.start)?).ok()?;
        let is_valid = bar == self.bar && matches!(length, 4 | 8) && at % length == 0;
        self.bytes
            .get_mut(at..)?
            .get_mut(..length)
            .filter(|_| is_valid)
    }
}
