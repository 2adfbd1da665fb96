// SPDX-License-Identifier: GPL-2.0

//! Driver for Mellanox InfiniHost InfiniBand adapters.
//!
//! What it knows of the hardware follows Linux's C driver `mthca`, written at Topspin
//! Communications, Cisco Systems, Mellanox Technologies, Sun Microsystems and Voltaire.
//!
//! It has three layers, and a lower one never calls a higher one:
//!
//! - [`transport`]: registers, firmware commands and the card's memory;
//! - [`objects`]: EQs, CQs, QPs, MRs and ports, each of which undoes itself when dropped;
//! - [`verbs`]: the answers to ib_core.
//!
//! All three use the layouts and rules in [`hw`]. Above them, [`instance`] is the registered
//! device, [`watchdog`] watches over its card, [`flusher`] completes what the card has lost, and
//! [`adapter`] resets it.
//! `Documentation/mthca.rst` is the manual.

mod adapter;
mod counters;
mod flusher;
mod hw;
mod instance;
mod objects;
mod params;
mod transport;
mod verbs;
mod watchdog;

use adapter::Adapter;
use hw::chip::Chip;
use kernel::{
    device::Core,
    driver,
    pci::{self, DeviceId, Vendor},
    prelude::*,
};
use support::pci::{Recovery, Verdict};

kernel::pci_device_table!(
    PCI_TABLE,
    Chip,
    [
        (DeviceId::from_id(Vendor::MELLANOX, 0x5a44), Chip::Tavor),
        (DeviceId::from_id(Vendor::TOPSPIN, 0x5a44), Chip::Tavor),
        (
            DeviceId::from_id(Vendor::MELLANOX, 0x6278),
            Chip::ArbelCompat
        ),
        (
            DeviceId::from_id(Vendor::TOPSPIN, 0x6278),
            Chip::ArbelCompat
        ),
        (DeviceId::from_id(Vendor::MELLANOX, 0x6282), Chip::Arbel),
        (DeviceId::from_id(Vendor::TOPSPIN, 0x6282), Chip::Arbel),
        (DeviceId::from_id(Vendor::MELLANOX, 0x6274), Chip::Sinai),
        (DeviceId::from_id(Vendor::TOPSPIN, 0x6274), Chip::Sinai),
        (DeviceId::from_id(Vendor::MELLANOX, 0x5e8c), Chip::Sinai),
        (DeviceId::from_id(Vendor::TOPSPIN, 0x5e8c), Chip::Sinai),
    ]
);

struct Driver;

impl pci::Driver for Driver {
    type IdInfo = Chip;
    type Data<'bound> = Adapter;

    const ID_TABLE: pci::IdTable<Chip> = &PCI_TABLE;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        chip: Option<&'bound Chip>,
    ) -> impl PinInit<Adapter, Error> + 'bound {
        let chip = *chip.ok_or(ENODEV)?;
        // SAFETY: This is `probe()`, and the adapter is its result.
        unsafe { Adapter::probe(pdev, chip) }
    }

    fn unbind<'bound>(_: &'bound pci::Device<Core<'_>>, adapter: Pin<&Adapter>) {
        adapter.remove();
    }
}

impl Recovery for Driver {
    fn error_detected(adapter: Pin<&Adapter>, is_lost: bool) -> Verdict {
        adapter.abandon();
        match is_lost {
            true => Verdict::Disconnect,
            false => Verdict::NeedReset,
        }
    }

    fn slot_reset(adapter: Pin<&Adapter>) -> Verdict {
        adapter.restore();
        Verdict::Recovered
    }

    fn resume(adapter: Pin<&Adapter>) {
        adapter.resume();
    }

    fn reset_prepare(adapter: Pin<&Adapter>) {
        adapter.release();
    }

    fn reset_done(adapter: Pin<&Adapter>) {
        adapter.resume();
    }

    fn suspend(adapter: Pin<&Adapter>) {
        adapter.suspend();
    }

    fn wake(adapter: Pin<&Adapter>) {
        adapter.resume();
    }

    fn shutdown(adapter: Pin<&Adapter>) {
        adapter.halt();
    }
}

#[pin_data]
struct Module {
    #[pin]
    _driver: driver::Registration<support::pci::Adapter<Driver>>,
}

impl kernel::InPlaceModule for Module {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        params::correct();
        try_pin_init!(Self { _driver <- driver::Registration::new(c"ib_mthca", module) })
    }
}

fn this_module() -> &'static ThisModule {
    kernel::module::this_module::<LocalModule>()
}

module! {
    type: Module,
    name: "ib_mthca",
    description: "Mellanox InfiniHost InfiniBand adapter driver, in Rust",
    license: "GPL",
}
