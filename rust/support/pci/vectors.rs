// SPDX-License-Identifier: GPL-2.0

//! The interrupt vectors of a function.

use super::Function;
use crate::{bindings, irq::Line};
use kernel::{error::to_result, prelude::*, sync::Arc};

/// How a function signals interrupts.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum VectorKind {
    /// One pin, which other devices may share.
    Intx = bindings::PCI_IRQ_INTX,
    /// MSI-X messages.
    MsiX = bindings::PCI_IRQ_MSIX,
}

/// Allocated vectors. They are freed when this and every [`Line`] from it are gone.
///
/// # Invariants
///
/// This value owns the vectors of `function`.
pub struct Vectors {
    function: Arc<Function>,
    kind: VectorKind,
    count: u32,
}

impl Vectors {
    /// Allocates from `min` to `max` vectors, or fails with [`EBUSY`] if the function has some.
    pub fn new(
        function: &Arc<Function>,
        kind: VectorKind,
        min: u32,
        max: u32,
    ) -> Result<Arc<Self>> {
        function.claim_vectors()?;
        let raw = function.config.as_raw();
        // SAFETY: The function is enabled, and has no vectors.
        let count = unsafe { bindings::pci_alloc_irq_vectors(raw, min, max, kind as u32) };
        to_result(count).inspect_err(|_| function.release_vectors())?;
        // INVARIANT: The allocation has succeeded.
        let vectors = Self {
            function: function.clone(),
            kind,
            count: count.unsigned_abs(),
        };
        Ok(Arc::new(vectors, GFP_KERNEL)?)
    }

    /// Their kind.
    pub fn kind(&self) -> VectorKind {
        self.kind
    }

    /// How many there are.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Vector number `index`.
    pub fn line(self: &Arc<Self>, index: u32) -> Result<Line> {
        // SAFETY: The device is valid, and the callee checks the index.
        let number = unsafe { bindings::pci_irq_vector(self.function.config.as_raw(), index) };
        to_result(number)?;
        // SAFETY: The vector stays allocated while the line holds `self`.
        let mut line = unsafe { Line::new(number.unsigned_abs(), self.kind == VectorKind::Intx) };
        line.vectors = Some(self.clone());
        Ok(line)
    }
}

impl Drop for Vectors {
    fn drop(&mut self) {
        // SAFETY: The vectors are ours, and none has a handler, as its line would hold `self`.
        unsafe { bindings::pci_free_irq_vectors(self.function.config.as_raw()) };
        self.function.release_vectors();
    }
}
