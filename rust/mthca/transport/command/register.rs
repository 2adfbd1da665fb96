// SPDX-License-Identifier: GPL-2.0

//! Handing a command to the firmware: through the command register, or by doorbell.

use super::Outcome;
use crate::{
    hw::{
        block::join,
        command::{Status, GO, STATUS},
        firmware::CommandDoorbell,
    },
    params,
    transport::card::{offset_in, Card, UAR_BAR},
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use support::{barrier::mb, mmio::Mmio};

/// The command register, in BAR0.
const REGISTER: usize = 0x8_0680;
const REGISTER_OUTPUT: usize = REGISTER + 0x0c;
const REGISTER_CONTROL: usize = REGISTER + 0x18;

impl Card {
    /// Waits until the firmware has released the command register, and returns its control word.
    #[inline]
    fn await_register(&self) -> Result<u32> {
        let released = || {
            let control = self.registers.read_be32(REGISTER_CONTROL);
            (GO.extract(control) == 0).then_some(control)
        };
        released().map_or_else(|| self.sleep_until(&released), Ok)
    }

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

    #[inline(always)]
    fn write_register(&self, words: [u32; 7]) -> Result {
        self.await_register()?;
        let [a, b, c, d, e, f, control] = words;
        self.registers.write_be32(REGISTER, a);
        self.registers.write_be32(REGISTER + 0x04, b);
        self.registers.write_be32(REGISTER + 0x08, c);
        self.registers.write_be32(REGISTER_OUTPUT, d);
        self.registers.write_be32(REGISTER_OUTPUT + 4, e);
        self.registers.write_be32(REGISTER + 0x14, f);
        self.registers.write_be32(REGISTER_CONTROL, control);
        Ok(())
    }

    #[cold]
    pub(super) fn poll(&self, words: [u32; 7]) -> Result<Outcome> {
        let _register = self.commands.register.lock();
        self.write_register(words)?;
        let control = self.await_register()?;
        let half = |offset| self.registers.try_read_be32(REGISTER_OUTPUT + offset);
        Ok(Outcome {
            status: Status(STATUS.extract(control) as u8),
            output: join(half(0)?, half(4)?),
        })
    }

    #[inline(always)]
    pub(super) fn post(&self, words: [u32; 7]) -> Result {
        let _register = self.commands.register.lock();
        let posted = match params::FW_CMD_DOORBELL.get() {
            0 => self.write_register(words),
            _ => self.write_doorbell(words),
        };
        // Unlike a spinlock, a mutex does not order register writes between CPUs. The next owner
        // could find GO still clear, and overwrite the parameters. x86 keeps that order anyway.
        if !cfg!(CONFIG_X86) {
            mb();
        }
        posted
    }

    /// Falls back to the register if the firmware has no doorbell for commands.
    #[inline(never)]
    fn write_doorbell(&self, words: [u32; 7]) -> Result {
        match self.commands.doorbell.as_ref() {
            None => self.write_register(words),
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
        self.registers.read_be32(REGISTER_CONTROL) == u32::MAX
    }
}
