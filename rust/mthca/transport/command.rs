// SPDX-License-Identifier: GPL-2.0

//! Running firmware commands.
//!
//! Mailboxes are allocated once, with the card, so no command fails for lack of memory, and none
//! is freed while the firmware may still write it: a command that is not answered in time fails
//! the card.
//!
//! Lock order: `hcr`, then `history`.

mod hcr;
mod history;
mod slot;

use self::{
    hcr::CommandDoorbell,
    history::{Entry, History},
    slot::{Slot, SLOTS},
};

use super::{
    card::{trace, Card},
    channel::Channel,
};
use crate::{
    hw::{
        command::{Command, ErrorClass, Opcode, Outcome, Status},
        firmware::Firmware,
    },
    params,
};
use kernel::{
    device::{Bound, Device},
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        Mutex,
    },
    time::{Delta, Instant, Monotonic},
};
use pin_init::pin_init_array_from_fn;
use support::{
    dma::Chunks,
    inline::InlineAtomic,
    memory::View,
    new_irq_lock, ratelimited,
    sync::{lock_irqsave, mb, IrqLock, Permit, Semaphore},
};

/// The size and alignment of a mailbox.
pub(crate) const MAILBOX: usize = 4096;

/// How often a waiting command looks whether the card is still alive.
const HEALTH_INTERVAL: Delta = Delta::from_millis(500);
/// The most that a command of a card's start may take, as under the C driver. No traffic can keep
/// the firmware busy then.
const START_TIMEOUT: Delta = Delta::from_secs(60);
/// A command is logged as late after `cmd_timeout` divided by this.
const LATE_SHARE: i64 = 5;
/// How long the interrupt for a NOP may take.
const INTERRUPT_TIMEOUT: Delta = Delta::from_secs(2);

/// The state of the command interface.
#[pin_data]
pub(super) struct Commands {
    /// Held while a command is written, and until it ends if it is polled for.
    #[pin]
    hcr: Mutex<Option<CommandDoorbell>>,
    #[pin]
    permits: Semaphore,
    /// How many of those there are.
    permit_count: Atomic<usize>,
    /// A bit for each slot that a [`CommandSlot`] has.
    taken: Atomic<u32>,
    #[pin]
    history: IrqLock<History>,
    #[pin]
    slots: [Slot; SLOTS],
    /// The input mailbox of each slot, followed by its output mailbox.
    mailboxes: Chunks,
    /// Where the card finds each slot's two mailboxes.
    addresses: [[u64; 2]; SLOTS],
    /// 1 while outcomes arrive as events, else 0. Unlike a `bool`, this is read inline.
    by_event: Atomic<u32>,
    /// 1 once the card has started. Until then every command is timed.
    started: Atomic<u32>,
}

impl Commands {
    pub(super) fn new(dev: &Device<Bound>) -> Result<impl PinInit<Self, Error>> {
        let mailboxes = Chunks::new(dev, SLOTS * 2 * MAILBOX, PAGE_SIZE.max(MAILBOX))?;
        let mut addresses = [[0; 2]; SLOTS];
        for (index, address) in addresses.as_flattened_mut().iter_mut().enumerate() {
            *address = mailboxes.dma_address(index * MAILBOX)?;
        }
        Ok(try_pin_init!(Self {
            hcr <- new_mutex!(None),
            permits <- Semaphore::new(1),
            permit_count: Atomic::new(1),
            taken: Atomic::new(0),
            history <- new_irq_lock!(History::new()?),
            slots <- pin_init_array_from_fn(Slot::new),
            mailboxes,
            addresses,
            by_event: Atomic::new(0),
            started: Atomic::new(0),
        }))
    }

    /// Enters a command in the history.
    #[inline]
    fn record(&self, command: Command, outcome: Result<Outcome>, duration: Option<Delta>) {
        let entry = Entry {
            command,
            outcome: outcome.ok(),
            duration,
        };
        // SAFETY: Recording creates and drops no other guard.
        unsafe { lock_irqsave(&self.history) }.record(entry);
    }

    /// Fails every waiting command, because the card has been stopped.
    pub(super) fn abandon(&self) {
        // A command that the loop misses sees that its epoch is over: see `Slot::expect`.
        mb();
        self.slots.iter().for_each(Slot::abandon);
    }

    /// Sleeps until no command of a stopped card is being written or polled for.
    pub(super) fn quiesce(&self) {
        drop(self.hcr.lock());
    }

    /// Prepares for firmware that has no EQs yet.
    pub(super) fn restart(&self) {
        self.by_event.store(0, Relaxed);
        self.started.store(0, Relaxed);
    }
}

/// The use of one slot and its two mailboxes.
pub(crate) struct CommandSlot<'a> {
    channel: Channel<'a>,
    slot: usize,
    _permit: Permit<'a>,
}

/// The input parameter of a command.
#[derive(Clone, Copy)]
pub(crate) enum Input {
    Value(u64),
    Mailbox,
}

/// The output parameter of a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Output {
    Value,
    Mailbox,
}

impl<'a> CommandSlot<'a> {
    /// The input mailbox.
    pub(crate) fn inbox(&self) -> Result<View<'a>> {
        (self.channel.card.commands.mailboxes).view(self.slot % SLOTS * 2 * MAILBOX, MAILBOX)
    }

    /// The output mailbox.
    pub(crate) fn outbox(&self) -> Result<View<'a>> {
        (self.channel.card.commands.mailboxes).view((self.slot % SLOTS * 2 + 1) * MAILBOX, MAILBOX)
    }

    /// Runs a command that reads `mailbox`, and returns its result.
    pub(crate) fn submit(&mut self, command: Command, mailbox: &[u8]) -> Result<u64> {
        self.inbox()?.write_bytes(0, mailbox)?;
        self.run(command, Input::Mailbox, Output::Value)
    }

    /// Runs a command that fills a mailbox, and copies that to `reply`.
    pub(crate) fn query(&mut self, command: Command, reply: &mut [u8]) -> Result {
        self.run(command, Input::Value(0), Output::Mailbox)?;
        self.outbox()?.read_bytes(0, reply)
    }

    /// Runs `command`. Fails only if the card does; the caller must check the firmware's status.
    #[inline(never)]
    pub(crate) fn exchange(
        &mut self,
        command: Command,
        input: Input,
        output: Output,
    ) -> Result<Outcome> {
        self.execute(command, input, output)
    }

    /// [`Self::exchange`], without a call.
    #[inline(always)]
    fn execute(&mut self, command: Command, input: Input, output: Output) -> Result<Outcome> {
        let (channel, commands) = (self.channel, &self.channel.card.commands);
        let [inbox, outbox] = commands.addresses[self.slot % SLOTS];
        let input = match input {
            Input::Value(value) => value,
            Input::Mailbox => inbox,
        };
        let output = if output == Output::Mailbox { outbox } else { 0 };
        // Reading the clock twice would be a large part of what a command costs the CPU.
        let is_routine = commands.by_event.read_once() & commands.started.read_once() != 0;
        let outcome = if is_routine && params::DEBUG_LEVEL.get() == 0 {
            let outcome = self.await_event(command, input, output, None);
            commands.record(command, outcome, None);
            outcome
        } else {
            self.timed(command, input, output, None)
        };
        if outcome == Err(ETIMEDOUT) {
            channel.time_out(command);
        }
        outcome
    }

    /// Runs `command`, and turns a refusal into an error and a line in the log.
    #[inline]
    pub(crate) fn run(&mut self, command: Command, input: Input, output: Output) -> Result<u64> {
        let outcome = self.exchange(command, input, output)?;
        self.channel.card.check_status(command, outcome)
    }

    /// Posts `command`, and sleeps until an event has its outcome. `limit` is as in [`Patience`].
    #[inline(always)]
    fn await_event(
        &self,
        command: Command,
        input: u64,
        output: u64,
        limit: Option<Delta>,
    ) -> Result<Outcome> {
        let channel = self.channel;
        let slot = &channel.card.commands.slots[self.slot % SLOTS];
        let token = slot.expect();
        let posted = channel.post(command, command.words(input, output, Some(token)));
        let waited = posted.and_then(|()| {
            let soon = slot.wait(HEALTH_INTERVAL);
            soon.or_else(|_| await_late(slot, Patience::new(channel, command, limit)))
        });
        slot.collect(token, waited)
    }

    /// Runs `command` by event or by polling, and enters it in the history with its duration.
    #[cold]
    #[inline(never)]
    fn timed(
        &self,
        command: Command,
        input: u64,
        output: u64,
        limit: Option<Delta>,
    ) -> Result<Outcome> {
        let (card, start) = (self.channel.card, Instant::<Monotonic>::now());
        let outcome = match card.commands.by_event.read_once() {
            0 => (self.channel).poll(command, command.words(input, output, None)),
            _ => self.await_event(command, input, output, limit),
        };
        (card.commands).record(command, outcome, Some(start.elapsed()));
        outcome.inspect(|it| card.trace_outcome(command, it.status))
    }
}

impl Drop for CommandSlot<'_> {
    fn drop(&mut self) {
        let bit = 1 << (self.slot % SLOTS);
        self.channel.card.commands.taken.subtract(bit, Release);
    }
}

/// How long a command may take.
struct Patience<'a> {
    channel: Channel<'a>,
    command: Command,
    /// A limit in place of `cmd_timeout`.
    limit: Option<Delta>,
    has_warned: bool,
}

impl<'a> Patience<'a> {
    fn new(channel: Channel<'a>, command: Command, limit: Option<Delta>) -> Self {
        Self {
            channel,
            command,
            limit,
            has_warned: false,
        }
    }

    /// Fails if the card has failed, or the command has timed out.
    #[cold]
    #[inline(never)]
    fn keep_waiting(&mut self, waited: Delta) -> Result {
        self.channel.check_health();
        self.channel.check()?;
        let mut limit = self.limit.unwrap_or_else(params::command_timeout);
        if self.channel.card.commands.started.load(Relaxed) == 0 {
            limit = limit.min(START_TIMEOUT);
        }
        if waited >= limit {
            return Err(ETIMEDOUT);
        }
        let is_late = self.limit.is_none() && waited.as_millis() >= limit.as_millis() / LATE_SHARE;
        if is_late && !core::mem::replace(&mut self.has_warned, true) {
            dev_warn!(
                self.channel.card.device(),
                "command {} on {:#x} is still unanswered; the firmware may be busy\n",
                self.command.opcode.name(),
                self.command.in_modifier
            );
        }
        Ok(())
    }
}

impl<'a> Channel<'a> {
    /// Waits for a free slot. The wait is bounded, since every command is.
    #[inline(always)]
    pub(crate) fn command_slot(self) -> Result<CommandSlot<'a>> {
        self.check()?;
        let permit = self.card.commands.permits.acquire();
        // There are no more permits than slots, so one is free.
        let first_free = |taken: u32| taken.trailing_ones() as usize % SLOTS;
        let (bits, mut taken) = (&self.card.commands.taken, 0);
        while let Err(newer) = bits.cmpxchg(taken, taken | (1 << first_free(taken)), Acquire) {
            taken = newer;
        }
        Ok(CommandSlot {
            channel: self,
            slot: first_free(taken),
            _permit: permit,
        })
    }

    /// Runs a command that has no input mailbox, in a slot of its own, and returns its result.
    #[inline(never)]
    pub(super) fn run_alone(self, command: Command, value: u64, output: Output) -> Result<u64> {
        let outcome = (self.command_slot()?).execute(command, Input::Value(value), output)?;
        self.card.check_status(command, outcome)
    }

    #[cold]
    #[inline(never)]
    fn time_out(self, command: Command) {
        self.card.counters.command_timeouts.bump();
        let (name, in_modifier) = (command.opcode.name(), command.in_modifier);
        self.fail(fmt!("command {name} on {in_modifier:#x} timed out"));
    }

    /// Fails with `ETIMEDOUT`, and leaves the card alive, if a NOP causes no interrupt.
    pub(crate) fn test_interrupt(self) -> Result {
        // With this input modifier, the firmware completes the NOP at once.
        let nop = Opcode::Nop.on(0x1f);
        let outcome = (self.command_slot()?).timed(nop, 0, 0, Some(INTERRUPT_TIMEOUT))?;
        self.card.check_status(nop, outcome).map(drop)
    }
}

/// Goes on waiting for a command that has not been answered in one [`HEALTH_INTERVAL`].
#[cold]
fn await_late(slot: &Slot, mut patience: Patience<'_>) -> Result {
    let mut waited = Delta::ZERO;
    loop {
        waited += HEALTH_INTERVAL;
        patience.keep_waiting(waited)?;
        if slot.wait(HEALTH_INTERVAL).is_ok() {
            return Ok(());
        }
    }
}

impl Card {
    #[inline(never)]
    fn trace_outcome(&self, command: Command, Status(status): Status) {
        let (name, in_modifier) = (command.opcode.name(), command.in_modifier);
        trace!(
            self,
            "command {name} on {in_modifier:#x}: status {status:#04x}\n"
        );
    }

    /// Turns the `outcome` of `command` into its result.
    #[inline]
    pub(crate) fn check_status(&self, command: Command, outcome: Outcome) -> Result<u64> {
        match outcome.status {
            Status::OK => Ok(outcome.output),
            status => Err(self.refusal(command, status)),
        }
    }

    #[cold]
    #[inline(never)]
    fn refusal(&self, command: Command, status: Status) -> Error {
        let (meaning, class) = status.explain();
        self.counters.command_errors.bump();
        ratelimited!(dev_warn!(
            self.device(),
            "command {} on {:#x} failed: {meaning} (status {:#04x})\n",
            command.opcode.name(),
            command.in_modifier,
            status.0
        ));
        match class {
            ErrorClass::Invalid => EINVAL,
            ErrorClass::NoResources => ENOMEM,
            ErrorClass::Busy => EBUSY,
            ErrorClass::Internal => EIO,
        }
    }

    /// Hands the outcome in an event to the command with that `token`, if one is waiting.
    #[inline]
    pub(crate) fn complete(&self, token: u16, outcome: Outcome) -> bool {
        self.commands.slots[usize::from(token) % SLOTS].answer(token, Some(outcome))
    }

    /// Takes on what new firmware says about its command interface. No command may be in flight.
    pub(super) fn configure_commands(&self, firmware: &Firmware) {
        let (commands, wanted) = (&self.commands, firmware.max_commands.min(SLOTS));
        let count = commands.permit_count.xchg(wanted, Relaxed);
        (count..wanted).for_each(|_| commands.permits.release());
        (wanted..count).for_each(|_| core::mem::forget(commands.permits.acquire()));

        let doorbell = firmware.doorbell.and_then(|place| {
            CommandDoorbell::map(self, &place)
                .inspect_err(|_| {
                    dev_warn!(self.device(), "the doorbell for commands is unusable\n")
                })
                .ok()
        });
        *commands.hcr.lock() = doorbell;
    }

    /// Chooses between waiting for events and polling. No command may be in flight.
    pub(crate) fn use_events(&self, by_event: bool) {
        self.commands.by_event.store(by_event.into(), Relaxed);
    }

    /// Notes that the card has come up. From now on, only `debug_level` has commands timed.
    pub(crate) fn finish_starting(&self) {
        self.commands.started.store(1, Relaxed);
    }
}
