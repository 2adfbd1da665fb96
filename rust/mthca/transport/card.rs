// SPDX-License-Identifier: GPL-2.0

//! The card from one reset to the next, and its health.

use super::{command::Commands, reset::reset};
use crate::{
    counters::{Counter, Counters},
    hw::{
        chip::Chip,
        command::Opcode,
        firmware::{catastrophe, Firmware, Limits, Nonsense, REGISTER_SPACE},
        profile::{Profile, Unfit},
    },
    params,
};
use core::ops::Range;
use kernel::{
    device::{Bound, Device},
    fmt,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Full},
        Arc, SetOnce,
    },
};
use support::{
    mmio::Mmio,
    pci::{Bar, Capability, Function},
    sync::Word,
};

/// The BAR with the control registers.
pub(crate) const REGISTER_BAR: u32 = 0;
/// The BAR with one page of doorbells for each user (UAR).
pub(crate) const UAR_BAR: u32 = 2;
/// The BAR with the card's own memory, unless that is hidden.
pub(crate) const MEMORY_BAR: u32 = 4;

/// The most words of the error buffer that are watched.
const ERROR_WORDS: usize = 64;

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

/// A card that has been reset and takes commands.
///
/// A card that has [failed](Self::fail) stays so. Recovery starts over with a new `Card`.
#[pin_data(PinnedDrop)]
pub(crate) struct Card {
    pub(crate) chip: Chip,
    pub(crate) counters: Arc<Counters>,
    pub(crate) function: Arc<Function>,
    pub(super) registers: Registers,
    #[pin]
    pub(super) commands: Commands,
    /// The offsets of the error buffer's words.
    error_buffer: SetOnce<Range<usize>>,
    /// Set by the first call of [`Self::fail`], which alone reports the failure.
    condemned: Atomic<u32>,
    /// Set once the card can no longer reach memory.
    failed: Word,
}

impl Card {
    /// Resets the card, and only then lets it reach memory: until the reset it may hold addresses
    /// that have long been freed.
    pub(crate) fn new(
        function: &Arc<Function>,
        chip: Chip,
        counters: &Arc<Counters>,
    ) -> Result<Arc<Self>> {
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

        let registers = function.map(REGISTER_BAR, 0, REGISTER_SPACE)?;
        function.clear_master();
        reset(function, &registers, chip)?;
        if params::TUNE_PCI.get() != 0 {
            tune(function)
                .inspect_err(|_| dev_err!(dev, "cannot raise the read request size\n"))?;
        }

        let card = try_pin_init!(Self {
            chip,
            counters: counters.clone(),
            function: function.clone(),
            registers,
            commands <- Commands::new(dev),
            error_buffer: SetOnce::new(),
            condemned: Atomic::new(0),
            failed: Word::new(0),
        });
        Arc::pin_init(card, GFP_KERNEL).inspect(|_| function.set_master())
    }

    #[inline]
    pub(crate) fn device(&self) -> &Device<Bound> {
        self.function.device()
    }

    /// Whether the card has been given up.
    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.failed.load() != 0
    }

    /// Gives the card up, and logs why. Works in any context.
    ///
    /// On return the card cannot reach memory, so whatever it was lent may be freed, and every
    /// command fails at once.
    #[cold]
    pub(crate) fn fail(&self, cause: fmt::Arguments<'_>) {
        if self.has_failed() {
            return;
        }
        if self.condemned.xchg(1, Full) == 0 {
            dev_err!(self.device(), "fatal error: {cause}\n");
            self.counters.count(Counter::FatalErrors);
        }
        self.stop();
    }

    /// Like [`Self::fail`], for when nothing is wrong with the card.
    pub(crate) fn stop(&self) {
        self.function.clear_master();
        self.failed.store(1);
        self.commands.wake_all();
    }

    /// Fails the card if it has left the bus or filled its error buffer.
    pub(crate) fn check_health(&self) {
        if self.has_failed() {
            return;
        }
        if self.function.is_offline() || self.reads_all_ones() {
            return self.fail(fmt!("the adapter does not answer on the bus"));
        }
        let words = || {
            let offsets = self.error_buffer.as_ref().cloned().unwrap_or(0..0);
            offsets
                .step_by(4)
                .filter_map(|offset| self.registers.try_read_be32(offset).ok())
        };
        if words().any(|word| word != 0) {
            let kind = catastrophe(words().next().unwrap_or(0));
            self.fail(fmt!("catastrophic error: {kind}"));
            for (index, word) in words().enumerate() {
                dev_err!(self.device(), "  error buffer [{index:02x}]: {word:08x}\n");
            }
        }
    }

    /// Asks the firmware about itself, and starts to make use of the answer.
    pub(super) fn query_firmware(&self) -> Result<Firmware> {
        let firmware = Firmware::parse(&self.query(Opcode::QueryFw)?);
        let (version, current) = (firmware.version, self.chip.current_firmware());
        if version < current {
            dev_warn!(
                self.device(),
                "firmware {}.{}.{} is old; {}.{}.{} is current\n",
                version.0,
                version.1,
                version.2,
                current.0,
                current.1,
                current.2
            );
        }
        trace!(self, "{firmware:x?}\n");

        let start = firmware.error_buffer;
        self.error_buffer
            .populate(start..start + 4 * firmware.error_words.min(ERROR_WORDS));
        self.configure_commands(&firmware);
        Ok(firmware)
    }

    /// Asks for the card's limits.
    pub(super) fn query_limits(&self) -> Result<Limits> {
        let reply = self.query(Opcode::QueryDevLim)?;
        let limits = Limits::parse(&reply, self.chip).map_err(|what| self.nonsense(what))?;
        trace!(self, "{limits:?}\n");

        if limits.min_page as usize > PAGE_SIZE {
            dev_err!(
                self.device(),
                "the adapter needs pages of {} bytes\n",
                limits.min_page
            );
            return Err(ENODEV);
        }
        let size = self.function.bar(UAR_BAR).map_or(0, |bar| bar.len);
        if limits.uar_bytes > size {
            dev_err!(
                self.device(),
                "BAR2 has {size:#x} bytes, not {:#x}\n",
                limits.uar_bytes
            );
            return Err(ENODEV);
        }
        Ok(limits)
    }

    /// Lays out the tables that the parameters ask for in `memory`.
    pub(super) fn plan(&self, limits: &Limits, memory: Range<u64>) -> Result<Profile> {
        match Profile::plan(
            self.chip,
            limits,
            &params::request(),
            memory,
            PAGE_SIZE as u32,
        ) {
            Ok(profile) => {
                trace!(
                    self,
                    "the tables take {} KiB of context memory\n",
                    profile.bytes / 1024
                );
                Ok(profile)
            }
            Err(Unfit::Count(name)) => {
                dev_err!(
                    self.device(),
                    "{name} is too small or too large for this adapter\n"
                );
                Err(EINVAL)
            }
            Err(Unfit::Memory { needed, available }) => {
                dev_err!(
                    self.device(),
                    "the tables need {} KiB of context memory, and there are {}: \
                     lower the num_* parameters\n",
                    needed / 1024,
                    available / 1024
                );
                Err(ENOMEM)
            }
        }
    }

    /// Reports a reply that cannot be right.
    pub(crate) fn nonsense(&self, Nonsense(what): Nonsense) -> Error {
        support::ratelimited!(dev_err!(
            self.device(),
            "the firmware reports an impossible {what}\n"
        ));
        EIO
    }
}

#[pinned_drop]
impl PinnedDrop for Card {
    fn drop(self: Pin<&mut Self>) {
        let function = &self.function;
        function.clear_master();
        // Firmware that was never closed still holds addresses of freed memory, and the next
        // driver may turn bus mastering on before it resets the card. The C driver does.
        if self.has_failed() && !function.is_offline() && function.is_present() {
            // A failure is logged, and nothing more can be done about it.
            let _ = reset(function, &self.registers, self.chip);
        }
    }
}

/// Where an `address` that the firmware gives is in `bar`. The card may see the bus differently,
/// so only the low bits count.
pub(super) fn offset_in(bar: Bar, address: u64) -> u64 {
    address & bar.len.wrapping_sub(1)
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
