// SPDX-License-Identifier: GPL-2.0

//! One PCI function, from probe to unbind, through any number of resets.
//!
//! Each adapter has its own lock and its own work, so a dead card never holds another up.

use crate::{
    counters::Counters,
    hw::{
        backoff::Backoff,
        chip::{Chip, Mode},
    },
    instance::{Instance, Running},
    transport::{
        card::Card,
        family::{MemFree, Tavor},
        now_ms,
    },
};
use kernel::{
    device::Core,
    dma::{Device as _, DmaMask},
    new_mutex, pci,
    prelude::*,
    sizes::SZ_1G,
    sync::{Arc, Mutex},
    time::Delta,
};
use rdma::Identity;
use support::{
    new_work,
    pci::Function,
    work::{on_worker, Work},
};

/// How often a card that does not come back is tried, and how far apart.
const ATTEMPTS: u32 = 3;
const RETRY_DELAY: Delta = Delta::from_secs(2);

enum State {
    Up(KBox<dyn Running>),
    /// Waiting for recovery, which has failed this many times.
    Down {
        failures: u32,
    },
    /// Waiting for its turn, having failed too often.
    Paused,
    /// The platform or the unbinding has the function, or the machine is asleep.
    Released,
}

#[pin_data]
struct Shared {
    #[pin]
    state: Mutex<KBox<State>>,
    /// Taken after `state`.
    #[pin]
    backoff: Mutex<Backoff>,
    recovery: Arc<Work>,
    counters: Arc<Counters>,
    identity: Identity,
    function: Arc<Function>,
    chip: Chip,
}

impl Shared {
    /// Resets the card, and registers it.
    fn start(&self, state: &mut State) -> Result {
        let card = Card::new(&self.function, self.chip, &self.counters)?;
        // SAFETY: The instance goes into `state`, which `Adapter::drop` empties for good.
        let started = unsafe {
            match self.chip.mode() {
                Mode::Tavor => Instance::<Tavor>::start(&card, &self.recovery, &self.identity),
                Mode::MemFree => Instance::<MemFree>::start(&card, &self.recovery, &self.identity),
            }
        };
        *state = State::Up(started.inspect_err(|_| card.log_state())?);
        Ok(())
    }

    fn restore(&self) {
        if !self.function.is_offline() && self.function.is_present() {
            self.function.restore_state();
        }
    }

    /// Replaces a card that has failed.
    fn recover(&self) {
        let dev = self.function.device();
        let mut state = self.state.lock();
        let failures = match &**state {
            State::Up(instance) if instance.card().has_failed() => {
                instance.card().log_state();
                self.backoff.lock().note_failure(now_ms());
                0
            }
            State::Down { failures } if *failures < ATTEMPTS => *failures,
            State::Paused => 0,
            _ => return,
        };
        let was_paused = matches!(**state, State::Paused);
        // This unregisters the device, which may take a while.
        **state = State::Paused;

        let seconds = self.backoff.lock().pause(now_ms()).div_ceil(1000);
        if seconds != 0 {
            if !was_paused {
                dev_warn!(
                    dev,
                    "the adapter fails too often; its next reset is in {seconds} s\n"
                );
            }
            return self.recovery.queue_after(Delta::from_secs(seconds as i64));
        }

        let failures = failures + 1;
        **state = State::Down { failures };
        dev_info!(dev, "resetting the adapter\n");
        self.counters.resets.bump();
        // The fault, or a reset that did not finish, may have wiped the BARs.
        self.restore();
        match self.start(&mut state) {
            Ok(()) => dev_info!(dev, "the adapter has recovered\n"),
            Err(_) if failures < ATTEMPTS => self.recovery.queue_after(RETRY_DELAY),
            Err(error) => dev_err!(
                dev,
                "recovery has failed ({error:?}); rebind the driver to retry\n"
            ),
        }
    }
}

/// The driver's data for one PCI function.
pub(crate) struct Adapter(Arc<Shared>);

impl Adapter {
    /// Takes the function over, and registers its device.
    ///
    /// # Safety
    ///
    /// The caller is the driver's `probe()` for `pdev`, and the result becomes the driver's data.
    pub(crate) unsafe fn probe(pdev: &pci::Device<Core<'_>>, chip: Chip) -> Result<Self> {
        // SAFETY: Nothing has been allocated or mapped for the device yet.
        unsafe {
            pdev.dma_set_mask_and_coherent(DmaMask::new::<64>())?;
            pdev.dma_set_max_seg_size(SZ_1G as u32);
        }
        // SAFETY: Only `Shared`, what is in its `state` and the device's objects refer to the
        // function. Dropping the adapter, here on failure or else at unbind, drops the first two,
        // and with them the registration, which destroys even the objects that clients leak.
        let function = unsafe { Function::enable(pdev, c"ib_mthca") }
            .inspect_err(|_| dev_err!(pdev, "cannot enable the adapter and reserve its BARs\n"))?;
        function.clear_master();
        function.save_state()?;

        let state = KBox::new(State::Released, GFP_KERNEL)?;
        let recovery = Arc::pin_init(new_work!("mthca::recovery"), GFP_KERNEL)?;
        let counters = Arc::new(Counters::new(), GFP_KERNEL)?;
        let identity = Identity::new()?;
        let shared = pin_init!(Shared {
            state <- new_mutex!(state, "mthca::Adapter"),
            backoff <- new_mutex!(Backoff::default(), "mthca::Adapter::backoff"),
            recovery,
            counters,
            identity,
            function,
            chip,
        });
        let adapter = Self(Arc::pin_init(shared, GFP_KERNEL)?);

        let shared = adapter.0.clone();
        adapter.0.recovery.start(move || shared.recover())?;
        // Registration goes deep: through ib_core and its clients, and back into the driver.
        let shared = adapter.0.clone();
        on_worker(move || shared.start(&mut shared.state.lock()))?;
        Ok(adapter)
    }

    /// Unregisters the device and lets go of the card, until [`Self::resume`].
    pub(crate) fn release(&self) {
        **self.0.state.lock() = State::Released;
    }

    /// Like [`Self::release`], when the platform has found the card broken.
    pub(crate) fn abandon(&self) {
        let mut state = self.0.state.lock();
        if let State::Up(instance) = &**state {
            instance
                .card()
                .fail(fmt!("the platform has detected a PCI error"));
            self.0.backoff.lock().note_failure(now_ms());
        }
        **state = State::Released;
    }

    /// Ends all DMA for good, without waiting for the device's users.
    pub(crate) fn halt(&self) {
        self.0.recovery.stop();
        if let State::Up(instance) = &**self.0.state.lock() {
            instance.card().begin_closing();
            instance.card().stop();
        }
    }

    /// Puts the configuration space back after the platform has reset the slot.
    pub(crate) fn restore(&self) {
        self.0.function.restore_state();
    }

    /// Brings the device back, in the background.
    pub(crate) fn resume(&self) {
        let mut state = self.0.state.lock();
        if matches!(**state, State::Released) {
            **state = State::Down { failures: 0 };
            self.0.recovery.queue();
        }
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        self.0.recovery.stop();
        self.release();
    }
}
