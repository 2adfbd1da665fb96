// SPDX-License-Identifier: GPL-2.0

//! The adapter's way to its guest's memory and interrupts.

/// The lowest interrupt source token.
pub const FIRST_SOURCE: u32 = 0x1000;
/// How many tokens there are, and so how many event queues there can be.
pub const SOURCES: u16 = 4;

/// Why guest memory could not be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessError {
    /// There is no memory at the address, which is the driver's fault.
    NoMemory,
    /// The guest has cut the adapter off, as it may.
    Detached,
}

/// The guest that owns the adapter. No method may block or call the model.
pub trait Partition: Send + 'static {
    /// Reads memory at a guest physical address.
    fn read(&self, address: u64, data: &mut [u8]) -> Result<(), AccessError>;

    /// Writes memory. The guest must see separate writes in order.
    fn write(&self, address: u64, data: &[u8]) -> Result<(), AccessError>;

    /// Raises the interrupt with the token [`FIRST_SOURCE`] + `source`.
    fn interrupt(&self, source: u16);
}

/// A [`Partition`], and the rules that its driver has broken since they were last reported.
pub(crate) struct Bus {
    pub partition: Box<dyn Partition>,
    pub violations: Vec<String>,
    /// Those that no lie of the model's can have caused.
    pub inexcusable: Vec<String>,
}

impl Bus {
    pub fn violation(&mut self, cause: impl Into<String>) {
        self.violations.push(cause.into());
    }

    /// `what` names the memory in the violation, if it is missing.
    pub fn read(&mut self, what: &str, address: u64, data: &mut [u8]) -> Result<(), AccessError> {
        let outcome = self.partition.read(address, data);
        self.judge(what, address, outcome)
    }

    pub fn write(&mut self, what: &str, address: u64, data: &[u8]) -> Result<(), AccessError> {
        let outcome = self.partition.write(address, data);
        self.judge(what, address, outcome)
    }

    /// Whether the guest has memory at an address.
    pub fn is_memory(&self, address: u64) -> bool {
        self.partition.read(address, &mut [0]) != Err(AccessError::NoMemory)
    }

    fn judge(
        &mut self,
        what: &str,
        address: u64,
        outcome: Result<(), AccessError>,
    ) -> Result<(), AccessError> {
        if outcome == Err(AccessError::NoMemory) {
            self.violation(format!(
                "{what} at {address:#x} is not in the guest's memory"
            ));
        }
        outcome
    }
}
