// SPDX-License-Identifier: GPL-2.0

//! A registered device, from one reset of its card to the next, and the watchdog over it.

use crate::{
    counters::Counter,
    params,
    transport::{card::Card, family::Family},
    verbs::Device,
};
use kernel::{
    debugfs::Scope,
    prelude::*,
    str::CString,
    sync::Arc,
    time::{Delta, Instant, Monotonic},
};
use rdma::{Identity, Registration};
use support::{new_work, work::Work};

/// How often the watchdog looks at a working card.
const INTERVAL: Delta = Delta::from_millis(500);
/// How often it looks for [`WARY_TIME`] after a lost interrupt. If they have stopped for good,
/// each command takes two looks, and removal may need thousands of commands.
const WARY_INTERVAL: Delta = Delta::from_millis(1);
const WARY_TIME: Delta = Delta::from_secs(10);
/// It reads the card's registers at every this many looks.
const LOOKS_PER_HEALTH_CHECK: u32 = 4;
/// How often it flushes requests in the place of a failed card, while there are any.
const FLUSH_INTERVAL: Delta = Delta::from_millis(10);
const IDLE_FLUSH_INTERVAL: Delta = Delta::from_millis(100);
/// How long sends may stay unanswered while the driver is letting go of the card.
const CLOSING_TIMEOUT: Delta = Delta::from_secs(3);

/// Notices what the card cannot report, and keeps the device's users from waiting for good.
struct Watchdog<F: Family> {
    device: Arc<Device<F>>,
    /// Replaces a failed card.
    recovery: Arc<Work>,
    looks: u32,
    /// When it last found an event whose interrupt had not come.
    last_rescue: Option<Instant<Monotonic>>,
    /// The commands and completion events so far, and since when that has been so.
    progress: ((usize, u64), Instant<Monotonic>),
}

impl<F: Family> Watchdog<F> {
    /// Returns the time until the next look.
    fn look(&mut self) -> Delta {
        let card = &self.device.hca.card;
        self.looks = self.looks.wrapping_add(1);
        if card.is_closing() || self.looks % LOOKS_PER_HEALTH_CHECK == 0 {
            card.check_health();
        }
        if card.has_failed() {
            return self.stand_in();
        }
        if self.device.interrupts.rescue() {
            self.last_rescue = Some(Instant::now());
        }

        // Unregistration waits for sends and flushes, which a card may have lost without a word. A slow
        // command is no such case: it has `cmd_timeout`.
        let progress = (
            card.finished_commands(),
            self.device.interrupts.completions(),
        );
        if progress != self.progress.0 || !card.is_closing() || card.is_busy() {
            self.progress = (progress, Instant::now());
        } else if self.progress.1.elapsed() >= CLOSING_TIMEOUT && self.device.interrupts.is_owed() {
            dev_warn!(
                card.device(),
                "removal makes no progress; stopping the adapter\n"
            );
            card.stop();
            return self.stand_in();
        }
        match self.last_rescue {
            Some(time) if time.elapsed() < WARY_TIME => WARY_INTERVAL,
            _ => INTERVAL,
        }
    }

    /// Does what a failed card no longer does, and asks for its reset.
    fn stand_in(&mut self) -> Delta {
        let card = &self.device.hca.card;
        if !card.is_closing() {
            let may_reset = params::CATAS_RESET_DISABLE.get() == 0;
            if self.device.ports.announce_failure() && !may_reset {
                dev_warn!(
                    card.device(),
                    "catas_reset_disable is set; the adapter stays stopped\n"
                );
            }
            if may_reset {
                self.recovery.queue();
            }
        }
        if self.device.interrupts.stand_in() {
            FLUSH_INTERVAL
        } else {
            IDLE_FLUSH_INTERVAL
        }
    }
}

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
        instance.greet();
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

        let mut watchdog = Watchdog {
            device: device.clone(),
            recovery: recovery.clone(),
            looks: 0,
            last_rescue: None,
            progress: ((0, 0), Instant::now()),
        };
        let work = instance.watchdog.clone();
        instance
            .watchdog
            .start(move || work.queue_after(watchdog.look()))?;
        instance.watchdog.queue_after(INTERVAL);
        Ok(instance)
    }

    #[inline(never)]
    fn greet(&self) {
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
        if card.counters.get(Counter::LostInterrupts) != 0 {
            card.use_events(false);
        }
    }
}
