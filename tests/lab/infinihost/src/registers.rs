// SPDX-License-Identifier: GPL-2.0

//! The BARs: registers in BAR0, doorbell pages (UARs) in BAR2, and the card's memory in BAR4.
//!
//! Registers and doorbells are big-endian.

use std::time::Instant;

use fabric::Context;

use crate::block::Block;
use crate::bus::Conduct;
use crate::card::Card;

const COMMAND: u64 = 0x80680;
const COMMAND_END: u64 = COMMAND + 0x1c;
const RESET: u64 = 0xf0010;
pub const CLEAR_INTERRUPT: u64 = 0xf00d8;
const CLEAR_INTERRUPT_LOW: u64 = CLEAR_INTERRUPT + 4;
pub const ERROR_BUFFER: u64 = 0x82a50;
pub const ERROR_BUFFER_WORDS: u32 = 0x10;
const ERROR_BUFFER_END: u64 = ERROR_BUFFER + 4 * ERROR_BUFFER_WORDS as u64;
/// Tavor mode: which of EQs 0 to 31 have asserted INTx, and the register that clears those bits.
const EVENT_CAUSE_LOW: u64 = 0x80704;
const EVENT_CAUSE_CLEAR_LOW: u64 = 0x8070c;
/// Mem-free only.
pub const EQ_ARM: u64 = 0x61748;
const EQ_ARM_LOW: u64 = EQ_ARM + 4;
pub const EQ_CONSUMER: u64 = 0x72000;
const EQ_CONSUMER_END: u64 = EQ_CONSUMER + 8 * 32;

/// The UAR through which mem-free firmware takes commands. Assumed: the one that it reserves.
pub const COMMAND_UAR: u64 = 0;
/// All eight words of a command go to this one offset, as an MT25204 has logged.
pub const COMMAND_DOORBELL: u64 = 0x0c;
const SEND_DOORBELL: u64 = 0x10;
const RECEIVE_DOORBELL: u64 = 0x18;
const CQ_DOORBELL: u64 = 0x20;
const EQ_DOORBELL: u64 = 0x28;

/// The two words of a doorbell, and the page on which it was rung.
#[derive(Clone, Copy, Debug)]
pub struct Doorbell {
    pub uar: u32,
    pub high: u32,
    pub low: u32,
}

impl Card {
    fn note_access(&mut self) {
        if let Some(reset) = self.counters.reset_at.take() {
            self.counters.reset_wait = reset.elapsed();
        }
    }

    pub fn read_bar(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        self.counters.register_reads += 1;
        self.note_access();
        if bar == 4 {
            return self.bus.read_local(offset, data);
        }
        if let Some(trace) = self.trace.as_mut().filter(|_| bar == 0) {
            trace.access("bar0", offset, data.len(), None);
        }
        let word = bar == 0 && data.len() == 4 && offset % 4 == 0;
        match word.then(|| self.read_register(offset)).flatten() {
            Some(value) => data.copy_from_slice(&value.to_be_bytes()),
            None => {
                let cause = format!("read of {} bytes at BAR{bar} + {offset:#x}", data.len());
                match bar {
                    0 => self.bus.complain(cause),
                    _ => self.blame(self.chip.layout.find_uar(offset).0, cause),
                }
            }
        }
    }

    fn read_register(&self, offset: u64) -> Option<u32> {
        Some(match offset {
            COMMAND..COMMAND_END => self.firmware.register[(offset - COMMAND) as usize / 4],
            // The first byte is the type, 0 for an internal error. The rest is assumed.
            ERROR_BUFFER..ERROR_BUFFER_END if self.firmware.crashed => {
                u32::from_be_bytes([self.firmware.error_type, 0xde, 0xad, offset as u8])
            }
            ERROR_BUFFER..ERROR_BUFFER_END if self.firmware.has_cleared_errors => 0,
            ERROR_BUFFER..ERROR_BUFFER_END => self.quirks.scramble(&offset.to_be_bytes()) | 1,
            EVENT_CAUSE_LOW if !self.board.is_mem_free() => self.chip.events.causes,
            _ => return None,
        })
    }

    pub fn write_bar(&mut self, cx: &mut Context<'_>, bar: u8, offset: u64, data: &[u8]) {
        self.counters.register_writes += 1;
        self.note_access();
        let known = match (bar, data.try_into().map(u32::from_be_bytes)) {
            (0, Ok(value)) if offset % 4 == 0 => self.write_register(cx, offset, value),
            (0, _) => false,
            (2, _) => return self.write_uar(cx, offset, &Block(data.to_vec())),
            _ => {
                self.check_table_write(offset, data);
                return self.bus.write_local(offset, data);
            }
        };
        if !known {
            self.bus
                .complain(format!("write of {data:02x?} at BAR0 + {offset:#x}"));
        }
    }

    /// Returns whether the write means anything.
    fn write_register(&mut self, cx: &mut Context<'_>, offset: u64, value: u32) -> bool {
        if let Some(trace) = &mut self.trace {
            trace.access("bar0", offset, 4, Some(value));
        }
        let mem_free = self.board.is_mem_free();
        match offset {
            RESET if value == 1 => {
                self.reset(cx);
                self.counters.resets += 1;
                self.counters.reset_at = Some(Instant::now());
            }
            COMMAND..COMMAND_END => {
                self.write_command_register(cx, (offset - COMMAND) as usize / 4, value);
            }
            CLEAR_INTERRUPT | CLEAR_INTERRUPT_LOW => {
                let shift = if offset == CLEAR_INTERRUPT { 32 } else { 0 };
                if u64::from(value) << shift != 1 << self.board.inta_pin() {
                    return false;
                }
                self.bus.function.set_intx(false);
            }
            EVENT_CAUSE_CLEAR_LOW if !mem_free => self.chip.events.causes &= !value,
            EQ_ARM_LOW if mem_free => {
                let numbers = (0..32).filter(|number| value & (1 << number) != 0);
                numbers.for_each(|number| self.arm_eq(number));
            }
            EQ_CONSUMER..EQ_CONSUMER_END if mem_free && offset % 8 == 0 => {
                self.set_eq_consumer(((offset - EQ_CONSUMER) / 8) as u8, value);
                self.feed_bursts(cx);
            }
            _ => return false,
        }
        true
    }

    fn write_uar(&mut self, cx: &mut Context<'_>, offset: u64, data: &Block) {
        if self.faults.loses_doorbells {
            return self.bus.misbehave(Conduct::Misleading);
        }
        let (uar, register) = self.chip.layout.find_uar(offset);
        let mem_free = self.board.is_mem_free();
        if mem_free && u64::from(uar) == COMMAND_UAR && data.0.len() == 4 {
            return self.write_command_doorbell(cx, register, data.u32(0));
        }
        // A 32-bit host writes a doorbell in two halves.
        if self.board.is_lenient && data.0.len() == 4 {
            return match self.chip.half_doorbell.take() {
                None if offset % 8 == 0 => self.chip.half_doorbell = Some((offset, data.u32(0))),
                Some((first, high)) if first + 4 == offset => {
                    self.write_uar(cx, first, &Block::from_words(&[high, data.u32(0)]));
                }
                _ => self.blame(uar, format!("half a doorbell out of turn, at {offset:#x}")),
            };
        }
        if data.0.len() != 8 {
            return self.blame(uar, format!("doorbell of {} bytes", data.0.len()));
        }
        if !self.is_working() {
            self.bus.misbehave(Conduct::Misleading);
            // Without bus mastering the card cannot reach a queue, but an EQ can still be armed.
            if self.firmware.crashed || register != EQ_DOORBELL {
                return;
            }
        }
        let doorbell = Doorbell {
            uar,
            high: data.u32(0),
            low: data.u32(4),
        };
        let (name, result) = match register {
            SEND_DOORBELL => ("send", self.ring_send(cx, doorbell)),
            RECEIVE_DOORBELL if !mem_free => ("receive", self.ring_receive(cx, doorbell)),
            CQ_DOORBELL => ("CQ", self.ring_cq(doorbell)),
            EQ_DOORBELL if !mem_free => {
                let result = self.ring_eq(doorbell);
                self.feed_bursts(cx);
                ("EQ", result)
            }
            other => ("unknown", Err(format!("offset {other:#x}"))),
        };
        self.trace_doorbell(uar, name, data);
        if let Err(cause) = result {
            self.blame(
                uar,
                format!("{name} doorbell {:#018x}: {cause}", data.u64(0)),
            );
        }
    }
}
