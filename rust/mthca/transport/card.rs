// SPDX-License-Identifier: GPL-2.0

//! The card for as long as the driver is bound: its resets, and the ends of its epochs.

use super::{
    channel::{Channel, Epoch},
    command::Commands,
    dump::{log_header, Replies},
    health::ErrorBuffer,
    reset::{mask_intx, reset},
};
use crate::{
    counters::Counters,
    hw::{chip::Chip, firmware::REGISTER_SPACE},
    params,
};
use kernel::{
    device::{Bound, Device},
    fmt, new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use support::{
    inline::InlineAtomic,
    mmio::Mmio,
    new_irq_lock, new_work,
    pci::{Bar, Capability, Function},
    sync::IrqLock,
    work::{ReclaimQueue, Work},
};

/// The BAR with the control registers.
pub(crate) const REGISTER_BAR: u32 = 0;
/// The BAR with one page of doorbells for each user (UAR).
pub(crate) const UAR_BAR: u32 = 2;
/// The BAR with the card's own memory, unless that is hidden.
pub(crate) const MEMORY_BAR: u32 = 4;

/// The value of [`Card::live`] and [`Card::ready`] while there is no epoch.
const STOPPED: u32 = u32::MAX;

pub(crate) type Registers = Mmio<REGISTER_SPACE>;

/// Logs like `dev_info!` if the parameter `debug_level` is set.
macro_rules! trace {
    ($card:expr, $($message:tt)*) => {
        if $crate::params::DEBUG_LEVEL.get() != 0 {
            ::kernel::dev_info!($card.device(), $($message)*);
        }
    };
}
pub(crate) use trace;

/// How an epoch has ended.
#[derive(Clone, Copy)]
pub(crate) struct Loss {
    /// Something was wrong with the card.
    pub(crate) is_fault: bool,
    /// The verbs were using the card, so their callers must be told.
    pub(crate) was_ready: bool,
}

/// What changes when the card is stopped or started.
#[derive(Default)]
struct Lifecycle {
    epochs: u32,
    /// The end of the last epoch, until recovery has taken note of it.
    loss: Option<Loss>,
    /// The PCI function is being reset, suspended or shut down, so no epoch may begin.
    is_held: bool,
    /// The firmware may hold addresses of the host's memory.
    needs_reset: bool,
}

/// The card. It is in one of three states:
///
/// - **stopped**: it cannot reach memory, and every command fails at once;
/// - **live**: it has been reset, and takes the commands of that [`Epoch`];
/// - **ready**: it is live, and has all of the kernel's objects.
#[pin_data(PinnedDrop)]
pub(crate) struct Card {
    /// The epoch while the card is live. `ready` has the same value once it is ready.
    live: Atomic<u32>,
    ready: Atomic<u32>,
    pub(crate) chip: Chip,
    pub(crate) counters: Counters,
    pub(crate) function: Arc<Function>,
    pub(super) registers: Registers,
    #[pin]
    pub(super) commands: Commands,
    /// Taken before a command slot.
    #[pin]
    pub(super) replies: Mutex<KBox<Replies>>,
    pub(super) error_buffer: ErrorBuffer,
    #[pin]
    lifecycle: IrqLock<Lifecycle>,
    /// Set while the device is being unregistered.
    is_closing: Atomic<bool>,
    /// Brings a stopped card back.
    #[pin]
    pub(crate) recovery: Work,
    /// Completes requests that the card never will.
    #[pin]
    pub(crate) flusher: Work,
}

impl Card {
    /// Takes over a card, which counts as stopped until [`Self::restart`].
    #[inline(never)]
    pub(crate) fn new(function: &Arc<Function>, chip: Chip) -> Result<Arc<Self>> {
        let registers = map_registers(function).inspect_err(|_| log_header(function))?;
        let replies = KBox::init(pin_init::init_array_from_fn(|_| None), GFP_KERNEL)?;
        let card = try_pin_init!(Self {
            live: Atomic::new(STOPPED),
            ready: Atomic::new(STOPPED),
            chip,
            counters: Counters::new(),
            function: function.clone(),
            registers,
            commands <- Commands::new(function.device())?,
            replies <- new_mutex!(replies, "mthca::Card::replies"),
            error_buffer: ErrorBuffer::new(),
            lifecycle <- new_irq_lock!(Lifecycle::default(), "mthca::Card::lifecycle"),
            is_closing: Atomic::new(false),
            recovery <- new_work!("mthca::recovery", Some(ReclaimQueue::new(c"mthca_reset")?)),
            flusher <- new_work!("mthca::flusher", Some(ReclaimQueue::new(c"mthca_flush")?)),
        });
        Arc::pin_init(card, GFP_KERNEL)
    }

    pub(crate) fn device(&self) -> &Device<Bound> {
        self.function.device()
    }

    /// Whether the card is live in `epoch`.
    ///
    /// A caller that holds a spinlock may go on to touch the BARs: [`Self::quiesce`] waits for it.
    pub(crate) fn is_in(&self, epoch: Epoch) -> bool {
        self.live.load_acquire() == epoch.0
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.live.load_acquire() == STOPPED
    }

    pub(crate) fn channel(&self, epoch: Epoch) -> Channel<'_> {
        Channel { card: self, epoch }
    }

    fn channel_of(&self, state: &Atomic<u32>) -> Channel<'_> {
        match state.load_acquire() {
            STOPPED => self.channel(Epoch::NEVER),
            epoch => self.channel(Epoch(epoch)),
        }
    }

    /// The channel of the present epoch. It is a dead one if the card is stopped.
    pub(crate) fn live_channel(&self) -> Channel<'_> {
        self.channel_of(&self.live)
    }

    /// The channel for verbs. It is a dead one unless the card is ready.
    pub(crate) fn ready_channel(&self) -> Channel<'_> {
        self.channel_of(&self.ready)
    }

    /// Turns bus mastering and INTx off. The card can then write no EQE for an interrupt, and its
    /// line may be shared. A card that was off the bus has missed this, and needs it again when it
    /// returns.
    pub(crate) fn cut_off(&self) {
        self.function.clear_master();
        mask_intx(self.function.config());
    }

    /// Ends the epoch, because of `fault` if there is one.
    fn end_epoch(&self, lifecycle: &mut Lifecycle, fault: Option<fmt::Arguments<'_>>) {
        if self.is_stopped() {
            return;
        }
        self.cut_off();
        lifecycle.loss = Some(Loss {
            is_fault: fault.is_some(),
            was_ready: self.ready.read_once() != STOPPED,
        });
        self.ready.store_release(STOPPED);
        self.live.store_release(STOPPED);
        if let Some(cause) = fault {
            dev_err!(self.device(), "fatal error: {cause}\n");
            self.counters.fatal_errors.bump();
        }
        self.commands.abandon();
        self.flusher.queue();
        self.recovery.queue();
    }

    /// Stops a card with which nothing is wrong. The effect is that of [`Channel::fail`].
    pub(crate) fn stop(&self) {
        self.end_epoch(&mut self.lifecycle.lock(), None);
    }

    /// Sets whether the PCI function is being reset, suspended or shut down. If so, the card stops,
    /// and stays stopped.
    pub(crate) fn set_held(&self, is_held: bool) {
        let mut lifecycle = self.lifecycle.lock();
        lifecycle.is_held = is_held;
        if is_held {
            self.end_epoch(&mut lifecycle, None);
        }
    }

    pub(crate) fn is_held(&self) -> bool {
        self.lifecycle.lock().is_held
    }

    /// Keeps a new epoch from beginning, and stops a card that is being recovered. Unlike
    /// [`Self::set_held`], it lets a card that is ready go on working.
    pub(crate) fn forbid_recovery(&self) {
        let mut lifecycle = self.lifecycle.lock();
        lifecycle.is_held = true;
        if self.ready.read_once() == STOPPED {
            self.end_epoch(&mut lifecycle, None);
        }
    }

    /// Notes that a failed start has been undone. If the card is still live, it has given all
    /// memory back, and needs no reset.
    pub(crate) fn note_undone(&self) {
        let mut lifecycle = self.lifecycle.lock();
        lifecycle.needs_reset &= self.is_stopped();
    }

    /// Returns how the last epoch has ended, to the first caller only.
    pub(crate) fn take_loss(&self) -> Option<Loss> {
        self.lifecycle.lock().loss.take()
    }

    /// Sleeps until no verb is left that has seen the stopped card as live, and may touch its BARs.
    pub(crate) fn quiesce(&self) {
        self.commands.quiesce();
        support::sync::synchronize_rcu();
    }

    pub(crate) fn is_on_bus(&self) -> bool {
        !self.function.is_offline() && self.function.is_present()
    }

    /// Makes a stopped card forget all that it was given, which also takes its links down.
    pub(crate) fn wipe(&self) -> Result {
        self.function.clear_master();
        reset(&self.function, &self.registers, self.chip)?;
        self.lifecycle.lock().needs_reset = false;
        Ok(())
    }

    /// Resets a stopped card, and only then lets it reach memory: until the reset it may hold
    /// addresses that have long been freed. Returns the channel of the new epoch.
    #[inline(never)]
    pub(crate) fn restart(&self) -> Result<Channel<'_>> {
        self.wipe()?;
        if params::TUNE_PCI.get() != 0 {
            tune(&self.function)
                .inspect_err(|_| dev_err!(self.device(), "cannot raise the read request size\n"))?;
        }
        self.error_buffer.ignore();
        self.commands.restart();

        let mut lifecycle = self.lifecycle.lock();
        if lifecycle.is_held {
            return Err(EBUSY);
        }
        self.function.set_master();
        lifecycle.needs_reset = true;
        lifecycle.epochs = lifecycle.epochs % (STOPPED - 1) + 1;
        self.live.store_release(lifecycle.epochs);
        Ok(self.channel(Epoch(lifecycle.epochs)))
    }

    /// Says whether the device is being unregistered.
    pub(crate) fn set_closing(&self, is_closing: bool) {
        self.is_closing.store(is_closing, Relaxed);
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.is_closing.load(Relaxed)
    }
}

impl Channel<'_> {
    /// Stops the card and logs why, unless the epoch is over already. Works in any context.
    ///
    /// On return the card cannot reach what it was lent in this epoch, so that may be freed.
    #[cold]
    pub(crate) fn fail(self, cause: fmt::Arguments<'_>) {
        let mut lifecycle = self.card.lifecycle.lock();
        if self.is_live() {
            self.card.end_epoch(&mut lifecycle, Some(cause));
        }
    }

    /// Lets the verbs use the card.
    pub(crate) fn set_ready(self) -> Result {
        let _lifecycle = self.card.lifecycle.lock();
        self.check()?;
        self.card.ready.store_release(self.epoch.0);
        Ok(())
    }
}

#[pinned_drop]
impl PinnedDrop for Card {
    fn drop(self: Pin<&mut Self>) {
        self.function.clear_master();
        // Firmware that was never closed still holds addresses of freed memory, and the next
        // driver may turn bus mastering on before it resets the card. The C driver does.
        let needs_reset = self.lifecycle.lock().needs_reset;
        if needs_reset && self.is_stopped() && self.is_on_bus() {
            // A failure is logged, and nothing more can be done about it.
            let _ = self.wipe();
        }
    }
}

/// Where an `address` that the firmware gives is in `bar`. The card may see the bus differently,
/// so only the low bits count.
pub(super) fn offset_in(bar: Bar, address: u64) -> u64 {
    address & bar.len.wrapping_sub(1)
}

/// Checks the BARs, and returns the card's registers.
#[inline(never)]
fn map_registers(function: &Arc<Function>) -> Result<Registers> {
    let dev = function.device();
    let size = function.bar(REGISTER_BAR).map_or(0, |bar| bar.len);
    if size != REGISTER_SPACE as u64 {
        dev_err!(dev, "BAR0 has {size:#x} bytes of memory space, not 1 MiB\n");
        return Err(ENODEV);
    }
    if function.bar(UAR_BAR).is_none() {
        dev_err!(dev, "BAR2, which holds the doorbells, is missing\n");
        return Err(ENODEV);
    }
    function.map(REGISTER_BAR, 0, REGISTER_SPACE)
}

fn tune(function: &Function) -> Result {
    let has = |capability| function.config().find_capability(capability).is_some();
    if has(Capability::PciX) {
        function.maximize_pcix_read_count()?;
    }
    if has(Capability::Express) {
        function.set_read_request_size(4096)?;
    }
    Ok(())
}
