// SPDX-License-Identifier: GPL-2.0

//! Writing the card's MPT and MTT directly, in any context.

use kernel::{prelude::*, sync::Arc};
use support::{dma::Chunks, mmio::Mmio};

/// Part of a table, from the given offset on. Its entries must stay in use meanwhile.
pub(crate) enum TableWindow {
    /// In a chunk of ICM.
    Host(Arc<Chunks>, usize),
    /// In BAR4.
    Card(Arc<Mmio>, usize),
}

impl TableWindow {
    pub(crate) fn read32(&self, offset: usize) -> Result<u32> {
        match self {
            Self::Host(chunk, base) => chunk.view(base + offset, 4)?.read(0),
            Self::Card(table, base) => table.try_read_be32(base + offset),
        }
    }

    pub(crate) fn write8(&self, offset: usize, value: u8) -> Result {
        match self {
            Self::Host(chunk, base) => chunk.view(base + offset, 1)?.write(0, value),
            Self::Card(table, base) => table.try_write8(base + offset, value),
        }
    }

    pub(crate) fn write32(&self, offset: usize, value: u32) -> Result {
        match self {
            Self::Host(chunk, base) => chunk.view(base + offset, 4)?.write(0, value),
            Self::Card(table, base) => table.try_write_be32(base + offset, value),
        }
    }

    /// Writes `values` side by side. They must not cross the end of a page.
    pub(crate) fn write64(
        &self,
        offset: usize,
        mut values: impl ExactSizeIterator<Item = u64>,
    ) -> Result {
        let bytes = values.len() * size_of::<u64>();
        match self {
            Self::Host(chunk, base) => chunk
                .view(base + offset, bytes)?
                .write_all(&mut values)
                .map(drop),
            Self::Card(table, base) => {
                table.write_all_be64(base + offset..base + offset + bytes, &mut values)
            }
        }
    }
}
