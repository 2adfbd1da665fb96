// SPDX-License-Identifier: GPL-2.0

//! The card from one reset to the next, and its health.

use super::{
    command::Commands,
    dump::{log_header, Query, Replies},
    reset::{mask_intx, reset},
};
use crate::{
    counters::Counters,
    hw::{
        chip::Chip,
        firmware::{catastrophic_error, BadReply, Firmware, Limits, REGISTER_SPACE},
        profile::{Profile, ProfileError},
    },
    params,
};
use core::ops::Range;
use kernel::{
    device::{Bound, Device},
    fmt, new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc, Mutex, SetOnce,
    },
};
use support::{
    inline::InlineAtomic,
    mmio::Mmio,
    pci::{Bar, Capability, Function},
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
    /// Taken before a command slot.
    #[pin]
    pub(super) replies: Mutex<KBox<Replies>>,
    /// The offsets of the error buffer's words.
    error_buffer: SetOnce<Range<usize>>,
    /// Set once the error buffer means something.
    watched: Atomic<bool>,
    /// Set by the first call of [`Self::fail`], which alone reports the failure.
    failure_reported: Atomic<bool>,
    /// Nonzero once the card can no longer reach memory.
    failed: Atomic<u32>,
}

impl Card {
    /// Resets the card, and only then lets it reach memory: until the reset it may hold addresses
    /// that have long been freed.
    #[inline(never)]
    pub(crate) fn new(
        function: &Arc<Function>,
        chip: Chip,
        counters: &Arc<Counters>,
    ) -> Result<Arc<Self>> {
        let dev = function.device();
        let registers = prepare(function, chip).inspect_err(|_| log_header(function))?;
        let replies = KBox::init(pin_init::init_array_from_fn(|_| None), GFP_KERNEL)?;
        let card = try_pin_init!(Self {
            chip,
            counters: counters.clone(),
            function: function.clone(),
            registers,
            commands <- Commands::new(dev),
            replies <- new_mutex!(replies, "mthca::Card::replies"),
            error_buffer: SetOnce::new(),
            watched: Atomic::new(false),
            failure_reported: Atomic::new(false),
            failed: Atomic::new(0),
        });
        Arc::pin_init(card, GFP_KERNEL).inspect(|_| function.set_master())
    }

    pub(crate) fn device(&self) -> &Device<Bound> {
        self.function.device()
    }

    /// Whether the card has been given up.
    pub(crate) fn has_failed(&self) -> bool {
        self.failed.load_acquire() != 0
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
        if !self.failure_reported.xchg(true, Full) {
            dev_err!(self.device(), "fatal error: {cause}\n");
            self.counters.fatal_errors.bump();
        }
        self.stop();
    }

    /// Like [`Self::fail`], for when nothing is wrong with the card.
    pub(crate) fn stop(&self) {
        self.function.clear_master();
        // No EQE arrives any more to explain an interrupt, and the line may be shared.
        mask_intx(self.function.config());
        self.failed.store_release(1);
        self.commands.wake_all();
    }

    /// The offsets of the error buffer, once the firmware has named them.
    pub(super) fn error_buffer(&self) -> Range<usize> {
        self.error_buffer.as_ref().cloned().unwrap_or(0..0)
    }

    /// Starts to trust the error buffer. No driver has looked at it before INIT_HCA.
    pub(crate) fn watch_error_buffer(&self) {
        self.watched.store(true, Release);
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
            self.error_buffer()
                .step_by(4)
                .filter_map(|offset| self.registers.try_read_be32(offset).ok())
        };
        if self.watched.load(Acquire) && words().any(|word| word != 0) {
            let kind = catastrophic_error(words().next().unwrap_or(0));
            self.fail(fmt!("catastrophic error: {kind}"));
            for (index, word) in words().enumerate() {
                dev_err!(self.device(), "  error buffer [{index:02x}]: {word:08x}\n");
            }
        }
    }

    /// Asks the firmware about itself, and starts to make use of the answer.
    #[inline(never)]
    pub(super) fn query_firmware(&self) -> Result<KBox<Firmware>> {
        let firmware = KBox::new(self.ask(Query::Firmware, Firmware::parse)?, GFP_KERNEL)?;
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
        trace!(self, "{:x?}\n", *firmware);

        let start = firmware.error_buffer;
        self.error_buffer
            .populate(start..start + 4 * firmware.error_words.min(ERROR_WORDS));
        self.configure_commands(&firmware);
        Ok(firmware)
    }

    /// Asks for the card's limits.
    #[inline(never)]
    pub(super) fn query_limits(&self) -> Result<Limits> {
        let limits = self
            .ask(Query::Limits, |reply| Limits::parse(reply, self.chip))?
            .map_err(|what| self.bad_reply(what))?;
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

    /// Logs what the card says that it can do. For some of these bits no real card's value is known.
    #[inline(never)]
    pub(crate) fn log_capabilities(&self, limits: &Limits) {
        dev_info!(
            self.device(),
            "capability flags {:#010x}, memory management extensions {:#04x}\n",
            limits.flags,
            limits.memory_extensions
        );
    }

    /// Lays out the tables that the parameters ask for in `memory`.
    #[inline(never)]
    pub(super) fn plan(&self, limits: &Limits, memory: Range<u64>) -> Result<KBox<Profile>> {
        let place = KBox::new_uninit(GFP_KERNEL)?;
        match Profile::plan(
            self.chip,
            limits,
            &params::table_sizes(),
            memory,
            PAGE_SIZE as u32,
        ) {
            Ok(profile) => {
                trace!(
                    self,
                    "the tables take {} KiB of context memory\n",
                    profile.bytes / 1024
                );
                Ok(place.write(profile))
            }
            Err(ProfileError::Count(name)) => {
                dev_err!(
                    self.device(),
                    "{name} is too small or too large for this adapter\n"
                );
                Err(EINVAL)
            }
            Err(ProfileError::Memory {
                needed,
                available,
                largest,
            }) => {
                dev_err!(
                    self.device(),
                    "the tables need {} KiB of context memory, and there are {}: lower {largest}\n",
                    needed / 1024,
                    available / 1024
                );
                Err(ENOMEM)
            }
        }
    }

    /// Names the parameter to lower, if `error` says that the host is too small for `profile`.
    #[cold]
    pub(crate) fn report_no_memory(&self, error: Error, profile: &Profile) -> Error {
        if error == ENOMEM {
            dev_err!(
                self.device(),
                "too little memory for tables of {} KiB: lower {}\n",
                profile.bytes / 1024,
                profile.largest_parameter()
            );
        }
        error
    }

    /// Reports a reply that cannot be right.
    pub(crate) fn bad_reply(&self, BadReply(what): BadReply) -> Error {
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

/// Checks the BARs, resets the card with bus mastering off, and returns its registers.
#[inline(never)]
fn prepare(function: &Arc<Function>, chip: Chip) -> Result<Registers> {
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
        tune(function).inspect_err(|_| dev_err!(dev, "cannot raise the read request size\n"))?;
    }
    Ok(registers)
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
