// SPDX-License-Identifier: GPL-2.0

//! Posting a command: through the host command register (HCR), or by doorbell.

use super::{Outcome, Patience};
use crate::{
    hw::{
        command::{Command, Status, GO, STATUS},
        firmware,
    },
    params,
    transport::{
        card::{offset_in, Card, UAR_BAR},
        channel::Channel,
    },
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use mad::join;
use support::mmio::Mmio;

/// The HCR, in BAR0.
const HCR: usize = 0x8_0680;
const HCR_OUT_PARAM: usize = HCR + 0x0c;
const HCR_CONTROL: usize = HCR + 0x18;

/// The registers in BAR2 through which some firmware takes commands.
pub(super) struct CommandDoorbell {
    page: Mmio,
    offsets: [u16; 8],
}

impl CommandDoorbell {
    pub(super) fn map(card: &Card, place: &firmware::CommandDoorbell) -> Result<Self> {
        let (bar, offsets) = (card.function.bar(UAR_BAR).ok_or(ENODEV)?, place.offsets);
        let start = offset_in(bar, place.base);
        let length = 4 + usize::from(offsets.into_iter().max().unwrap_or(0));
        let aligned = offsets.iter().all(|offset| offset % 4 == 0);
        if !aligned || start as usize % PAGE_SIZE + length > PAGE_SIZE {
            return Err(EINVAL);
        }
        let page = card.function.map(UAR_BAR, start, length)?;
        Ok(Self { page, offsets })
    }

    #[inline(never)]
    fn write(&self, words: [u32; 7]) -> Result {
        // Writing an eighth word, which is zero, starts the command.
        let words = Iterator::chain(words.into_iter(), [0]);
        (self.offsets.iter().zip(words))
            .try_for_each(|(&offset, word)| self.page.try_write_be32(offset.into(), word))
    }
}

/// Each of these functions holds the HCR's lock from its check of the epoch on, and a reset waits
/// for that lock.
impl Channel<'_> {
    /// Waits until the firmware has released the HCR, and returns its control word.
    fn await_hcr(self, command: Command) -> Result<u32> {
        let released = || {
            let control = self.card.registers.read_be32(HCR_CONTROL);
            (GO.extract(control) == 0).then_some(control)
        };
        released().map_or_else(|| self.sleep_until(command, &released), Ok)
    }

    /// Unlike `read_poll_timeout()`, this pauses longer each time, and gives up on a card that
    /// fails.
    #[cold]
    fn sleep_until(self, command: Command, ready: &dyn Fn() -> Option<u32>) -> Result<u32> {
        let (start, mut patience) = (
            Instant::<Monotonic>::now(),
            Patience::new(self, command, None),
        );
        let mut pause = Delta::from_micros(20);
        loop {
            fsleep(pause);
            self.check()?;
            if let Some(value) = ready() {
                return Ok(value);
            }
            if pause < Delta::from_millis(20) {
                pause += pause;
            } else {
                patience.keep_waiting(start.elapsed())?;
            }
        }
    }

    #[inline(always)]
    fn write_hcr(self, command: Command, words: [u32; 7]) -> Result {
        self.await_hcr(command)?;
        let ([a, b, c, d, e, f, control], registers) = (words, &self.card.registers);
        registers.write_be32(HCR, a);
        registers.write_be32(HCR + 0x04, b);
        registers.write_be32(HCR + 0x08, c);
        registers.write_be32(HCR_OUT_PARAM, d);
        registers.write_be32(HCR_OUT_PARAM + 4, e);
        registers.write_be32(HCR + 0x14, f);
        registers.write_be32(HCR_CONTROL, control);
        Ok(())
    }

    #[cold]
    #[inline(never)]
    pub(super) fn poll(self, command: Command, words: [u32; 7]) -> Result<Outcome> {
        let _hcr = self.card.commands.hcr.lock();
        self.check()?;
        self.write_hcr(command, words)?;
        let control = self.await_hcr(command)?;
        let half = |offset| self.card.registers.try_read_be32(HCR_OUT_PARAM + offset);
        Ok(Outcome {
            status: Status(STATUS.extract(control) as u8),
            output: join(half(0)?, half(4)?),
        })
    }

    #[inline(always)]
    pub(super) fn post(self, command: Command, words: [u32; 7]) -> Result {
        let doorbell = self.card.commands.hcr.lock();
        self.check()?;
        let posted = match &*doorbell {
            Some(doorbell) if params::FW_CMD_DOORBELL.get() != 0 => doorbell.write(words),
            _ => self.write_hcr(command, words),
        };
        // Unlike a spinlock, a mutex does not order register writes between CPUs. The next owner
        // could find GO still clear, and overwrite the parameters. x86 keeps that order anyway.
        if !cfg!(CONFIG_X86) {
            support::sync::mb();
        }
        posted
    }
}

impl Card {
    /// Whether reads of BAR0 find nothing there.
    pub(in crate::transport) fn reads_all_ones(&self) -> bool {
        self.registers.read_be32(HCR_CONTROL) == u32::MAX
    }
}
