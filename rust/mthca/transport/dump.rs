// SPDX-License-Identifier: GPL-2.0

//! What is kept of a card, so that a failure can be understood by someone who has no such card.

use super::{
    card::Card,
    channel::Channel,
    command::{Input, Output},
    reset::HEADER_END,
};
use crate::hw::{command::Opcode, firmware::Reply};
use kernel::{fmt, prelude::*};
use mad::Words;
use support::{log::off_console, pci::Function};

/// Takes one line of text.
pub(super) type Sink<'a> = &'a mut dyn FnMut(fmt::Arguments<'_>) -> fmt::Result;

/// The words in a line of a dump.
const ROW: usize = 8;

/// The commands by which the firmware describes itself or the card.
const OPCODES: [Opcode; 4] = [
    Opcode::QueryFw,
    Opcode::QueryDdr,
    Opcode::QueryDevLim,
    Opcode::QueryAdapter,
];

/// In the reply to QUERY_ADAPTER: the board vendor's own data, which may identify the card.
const VENDOR_DATA: core::ops::Range<usize> = 0x20..0xf0;

/// The reply to each of [`OPCODES`] that has had one.
pub(super) type Replies = [Option<Reply>; OPCODES.len()];

/// Prints `count` words in rows, but no row of zeros after the first.
fn dump(line: Sink<'_>, name: &str, count: usize, word: &dyn Fn(usize) -> u32) -> fmt::Result {
    for first in (0..count).step_by(ROW) {
        let mut row = [0; ROW];
        let row = &mut row[..ROW.min(count - first)];
        for (slot, index) in row.iter_mut().zip(first..) {
            *slot = word(4 * index);
        }
        if first == 0 || row.iter().any(|&word| word != 0) {
            line(fmt!("{name} {:#04x}: {:08x?}", 4 * first, row))?;
        }
    }
    Ok(())
}

fn dump_header(function: &Function, line: Sink<'_>) -> fmt::Result {
    let word = |offset| function.config().read32(offset as u8).unwrap_or(u32::MAX);
    dump(line, "PCI header", usize::from(HEADER_END) / 4, &word)
}

/// Logs each line that `write` produces. A serial console would take seconds over them, which
/// recovery cannot spare.
fn log(function: &Function, write: &dyn Fn(Sink<'_>) -> fmt::Result) {
    // This sink never fails.
    let _ = write(&mut |text| {
        off_console(function.device(), fmt!("  {}\n", text));
        Ok(())
    });
}

/// Logs the PCI header: all that is known of a card that has not got as far as taking commands.
pub(super) fn log_header(function: &Function) {
    log(function, &|line| dump_header(function, line));
}

impl Channel<'_> {
    /// Runs one of [`OPCODES`], and keeps the reply for [`Card::log_state`].
    pub(crate) fn ask<R>(self, opcode: Opcode, parse: impl FnOnce(&Reply) -> R) -> Result<R> {
        let mut replies = self.card.replies.lock();
        let mut cmd = self.command_slot()?;
        let place = OPCODES.iter().position(|&it| it == opcode).ok_or(EINVAL)?;
        cmd.run(opcode.into(), Input::Value(0), Output::Mailbox)?;
        let reply = replies[place].insert(Reply::ZERO);
        cmd.outbox()?.read_bytes(0, &mut reply.0)?;
        let parsed = parse(reply);
        if opcode == Opcode::QueryAdapter {
            reply.0[VENDOR_DATA].fill(0);
        }
        Ok(parsed)
    }
}

impl Card {
    /// `read` gives the register at an offset, if it can be read.
    fn describe(&self, line: Sink<'_>, read: &dyn Fn(usize) -> Result<u32>) -> fmt::Result {
        dump_header(&self.function, line)?;
        for (opcode, reply) in OPCODES.iter().zip(self.replies.lock().iter()) {
            if let Some(reply) = reply {
                dump(line, opcode.name(), reply.0.len() / 4, &|at| reply.word(at))?;
            }
        }
        let buffer = self.error_buffer.offsets();
        dump(line, "error buffer", buffer.len() / 4, &|at| {
            read(buffer.start + at).unwrap_or(u32::MAX)
        })
    }

    /// Puts all that is known of the card in the kernel's log, where it outlasts the binding. Only
    /// whoever resets the card may call this.
    #[cold]
    pub(crate) fn log_state(&self) {
        dev_info!(self.device(), "the adapter's state and last commands:\n");
        log(&self.function, &|line| {
            self.describe(line, &|offset| self.registers.try_read_be32(offset))?;
            self.list_commands(line)
        });
    }

    /// Shows the PCI header, the firmware's replies and the error buffer.
    pub(crate) fn show_state(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let channel = self.live_channel();
        let read = |offset| channel.while_live(|| self.registers.try_read_be32(offset))?;
        self.describe(&mut |text| writeln!(f, "{text}"), &read)
    }

    /// Shows the last commands.
    pub(crate) fn show_commands(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.list_commands(&mut |text| writeln!(f, "{text}"))
    }
}
