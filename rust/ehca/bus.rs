// SPDX-License-Identifier: GPL-2.0

//! The buses on which an adapter is found.

use crate::{adapter::Adapter, transport};
use kernel::{device::Core, prelude::*};

pub(crate) struct Driver;

#[cfg(CONFIG_IBMEBUS)]
kernel::of_device_table!(OF_TABLE, (), [(kernel::of::DeviceId::new(c"IBM,lhca"), ())]);

#[cfg(CONFIG_IBMEBUS)]
impl kernel::platform::Driver for Driver {
    type IdInfo = ();
    type Data<'bound> = Adapter;
    const OF_ID_TABLE: Option<kernel::of::IdTable<()>> = Some(&OF_TABLE);

    fn probe<'bound>(
        pdev: &'bound kernel::platform::Device<Core<'_>>,
        _: Option<&'bound ()>,
    ) -> impl PinInit<Adapter, Error> + 'bound {
        // SAFETY: The result is the driver's data, which unbinding drops.
        unsafe { Adapter::new(transport::pseries::open(pdev)?) }
    }
}

#[cfg(CONFIG_IBMEBUS)]
impl support::ibmebus::Driver for Driver {
    fn shutdown(this: Pin<&Adapter>) {
        this.shut_down();
    }
}

#[cfg(ehca_mailbox)]
kernel::pci_device_table!(
    PCI_TABLE,
    (),
    [(
        kernel::pci::DeviceId::from_id(support::pci::vendor(0x1234), 0xeca0),
        ()
    )]
);

#[cfg(ehca_mailbox)]
impl kernel::pci::Driver for Driver {
    type IdInfo = ();
    type Data<'bound> = Adapter;
    const ID_TABLE: kernel::pci::IdTable<()> = &PCI_TABLE;

    fn probe<'bound>(
        pdev: &'bound kernel::pci::Device<Core<'_>>,
        _: Option<&'bound ()>,
    ) -> impl PinInit<Adapter, Error> + 'bound {
        // SAFETY: The result is the driver's data, which unbinding drops.
        unsafe { Adapter::new(transport::mailbox::open(pdev)?) }
    }
}

/// The mailbox stands for the GX bus, which has shutdown but neither error recovery nor sleep.
#[cfg(ehca_mailbox)]
impl support::pci::Recovery for Driver {
    fn error_detected(_: Pin<&Adapter>, _: bool) -> support::pci::Verdict {
        support::pci::Verdict::Disconnect
    }

    fn slot_reset(_: Pin<&Adapter>) -> support::pci::Verdict {
        support::pci::Verdict::Disconnect
    }

    fn resume(_: Pin<&Adapter>) {}

    fn suspend(_: Pin<&Adapter>) {}

    fn wake(_: Pin<&Adapter>) {}

    fn shutdown(this: Pin<&Adapter>) {
        this.shut_down();
    }
}
