// SPDX-License-Identifier: GPL-2.0

//! What the driver needs of the platform.

use crate::hw::{
    hcall::{Handle, Opcode, Registers, Status},
    PAGE_SIZE,
};
use core::ops::Range;
use kernel::{
    device::{Bound, Device},
    prelude::*,
};
use support::{irq, mmio::Mmio};

/// The way to one adapter. A back end moves registers and maps addresses, and decides nothing.
pub(crate) trait Hypervisor: Send + Sync {
    /// The device to log against and to map memory for.
    fn device(&self) -> &Device<Bound>;

    /// The handle by which firmware knows the adapter.
    fn adapter(&self) -> Handle;

    /// Makes one call, whose outputs replace its inputs.
    fn call(&self, opcode: Opcode, registers: &mut Registers) -> Status;

    /// The DMA address that the device's bus gives to physical address 0.
    fn dma_base(&self) -> u64;

    /// The physical addresses of the memory that backs 16 GiB huge pages.
    fn huge_pages(&self) -> Result<KVec<Range<u64>>> {
        Ok(KVec::new())
    }

    /// Maps the register page at an address that firmware has returned.
    fn map_registers(&self, address: u64) -> Result<Mmio<PAGE_SIZE>>;

    /// The interrupt that has a source token which firmware has returned.
    fn interrupt(&self, source: u32) -> Result<irq::Line>;
}
