// SPDX-License-Identifier: GPL-2.0

//! Epochs, which tell the card's present objects from those that it had before its last reset.
//!
//! Every command goes through the [`Channel`] of one epoch, and fails at once when that is over. So
//! a verb that began before a reset can never touch the card after it.

use super::{card::Card, command::Output};
use crate::hw::command::Command;
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, rcu, Arc},
};
use mad::Block;
use support::inline::InlineAtomic;

/// The time from one reset of the card until it is next stopped.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Epoch(pub(super) u32);

impl Epoch {
    /// An epoch that the card is never in. It is the default.
    pub(crate) const NEVER: Self = Self(0);
}

/// The way to the firmware during one epoch.
#[derive(Clone, Copy)]
pub(crate) struct Channel<'a> {
    pub(crate) card: &'a Card,
    pub(crate) epoch: Epoch,
}

impl Channel<'_> {
    /// Whether the epoch still lasts. If not, the card can reach nothing that it was given then.
    pub(crate) fn is_live(self) -> bool {
        self.card.is_in(self.epoch)
    }

    /// Fails with `EIO` if the epoch is over.
    pub(crate) fn check(self) -> Result {
        self.is_live().then_some(()).ok_or(EIO)
    }

    /// Runs `access`, which must not sleep, unless the epoch is over. A reset waits for it.
    pub(crate) fn while_live<R>(self, access: impl FnOnce() -> R) -> Result<R> {
        let _reset_waits = rcu::read_lock();
        self.check().map(|()| access())
    }

    /// Turns a failure into a success if the epoch is over, since recovery will repeat the step.
    pub(crate) fn excuse(self, result: Result) -> Result {
        result.or_else(|error| if self.is_live() { Err(error) } else { Ok(()) })
    }

    /// Runs a command that uses no mailbox, and returns its result.
    #[inline]
    pub(crate) fn run(self, command: impl Into<Command>, value: u64) -> Result<u64> {
        self.run_alone(command.into(), value, Output::Value)
    }

    /// Runs a command that reads `mailbox`, and returns its result.
    pub(crate) fn submit(self, command: Command, mailbox: &[u8]) -> Result<u64> {
        self.command_slot()?.submit(command, mailbox)
    }

    /// Runs a command that fills a small mailbox.
    pub(crate) fn query<const N: usize>(self, command: Command) -> Result<Block<N>> {
        let mut reply = Block::ZERO;
        self.command_slot()?.query(command, &mut reply.0)?;
        Ok(reply)
    }

    /// Runs a command that takes something away from the card. If the firmware refuses, the card is
    /// stopped. Either way, it can no longer reach that object's memory on return.
    #[inline]
    pub(crate) fn reclaim(self, command: Command, value: u64, output: Output) {
        if self.run_alone(command, value, output).is_err() {
            self.fail_to_reclaim(command);
        }
    }

    #[cold]
    #[inline(never)]
    fn fail_to_reclaim(self, command: Command) {
        let (name, in_modifier) = (command.opcode.name(), command.in_modifier);
        self.fail(fmt!("the firmware refused {name} on {in_modifier:#x}"));
    }
}

/// The epoch in which the card was last given something.
pub(crate) struct Placement(Atomic<u32>);

impl Placement {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(Epoch::NEVER.0))
    }

    pub(crate) fn get(&self) -> Epoch {
        Epoch(self.0.load_acquire())
    }

    pub(crate) fn set(&self, epoch: Epoch) {
        self.0.store_release(epoch.0);
    }

    /// Runs `install`, unless it has already succeeded in the epoch of `channel`.
    pub(crate) fn ensure(&self, channel: Channel<'_>, install: impl FnOnce() -> Result) -> Result {
        if self.get() != channel.epoch {
            install()?;
            self.set(channel.epoch);
        }
        Ok(())
    }
}

/// Something that the firmware is told to start, and the command that stops it on drop. That
/// command is sent only if the card has not been reset since.
pub(crate) struct Undo {
    card: Arc<Card>,
    command: Command,
    value: u64,
    placement: Placement,
    /// Whether the command protects memory that is freed next, so that a refusal must stop the
    /// card.
    guards_memory: bool,
}

impl Undo {
    /// Arranges for [`Channel::reclaim`] to run `command`, once [`Self::start`] has succeeded.
    pub(crate) fn new(card: &Arc<Card>, command: impl Into<Command>, value: u64) -> Self {
        Self {
            card: card.clone(),
            command: command.into(),
            value,
            placement: Placement::new(),
            guards_memory: true,
        }
    }

    /// Like [`Self::new`], for a command that takes no memory back. A refusal is only logged: the
    /// C driver ignores the status of these, so nothing shows that cards accept them.
    pub(crate) fn lenient(card: &Arc<Card>, command: impl Into<Command>, value: u64) -> Self {
        let mut undo = Self::new(card, command, value);
        undo.guards_memory = false;
        undo
    }

    /// Runs `start`, unless it has already succeeded in the epoch of `channel`.
    pub(crate) fn start<R>(
        &self,
        channel: Channel<'_>,
        start: impl FnOnce() -> Result<R>,
    ) -> Result {
        self.placement.ensure(channel, || start().map(drop))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        let channel = self.card.channel(self.placement.get());
        if self.guards_memory {
            channel.reclaim(self.command, self.value, Output::Value);
        } else {
            // `run` has logged a refusal.
            let _ = channel.run(self.command, self.value);
        }
    }
}
