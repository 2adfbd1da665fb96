// SPDX-License-Identifier: GPL-2.0

//! Configuration space: a type 0 header and a chain of capabilities.

/// What a function looks like to the guest.
#[derive(Clone, Debug)]
pub struct Description {
    /// Vendor ID, also used for the subsystem.
    pub vendor: u16,
    /// Device ID, also used for the subsystem.
    pub device: u16,
    /// Revision ID.
    pub revision: u8,
    /// Class, subclass and programming interface.
    pub class: u32,
    /// The memory BARs.
    pub bars: Vec<Bar>,
    /// The capabilities and their offsets, in the order of the chain.
    pub capabilities: Vec<(u8, Capability)>,
}

/// A 64-bit memory BAR.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    /// 0, 2 or 4.
    pub index: u8,
    /// In bytes; a power of two.
    pub size: u64,
    /// Whether the BAR is marked prefetchable.
    pub prefetchable: bool,
}

/// A capability in the first 256 bytes.
#[derive(Clone, Debug)]
pub enum Capability {
    /// Power management, version 2. The function is reset as it returns from D3hot.
    PowerManagement,
    /// Vital product data that holds only a product name.
    VitalProductData(&'static str),
    /// MSI with 64-bit addresses. It is shown to the guest, but never signalled.
    Msi,
    /// MSI-X. QEMU keeps the table and the pending bits, so the model never sees them accessed.
    MsiX {
        /// The size of the table.
        vectors: u16,
        /// The BAR that holds the table and the pending bits.
        bar: u8,
        /// The table's offset.
        table: u32,
        /// The pending bits' offset.
        pending: u32,
    },
    /// PCI-X, 64 bits at 133 MHz.
    PciX,
    /// A PCI Express 1.x endpoint, 2.5 GT/s x8, without function-level reset.
    Express,
}

const COMMAND: usize = 0x04;
const COMMAND_MEMORY: u32 = 1 << 1;
const COMMAND_MASTER: u32 = 1 << 2;
const COMMAND_ERROR_REPORTING: u32 = (1 << 6) | (1 << 8);
const COMMAND_INTX_DISABLE: u32 = 1 << 10;
const STATUS_INTERRUPT: u32 = 1 << 19;
const STATUS_CAPABILITIES: u32 = 1 << 20;
const FIRST_BAR: usize = 0x10;
const FIRST_CAPABILITY: usize = 0x34;
const BARS: std::ops::Range<usize> = FIRST_BAR / 4..FIRST_BAR / 4 + 6;
const D3HOT: u32 = 0x3;
const VPD_DONE: u32 = 1 << 31;

impl Description {
    pub(crate) fn config_size(&self) -> u64 {
        let express = |(_, capability): &(u8, _)| matches!(capability, Capability::Express);
        if self.capabilities.iter().any(express) {
            4096
        } else {
            256
        }
    }

    pub(crate) fn msix_vectors(&self) -> u16 {
        let vectors = self.capabilities.iter().map(|entry| match entry.1 {
            Capability::MsiX { vectors, .. } => vectors,
            _ => 0,
        });
        vectors.sum()
    }
}

#[derive(Clone, Copy, Default)]
struct Register {
    value: u32,
    writable: u32,
}

#[derive(Clone)]
pub(crate) struct Space {
    registers: [Register; 64],
    /// The offset of the capability, and its data.
    vpd: Option<(usize, Vec<u8>)>,
    /// The offset of the register that holds the power state.
    power: Option<usize>,
    /// The register, shift and mask of the read request size, and the size that 0 stands for.
    read_request: (usize, u32, u32, u32),
}

impl Space {
    pub(crate) fn new(description: &Description) -> Self {
        let mut space = Self {
            registers: [Register::default(); 64],
            vpd: None,
            power: None,
            read_request: (0, 0, 0, 512),
        };
        let identity = (u32::from(description.device) << 16) | u32::from(description.vendor);
        let command =
            COMMAND_MEMORY | COMMAND_MASTER | COMMAND_ERROR_REPORTING | COMMAND_INTX_DISABLE;
        let class = (description.class << 8) | u32::from(description.revision);
        space.define(0x00, identity, 0);
        space.define(COMMAND, STATUS_CAPABILITIES, command);
        space.define(0x08, class, 0);
        space.define(0x0c, 0, 0xffff); // Cache line size and latency timer.
        space.define(0x2c, identity, 0);
        space.define(0x3c, 0x0100, 0xff); // Pin A, and the line.

        for bar in &description.bars {
            let offset = FIRST_BAR + 4 * usize::from(bar.index);
            let mask = !(bar.size - 1);
            space.define(
                offset,
                0x4 | (u32::from(bar.prefetchable) << 3),
                mask as u32,
            );
            space.define(offset + 4, 0, (mask >> 32) as u32);
        }

        let mut next = 0;
        for (offset, capability) in description.capabilities.iter().rev() {
            space.add_capability(usize::from(*offset), capability, next);
            next = u32::from(*offset);
        }
        space.define(FIRST_CAPABILITY, next, 0);
        space
    }

    fn define(&mut self, offset: usize, value: u32, writable: u32) {
        self.registers[offset / 4] = Register { value, writable };
    }

    fn get(&self, offset: usize) -> u32 {
        self.registers.get(offset / 4).map_or(0, |r| r.value)
    }

    fn add_capability(&mut self, at: usize, capability: &Capability, next: u32) {
        let (id, control, writable) = match *capability {
            Capability::PowerManagement => {
                self.define(at + 4, 0, D3HOT);
                self.power = Some(at + 4);
                (0x01, 0x0002, 0)
            }
            Capability::VitalProductData(name) => {
                let length = (name.len() as u16).to_le_bytes();
                self.vpd = Some((
                    at,
                    [&[0x82][..], &length, name.as_bytes(), &[0x78]].concat(),
                ));
                (0x03, 0, 0xffff)
            }
            Capability::Msi => {
                self.define(at + 4, 0, !0x3);
                self.define(at + 8, 0, !0);
                self.define(at + 12, 0, 0xffff);
                (0x05, 0x008a, 0x0071)
            }
            Capability::MsiX {
                vectors,
                bar,
                table,
                pending,
            } => {
                self.define(at + 4, table | u32::from(bar), 0);
                self.define(at + 8, pending | u32::from(bar), 0);
                (0x11, u32::from(vectors) - 1, 0xc000)
            }
            Capability::PciX => {
                self.define(at + 4, 0x00e3_0000, 0);
                self.read_request = (at, 18, 0x3, 512);
                (0x07, 0x0010, 0x007f)
            }
            Capability::Express => {
                self.define(at + 4, 0x0000_0020, 0); // 128-byte payloads, extended tags.
                self.define(at + 8, 0x0000_2000, 0x7fff); // 512-byte read requests.
                self.define(at + 12, 0x0803_f481, 0);
                self.define(at + 16, 0x0081_0000, 0x00cb);
                self.read_request = (at + 8, 12, 0x7, 128);
                (0x10, 0x0001, 0)
            }
        };
        self.define(at, (control << 16) | (next << 8) | id, writable << 16);
    }

    pub(crate) fn read(&self, offset: usize, data: &mut [u8]) {
        for (byte, at) in data.iter_mut().zip(offset..) {
            *byte = self.get(at).to_le_bytes()[at % 4];
        }
    }

    pub(crate) fn write(&mut self, offset: usize, data: &[u8]) {
        for (&byte, at) in data.iter().zip(offset..) {
            if let Some(register) = self.registers.get_mut(at / 4) {
                let shift = at % 4 * 8;
                let mask = register.writable & (0xff << shift);
                register.value = register.value & !mask | (u32::from(byte) << shift) & mask;
            }
        }
        self.answer_vpd(offset);
    }

    /// Completes a VPD access at once. The data is read-only.
    fn answer_vpd(&mut self, written: usize) {
        let Some((at, data)) = &self.vpd else { return };
        let index = at / 4;
        if written / 4 != index {
            return;
        }
        let address = ((self.registers[index].value >> 16) & 0x7fff) as usize;
        let bytes = std::array::from_fn(|i| data.get(address + i).copied().unwrap_or(0xff));
        self.registers[index + 1].value = u32::from_le_bytes(bytes);
        self.registers[index].value ^= VPD_DONE;
    }

    pub(crate) fn is_in_d3hot(&self) -> bool {
        self.power.is_some_and(|at| self.get(at) == D3HOT)
    }

    pub(crate) fn take_bars_from(&mut self, other: &Self) {
        self.registers[BARS].copy_from_slice(&other.registers[BARS]);
    }

    pub(crate) fn is_bus_master(&self) -> bool {
        self.get(COMMAND) & COMMAND_MASTER != 0 && !self.is_in_d3hot()
    }

    pub(crate) fn decodes(&self, bar: u8) -> bool {
        self.get(COMMAND) & COMMAND_MEMORY != 0 && self.bar_address(bar) != 0 && !self.is_in_d3hot()
    }

    pub(crate) fn bar_address(&self, bar: u8) -> u64 {
        let offset = FIRST_BAR + 4 * usize::from(bar);
        (u64::from(self.get(offset + 4)) << 32) | u64::from(self.get(offset) & !0xf)
    }

    pub(crate) fn read_request_size(&self) -> u32 {
        let (offset, shift, mask, unit) = self.read_request;
        unit << ((self.get(offset) >> shift) & mask)
    }

    pub(crate) fn set_interrupt_status(&mut self, asserted: bool) {
        let value = &mut self.registers[COMMAND / 4].value;
        *value = *value & !STATUS_INTERRUPT | if asserted { STATUS_INTERRUPT } else { 0 };
    }

    pub(crate) fn is_intx_disabled(&self) -> bool {
        self.get(COMMAND) & COMMAND_INTX_DISABLE != 0
    }

    pub(crate) fn drives_intx(&self) -> bool {
        self.get(COMMAND) & (STATUS_INTERRUPT | COMMAND_INTX_DISABLE) == STATUS_INTERRUPT
            && !self.is_in_d3hot()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn space() -> Space {
        Space::new(&Description {
            vendor: 0x1234,
            device: 0x5678,
            revision: 1,
            class: 0x0c0600,
            bars: vec![Bar {
                index: 2,
                size: 8 << 20,
                prefetchable: true,
            }],
            capabilities: vec![
                (0x48, Capability::VitalProductData("lab")),
                (0x90, Capability::Msi),
                (0x60, Capability::Express),
            ],
        })
    }

    #[test]
    fn a_bar_tells_its_size_and_decodes_once_enabled() {
        let mut space = space();
        space.write(0x18, &[0xff; 8]);
        assert_eq!((space.get(0x18), space.get(0x1c)), (0xff80_000c, !0));
        assert!(!space.decodes(2));
        space.write(COMMAND, &[0x02]);
        assert!(space.decodes(2) && !space.decodes(0) && !space.is_bus_master());
    }

    #[test]
    fn capabilities_are_chained_in_the_given_order() {
        let space = space();
        let next = |&at: &u32| Some((space.get(at as usize) >> 8) & 0xff).filter(|&at| at != 0);
        let chain: Vec<_> = std::iter::successors(Some(space.get(0x34)), next).collect();
        assert_eq!(chain, [0x48, 0x90, 0x60]);
    }

    #[test]
    fn the_read_request_size_follows_device_control() {
        let mut space = space();
        assert_eq!(space.read_request_size(), 512);
        space.write(0x68, &[0x00, 0x50]);
        assert_eq!(space.read_request_size(), 4096);
    }

    #[test]
    fn vital_product_data_is_read_by_address() {
        let mut space = space();
        space.write(0x4a, &[4, 0]);
        assert_ne!(space.get(0x48) & VPD_DONE, 0);
        assert_eq!(space.get(0x4c).to_le_bytes(), *b"ab\x78\xff");
    }
}
