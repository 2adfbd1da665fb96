// SPDX-License-Identifier: GPL-2.0

//! The vfio-user server of one function.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::{io, thread};

use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_AUTOMASKED, VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_INFO_MASKABLE,
    VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_INTX_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX,
    VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_READ,
    VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

use crate::dma::Access;
use crate::{Description, Device, Function, lock};

impl Function {
    /// Listens on `socket`, which exists once this returns, and serves one QEMU from a new thread.
    pub fn serve(&self, socket: &Path, device: impl Device) -> io::Result<()> {
        let description = &self.0.description;
        let server = Server::new(socket, true, irqs(description), regions(description))
            .map_err(|error| io::Error::other(format!("{}: {error}", socket.display())))?;
        let mut backend = Backend {
            function: self.clone(),
            device,
        };
        let serve = move || {
            // However the connection ends, QEMU is gone, and whoever started it reports why.
            let _ = server.run(&mut backend);
            backend.power_cycle();
        };
        thread::Builder::new()
            .name("vfio-user".into())
            .spawn(serve)?;
        Ok(())
    }
}

fn irqs(description: &Description) -> Vec<IrqInfo> {
    let info = |index| {
        let (flags, count) = match index {
            VFIO_PCI_INTX_IRQ_INDEX => (VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED, 1),
            VFIO_PCI_MSIX_IRQ_INDEX => (0, description.msix_vectors().into()),
            _ => (0, 0),
        };
        IrqInfo {
            index,
            flags: flags | VFIO_IRQ_INFO_EVENTFD,
            count,
        }
    };
    (0..VFIO_PCI_NUM_IRQS).map(info).collect()
}

fn regions(description: &Description) -> Vec<ServerRegion> {
    let region = |index| {
        let bar = description
            .bars
            .iter()
            .find(|b| index == u32::from(b.index));
        let size = match index {
            VFIO_PCI_CONFIG_REGION_INDEX => Some(description.config_size()),
            _ => bar.map(|bar| bar.size),
        };
        ServerRegion {
            region_info: vfio_region_info {
                argsz: size_of::<vfio_region_info>() as u32,
                flags: size.map_or(0, |_| {
                    VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE
                }),
                index,
                size: size.unwrap_or(0),
                ..Default::default()
            },
            sparse_areas: Vec::new(),
            mmap_fd: None,
        }
    };
    (0..VFIO_PCI_NUM_REGIONS).map(region).collect()
}

struct Backend<D> {
    function: Function,
    device: D,
}

impl<D: Device> Backend<D> {
    /// QEMU routes by its own copy of the BARs, so it delivers accesses that a function which
    /// has reset itself would not claim.
    fn decodes(&mut self, bar: u8, offset: u64) -> bool {
        let when = match &*lock(&self.function.0.config) {
            config if config.decodes(bar) => return true,
            config if config.is_in_d3hot() => "in D3hot",
            _ => "before the PCI header was restored",
        };
        self.device
            .violation(format!("access to BAR{bar} + {offset:#x} {when}"));
        false
    }

    fn read_bar(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        if let Some(bytes) = lock(&self.function.0.msix_table).find(bar, offset, data.len()) {
            return data.copy_from_slice(bytes);
        }
        self.device.read(bar, offset, data);
    }

    fn write_bar(&mut self, bar: u8, offset: u64, data: &[u8]) {
        if let Some(bytes) = lock(&self.function.0.msix_table).find(bar, offset, data.len()) {
            return bytes.copy_from_slice(data);
        }
        self.device.write(bar, offset, data);
    }

    fn configure(&mut self, offset: usize, data: &[u8]) {
        let mut config = lock(&self.function.0.config);
        let asleep = config.is_in_d3hot().then(|| config.clone());
        config.write(offset, data);
        let woken = asleep.filter(|_| !config.is_in_d3hot());
        drop(config);
        if let Some(before) = woken {
            self.power_cycle();
            // QEMU answers reads of the BARs itself, so Linux sees no need to write them again.
            lock(&self.function.0.config).take_bars_from(&before);
            self.function.0.power_ups.fetch_add(1, Ordering::SeqCst);
        }
        self.function.update_intx();
    }

    fn power_cycle(&mut self) {
        self.function.reset_config();
        self.device.reset();
    }
}

impl<D: Device> ServerBackend for Backend<D> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        if self.function.is_absent() {
            data.fill(0xff);
        } else if region == VFIO_PCI_CONFIG_REGION_INDEX {
            self.device.configuration_accessed(offset, data.len(), None);
            lock(&self.function.0.config).read(offset as usize, data);
        } else if self.decodes(region as u8, offset) {
            self.read_bar(region as u8, offset, data);
        } else {
            data.fill(0xff);
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        if self.function.is_absent() {
            return Ok(());
        }
        if region == VFIO_PCI_CONFIG_REGION_INDEX {
            let value = data
                .iter()
                .rfold(0, |value, &byte| (value << 8) | u32::from(byte));
            self.device
                .configuration_accessed(offset, data.len(), Some(value));
            self.configure(offset as usize, data);
        } else if self.decodes(region as u8, offset) {
            self.write_bar(region as u8, offset, data);
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // Only RAM comes with a file. The rest, such as the BIOS, is no place for DMA.
        let Some(file) = file else { return Ok(()) };
        let access = Access {
            read: flags.contains(DmaMapFlags::READ),
            write: flags.contains(DmaMapFlags::WRITE),
        };
        let range = address..address.saturating_add(size);
        lock(&self.function.0.memory).map(range, file, offset, access)
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let range = if flags.contains(DmaUnmapFlags::UNMAP_ALL) {
            0..u64::MAX
        } else {
            address..address.saturating_add(size)
        };
        lock(&self.function.0.memory).unmap(range);
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.power_cycle();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        events: Vec<File>,
    ) -> io::Result<()> {
        lock(&self.function.0.interrupts).configure(index, flags, start, count, events);
        Ok(())
    }
}
