// SPDX-License-Identifier: GPL-2.0

//! Posting a command: through the host HCR (HCR), or by doorbell.

use super::Outcome;
use crate::{
    hw::{
        command::{Status, GO, STATUS},
        firmware::CommandDoorbell,
    },
    params,
    transport::card::{offset_in, Card, UAR_BAR},
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::barrier::{mb, Full},
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use mad::join;
use support::mmio::Mmio;

/// The HCR, in BAR0.
const HCR: usize = 0x8_0680;
const HCR_OUT_PARAM: usize = HCR + 0x0c;
const HCR_CONTROL: usize = HCR + 0x18;

impl Card {
    /// Waits until the firmware has released the HCR, and returns its control word.
    fn await_hcr(&self) -> Result<u32> {
        let released = || {
            let control = self.registers.read_be32(HCR_CONTROL);
            (GO.extract(control) == 0).then_some(control)
        };
        released().map_or_else(|| self.sleep_until(&released), Ok)
    }

    /// Unlike `read_poll_timeout()`, this pauses longer each time, and gives up on a card that fails.
    #[cold]
    fn sleep_until(&self, ready: &dyn Fn() -> Option<u32>) -> Result<u32> {
        let start = Instant::<Monotonic>::now();
        let mut pause = Delta::from_micros(20);
        loop {
            fsleep(pause);
            if let Some(value) = ready() {
                return Ok(value);
            }
            if pause < Delta::from_millis(20) {
                pause += pause;
            } else {
                self.keep_waiting(start.elapsed(), None)?;
            }
        }
    }

    fn write_hcr(&self, words: [u32; 7]) -> Result {
        self.await_hcr()?;
        let [a, b, c, d, e, f, control] = words;
        self.registers.write_be32(HCR, a);
        self.registers.write_be32(HCR + 0x04, b);
        self.registers.write_be32(HCR + 0x08, c);
        self.registers.write_be32(HCR_OUT_PARAM, d);
        self.registers.write_be32(HCR_OUT_PARAM + 4, e);
        self.registers.write_be32(HCR + 0x14, f);
        self.registers.write_be32(HCR_CONTROL, control);
        Ok(())
    }

    #[cold]
    pub(super) fn poll(&self, words: [u32; 7]) -> Result<Outcome> {
        let _hcr = self.commands.hcr.lock();
        self.write_hcr(words)?;
        let control = self.await_hcr()?;
        let half = |offset| self.registers.try_read_be32(HCR_OUT_PARAM + offset);
        Ok(Outcome {
            status: Status(STATUS.extract(control) as u8),
            output: join(half(0)?, half(4)?),
        })
    }

    pub(super) fn post(&self, words: [u32; 7]) -> Result {
        let _hcr = self.commands.hcr.lock();
        let posted = match params::FW_CMD_DOORBELL.get() {
            0 => self.write_hcr(words),
            _ => self.write_doorbell(words),
        };
        // Unlike a spinlock, a mutex does not order register writes between CPUs. The next owner
        // could find GO still clear, and overwrite the parameters. x86 keeps that order anyway.
        if !cfg!(CONFIG_X86) {
            mb(Full);
        }
        posted
    }

    /// Falls back to the register if the firmware has no doorbell for commands.
    #[inline(never)]
    fn write_doorbell(&self, words: [u32; 7]) -> Result {
        match self.commands.doorbell.as_ref() {
            None => self.write_hcr(words),
            // An eighth word, which is zero, sets the command off.
            Some((page, offsets)) => (offsets.iter().zip(Iterator::chain(words.into_iter(), [0])))
                .try_for_each(|(&offset, word)| page.try_write_be32(offset.into(), word)),
        }
    }

    pub(super) fn map_doorbell(&self, doorbell: &CommandDoorbell) -> Result<Mmio> {
        let start = self
            .function
            .bar(UAR_BAR)
            .map(|bar| offset_in(bar, doorbell.base))
            .ok_or(ENODEV)?;
        let length = 4 + usize::from(doorbell.offsets.into_iter().max().unwrap_or(0));
        let aligned = doorbell.offsets.iter().all(|offset| offset % 4 == 0);
        if !aligned || start as usize % PAGE_SIZE + length > PAGE_SIZE {
            return Err(EINVAL);
        }
        self.function.map(UAR_BAR, start, length)
    }

    /// Whether reads of BAR0 find nothing there.
    pub(in crate::transport) fn reads_all_ones(&self) -> bool {
        self.registers.read_be32(HCR_CONTROL) == u32::MAX
    }
}
