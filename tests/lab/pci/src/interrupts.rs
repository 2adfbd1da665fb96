// SPDX-License-Identifier: GPL-2.0

//! Interrupts, delivered through the event descriptors that QEMU hands over.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;

use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_SET_ACTION_MASK, VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD,
    VFIO_PCI_INTX_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX,
};

#[derive(Default)]
pub(crate) struct Interrupts {
    intx: Option<File>,
    intx_asserted: bool,
    /// Set with each signal. QEMU clears it at the guest's next access to a BAR, and a pin that
    /// is still asserted then signals again.
    intx_masked: bool,
    /// Present while MSI-X is on.
    msix: Option<MsiX>,
}

#[derive(Default)]
struct MsiX {
    vectors: BTreeMap<u32, File>,
    /// Messages for vectors that the guest has not yet unmasked for the first time.
    pending: BTreeSet<u32>,
}

fn signal(mut event: &File) {
    // This fails only if the counter is full, and then QEMU has a signal to read anyway.
    let _ = event.write_all(&1u64.to_ne_bytes());
}

impl Interrupts {
    /// Carries out `VFIO_USER_DEVICE_SET_IRQS`.
    pub(crate) fn configure(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        mut events: Vec<File>,
    ) {
        let trigger = flags & VFIO_IRQ_SET_ACTION_TRIGGER != 0;
        let with_events = flags & VFIO_IRQ_SET_DATA_EVENTFD != 0;
        match index {
            VFIO_PCI_INTX_IRQ_INDEX if trigger => {
                self.intx = events.pop();
                self.intx_masked = false;
            }
            VFIO_PCI_INTX_IRQ_INDEX if !with_events => {
                self.intx_masked = flags & VFIO_IRQ_SET_ACTION_MASK != 0;
            }
            VFIO_PCI_MSIX_IRQ_INDEX if trigger && with_events => {
                let msix = self.msix.get_or_insert_default();
                let range = start..start.saturating_add(count);
                msix.vectors.retain(|vector, _| !range.contains(vector));
                for (vector, event) in range.zip(events) {
                    if msix.pending.remove(&vector) {
                        signal(&event);
                    }
                    msix.vectors.insert(vector, event);
                }
            }
            VFIO_PCI_MSIX_IRQ_INDEX if trigger && count == 0 => self.msix = None,
            _ => {}
        }
        self.set_intx(self.intx_asserted);
    }

    pub(crate) fn set_intx(&mut self, asserted: bool) {
        self.intx_asserted = asserted;
        if let (Some(event), true) = (&self.intx, asserted && !self.intx_masked) {
            self.intx_masked = true;
            signal(event);
        }
    }

    pub(crate) fn msix_enabled(&self) -> bool {
        self.msix.is_some()
    }

    pub(crate) fn signal_msix(&mut self, vector: u16) {
        let Some(msix) = &mut self.msix else { return };
        match msix.vectors.get(&vector.into()) {
            Some(event) => signal(event),
            None => _ = msix.pending.insert(vector.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use vfio_bindings::bindings::vfio::VFIO_IRQ_SET_ACTION_UNMASK;
    use vmm_sys_util::tempfile::TempFile;

    /// Hands over a plain file in place of an event descriptor, and returns a count of signals.
    fn assign(interrupts: &mut Interrupts, index: u32, vector: u32) -> impl Fn() -> u64 + use<> {
        let file = TempFile::new().unwrap().into_file();
        let flags = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD;
        interrupts.configure(index, flags, vector, 1, vec![file.try_clone().unwrap()]);
        move || file.metadata().unwrap().len() / 8
    }

    #[test]
    fn intx_is_a_level() {
        let mut interrupts = Interrupts::default();
        let signals = assign(&mut interrupts, VFIO_PCI_INTX_IRQ_INDEX, 0);
        for (asserted, before, after) in [(true, 1, 2), (true, 2, 3), (false, 3, 3)] {
            interrupts.set_intx(asserted);
            assert_eq!(signals(), before);
            let unmask = VFIO_IRQ_SET_ACTION_UNMASK;
            interrupts.configure(VFIO_PCI_INTX_IRQ_INDEX, unmask, 0, 1, vec![]);
            assert_eq!(signals(), after);
        }
    }

    #[test]
    fn a_message_waits_for_its_vector() {
        let mut interrupts = Interrupts::default();
        let first = assign(&mut interrupts, VFIO_PCI_MSIX_IRQ_INDEX, 0);
        interrupts.signal_msix(1);
        let second = assign(&mut interrupts, VFIO_PCI_MSIX_IRQ_INDEX, 1);
        assert_eq!((first(), second()), (0, 1));
    }
}
