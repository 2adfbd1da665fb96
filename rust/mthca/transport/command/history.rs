// SPDX-License-Identifier: GPL-2.0

//! The last commands, for debugfs and for the log of a card that has failed.

use super::Outcome;
use crate::{
    hw::command::{Command, Status},
    transport::{card::Card, dump::Sink},
};
use kernel::{fmt, prelude::*, time::Delta};

/// Undoing a probe takes about 50 commands, and the cause of a failure must outlast those.
const LENGTH: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) command: Command,
    /// `None` if there was no answer.
    pub(super) outcome: Option<Outcome>,
    /// `None` if it was not timed.
    pub(super) duration: Option<Delta>,
}

pub(super) type History = support::history::History<Entry, LENGTH>;

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Command {
            opcode,
            op_modifier,
            in_modifier,
        } = self.command;
        write!(
            f,
            "{:<16} {op_modifier} {in_modifier:#010x} ",
            opcode.name()
        )?;
        match self.outcome.map(|outcome| outcome.status) {
            None => write!(f, "no answer"),
            Some(Status::OK) => write!(f, "ok"),
            Some(status) => write!(f, "{} (status {:#04x})", status.explain().0, status.0),
        }?;
        if let Some(outcome) = self.outcome.filter(|outcome| outcome.output != 0) {
            write!(f, ", output {:#x}", outcome.output)?;
        }
        match self.duration {
            Some(duration) => write!(f, ", {} us", duration.as_micros_ceil()),
            None => Ok(()),
        }
    }
}

impl Card {
    /// Lists the last commands, oldest first.
    pub(in crate::transport) fn list_commands(&self, line: Sink<'_>) -> fmt::Result {
        let serials = self.commands.history.lock().serials();
        for serial in serials {
            let entry = self.commands.history.lock().get(serial);
            if let Some(entry) = entry {
                line(fmt!("{serial:8} {}", entry))?;
            }
        }
        Ok(())
    }
}
