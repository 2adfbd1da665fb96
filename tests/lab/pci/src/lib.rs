// SPDX-License-Identifier: GPL-2.0

//! A PCI function that QEMU attaches through vfio-user.
//!
//! A model describes its function, gets a [`Function`] for DMA and interrupts, and hands
//! [`Function::serve`] a [`Device`] that answers accesses to the BARs.

mod config;
mod dma;
mod interrupts;
mod msix_table;
mod server;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use config::{Bar, Capability, Description};
pub use dma::DmaError;
use msix_table::MsixTable;

/// What lies behind a function's BARs. All calls come from the function's own thread, in the
/// guest's order. Writes are posted: the guest does not wait for them.
pub trait Device: Send + 'static {
    /// Fills `data`, which starts as zeros, from `offset` in BAR `bar`.
    fn read(&mut self, bar: u8, offset: u64, data: &mut [u8]);

    /// Takes a write of `data` at `offset` in BAR `bar`.
    fn write(&mut self, bar: u8, offset: u64, data: &[u8]);

    /// The guest reads or writes configuration space, which the function itself answers.
    fn configuration_accessed(&mut self, _offset: u64, _size: usize, _written: Option<u32>) {}

    /// The machine resets the function, or has gone away.
    fn reset(&mut self);

    /// The guest broke a rule of PCI; `cause` says which.
    fn violation(&mut self, cause: String);
}

/// A function's side of the bus: its configuration, DMA and interrupts.
///
/// Clones refer to the same function, and any thread may use them. No method calls the [`Device`].
#[derive(Clone)]
pub struct Function(Arc<Shared>);

struct Shared {
    description: Description,
    config: Mutex<config::Space>,
    memory: Mutex<dma::AddressSpace>,
    interrupts: Mutex<interrupts::Interrupts>,
    msix_table: Mutex<MsixTable>,
    absent: AtomicBool,
    power_ups: AtomicU64,
}

/// Locks `mutex`. Its data stays consistent even if a holder panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Function {
    /// A function in its power-on state.
    pub fn new(description: Description) -> Self {
        Self(Arc::new(Shared {
            config: Mutex::new(config::Space::new(&description)),
            memory: Mutex::default(),
            interrupts: Mutex::default(),
            msix_table: Mutex::new(MsixTable::new(&description)),
            absent: AtomicBool::new(false),
            power_ups: AtomicU64::new(0),
            description,
        }))
    }

    /// Reads guest memory at bus address `address`.
    pub fn dma_read(&self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.require_bus_master()?;
        lock(&self.0.memory).read(address, data)
    }

    /// Writes guest memory. The guest sees separate writes in order, so write an ownership flag
    /// with a call of its own, last.
    pub fn dma_write(&self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.require_bus_master()?;
        lock(&self.0.memory).write(address, data)
    }

    /// Whether the guest lets the function start DMA and send MSI-X messages.
    pub fn is_bus_master(&self) -> bool {
        !self.is_absent() && lock(&self.0.config).is_bus_master()
    }

    fn require_bus_master(&self) -> Result<(), DmaError> {
        self.is_bus_master()
            .then_some(())
            .ok_or(DmaError::NotBusMaster)
    }

    /// Whether the guest has turned MSI-X on.
    pub fn msix_enabled(&self) -> bool {
        lock(&self.0.interrupts).msix_enabled()
    }

    /// Sends an MSI-X message. Does nothing while MSI-X or bus mastering is off.
    pub fn signal_msix(&self, vector: u16) {
        if self.is_bus_master() {
            lock(&self.0.interrupts).signal_msix(vector);
        }
    }

    /// Sets the level of the INTx pin. The guest is interrupted for as long as it is asserted.
    pub fn set_intx(&self, asserted: bool) {
        lock(&self.0.config).set_interrupt_status(asserted);
        self.update_intx();
    }

    /// Whether the command register masks INTx.
    pub fn is_intx_disabled(&self) -> bool {
        lock(&self.0.config).is_intx_disabled()
    }

    fn update_intx(&self) {
        let config = lock(&self.0.config);
        lock(&self.0.interrupts).set_intx(config.drives_intx() && !self.is_absent());
    }

    /// The bus address that the guest gave BAR `bar`, or 0.
    pub fn bar_address(&self, bar: u8) -> u64 {
        lock(&self.0.config).bar_address(bar)
    }

    /// The largest read request, in bytes, that the PCI Express or PCI-X capability allows.
    pub fn read_request_size(&self) -> u32 {
        lock(&self.0.config).read_request_size()
    }

    /// Puts configuration space in its power-on state, as a chip that resets itself does.
    pub fn reset_config(&self) {
        *lock(&self.0.config) = config::Space::new(&self.0.description);
        *lock(&self.0.msix_table) = MsixTable::new(&self.0.description);
        self.update_intx();
    }

    /// How often the guest has brought the function back from D3hot.
    pub fn power_ups(&self) -> u64 {
        self.0.power_ups.load(Ordering::SeqCst)
    }

    /// Takes the function off the bus, or puts it back. While absent it reads as all ones,
    /// ignores writes, and neither interrupts nor does DMA.
    pub fn set_absent(&self, absent: bool) {
        self.0.absent.store(absent, Ordering::SeqCst);
        self.update_intx();
    }

    /// See [`Function::set_absent`].
    pub fn is_absent(&self) -> bool {
        self.0.absent.load(Ordering::SeqCst)
    }
}
