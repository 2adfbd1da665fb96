// SPDX-License-Identifier: GPL-2.0

//! The PCI function through which an x86 guest reaches the model.
//!
//! Documentation/ehca-mailbox.rst defines it.

use fabric::{AdapterId, Fabric, Handle, Slot};
use pci::{Bar, Capability, Description, Device, DmaError, Function};

use crate::layout::Block;
use crate::{AccessError, Ehca, Partition, REGISTER_SPACE, Registers, SOURCES};

const CONTROL_BAR: u8 = 0;
const REGISTER_BAR: u8 = 2;
const MSIX_BAR: u8 = 4;

const MAGIC: u64 = 0x00;
const HANDLE: u64 = 0x08;
const CALL: u64 = 0x10;
const DONE: u64 = 0x18;
const MAGIC_VALUE: [u8; 8] = *b"eHCA\0\0\0\x01";

fn description() -> Description {
    let bar = |index, size| Bar {
        index,
        size,
        prefetchable: false,
    };
    let msix = Capability::MsiX {
        vectors: SOURCES,
        bar: MSIX_BAR,
        table: 0,
        pending: 0x800,
    };
    Description {
        vendor: 0x1234,
        device: 0xeca0,
        revision: 1,
        class: 0x0c_0600,
        bars: vec![
            bar(CONTROL_BAR, 4096),
            bar(REGISTER_BAR, REGISTER_SPACE),
            bar(MSIX_BAR, 4096),
        ],
        capabilities: vec![(0x40, msix), (0x60, Capability::Express)],
    }
}

/// Puts an eHCA on the fabric, and serves its mailbox on the slot's socket.
pub fn attach(fabric: &Fabric, slot: Slot) -> Result<AdapterId, String> {
    let function = Function::new(description());
    let model = crate::add(fabric, &slot, function.clone())?;
    let id = model.id();
    let mailbox = Mailbox {
        model,
        function: function.clone(),
        calls: 0,
    };
    function
        .serve(&slot.socket, mailbox)
        .map_err(|error| error.to_string())?;
    Ok(id)
}

impl From<DmaError> for AccessError {
    fn from(error: DmaError) -> Self {
        match error {
            DmaError::NotBusMaster => Self::Detached,
            _ => Self::NoMemory,
        }
    }
}

impl Partition for Function {
    fn read(&self, address: u64, data: &mut [u8]) -> Result<(), AccessError> {
        Ok(self.dma_read(address, data)?)
    }

    fn write(&self, address: u64, data: &[u8]) -> Result<(), AccessError> {
        Ok(self.dma_write(address, data)?)
    }

    fn interrupt(&self, source: u16) {
        self.signal_msix(source);
    }
}

struct Mailbox {
    model: Handle<Ehca>,
    function: Function,
    calls: u64,
}

impl Mailbox {
    fn call(&mut self, address: u64) -> Result<(), String> {
        if address % 8 != 0 {
            return Err("it is not aligned".into());
        }
        let mut block = [0; size_of::<Registers>()];
        self.function
            .dma_read(address, &mut block)
            .map_err(|error| error.to_string())?;
        let mut registers: Registers = std::array::from_fn(|index| block.u64(8 * index));
        self.model.with(|model, cx| model.call(cx, &mut registers));
        self.calls += 1;
        let block = registers.map(u64::to_be_bytes);
        self.function
            .dma_write(address, block.as_flattened())
            .map_err(|error| error.to_string())
    }
}

impl Device for Mailbox {
    fn read(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        let value = match (bar, offset, data.len()) {
            (CONTROL_BAR, MAGIC, 8) => u64::from_be_bytes(MAGIC_VALUE),
            (CONTROL_BAR, HANDLE, 8) => self.model.with(|model, _| model.handle()),
            (CONTROL_BAR, DONE, 8) => self.calls,
            (REGISTER_BAR, _, 8) => self.model.with(|model, cx| model.read_register(cx, offset)),
            (_, _, size) => {
                return self.violation(format!(
                    "no register of {size} bytes can be read at {offset:#x} of BAR {bar}"
                ));
            }
        };
        data.put_u64(0, value);
    }

    fn write(&mut self, bar: u8, offset: u64, data: &[u8]) {
        match (bar, offset, data.len()) {
            (CONTROL_BAR, CALL, 8) => {
                let address = data.u64(0);
                if let Err(cause) = self.call(address) {
                    self.violation(format!("the call block at {address:#x}: {cause}"));
                }
            }
            (REGISTER_BAR, _, 8) => self
                .model
                .with(|model, cx| model.write_register(cx, offset, data.u64(0))),
            (_, _, size) => self.violation(format!(
                "no register of {size} bytes can be written at {offset:#x} of BAR {bar}"
            )),
        }
    }

    fn reset(&mut self) {
        self.model.with(Ehca::reset);
    }

    fn violation(&mut self, cause: String) {
        self.model
            .with(|_, cx| cx.violation(format_args!("eHCA mailbox: {cause}")));
    }
}
