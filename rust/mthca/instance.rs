// SPDX-License-Identifier: GPL-2.0

//! A registered device, from one reset of its card to the next.

use crate::{
    transport::{card::Card, family::Family},
    verbs::Device,
    watchdog,
};
use kernel::{debugfs::Scope, prelude::*, str::CString, sync::Arc};
use rdma::{Identity, Registration};
use support::{new_work, work::Work};

/// An [`Instance`] of either family.
pub(crate) trait Running: Send + Sync {
    fn card(&self) -> &Card;
}

/// A device that ib_core knows.
pub(crate) struct Instance<F: Family> {
    registration: Option<Registration<Device<F>>>,
    watchdog: Arc<Work>,
    files: Pin<KBox<Scope<Arc<Device<F>>>>>,
}

impl<F: Family> Instance<F> {
    /// Brings up and registers a card that has just been reset.
    ///
    /// # Safety
    ///
    /// The caller drops the result before the driver is unbound from the card.
    #[inline(never)]
    pub(crate) unsafe fn start(
        card: &Arc<Card>,
        recovery: &Arc<Work>,
        identity: &Identity,
    ) -> Result<KBox<dyn Running>> {
        let device = Device::<F>::new(card)?;
        // The core's clients use the card from within registration, so the watchdog comes first.
        let mut instance = Self::watch(&device, recovery)?;
        // SAFETY: The instance owns the registration, and the caller drops that in time.
        instance.registration = Some(unsafe { device.register(crate::this_module(), identity) }?);
        if card.has_failed() {
            return Err(EIO);
        }
        card.finish_starting();
        instance.log_ready();
        Ok(instance)
    }

    /// Makes all of the instance but its registration.
    #[inline(never)]
    fn watch(device: &Arc<Device<F>>, recovery: &Arc<Work>) -> Result<KBox<Self>> {
        let card = &device.hca.card;
        let name = CString::try_from_fmt(fmt!("ib_mthca-{}", card.device().name()))?;
        let files = Scope::dir(device.clone(), &name, |device, directory| {
            directory.read_callback_file(c"eqs", device, &|device, f| device.interrupts.show(f));
            directory.read_callback_file(c"firmware", device, &|device, f| {
                device.hca.card.show_state(f)
            });
            directory.read_callback_file(c"commands", device, &|device, f| {
                device.hca.card.show_commands(f)
            });
        });
        let instance = Self {
            registration: None,
            watchdog: Arc::pin_init(new_work!("mthca::watchdog"), GFP_KERNEL)?,
            files: KBox::pin_init(files, GFP_KERNEL)?,
        };
        let instance = KBox::new(instance, GFP_KERNEL)?;

        watchdog::start(&instance.watchdog, device, recovery)?;
        Ok(instance)
    }

    #[inline(never)]
    fn log_ready(&self) {
        let (card, version) = (self.card(), self.files.hca.firmware_version);
        dev_info!(
            card.device(),
            "{}, firmware {}.{}.{}, Rust driver {}\n",
            card.chip.name(),
            version.0,
            version.1,
            version.2,
            support::version()
        );
    }
}

impl<F: Family> Running for Instance<F> {
    fn card(&self) -> &Card {
        &self.files.hca.card
    }
}

impl<F: Family> Drop for Instance<F> {
    fn drop(&mut self) {
        let card = self.card();
        card.check_health();
        if card.has_failed() {
            self.files.ports.announce_failure();
        }
        card.begin_closing();
        self.watchdog.queue();
        self.registration = None;
        self.watchdog.stop();

        // Nothing rescues the last commands. A sound card gets them by event, as from the C driver.
        let card = self.card();
        if card.counters.lost_interrupts.get() != 0 {
            card.use_events(false);
        }
    }
}
