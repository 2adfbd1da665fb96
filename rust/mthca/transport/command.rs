// SPDX-License-Identifier: GPL-2.0

//! Running firmware commands.
//!
//! Mailboxes are allocated once, with the card, so no command fails for lack of memory, and none
//! is freed while the firmware may still write it: a command that is not answered in time fails
//! the card.
//!
//! Lock order: a slot's `staging`, `hcr`, then `slots`.

mod hcr;
mod history;

use self::history::{Entry, History};
use super::card::{trace, Card};
use crate::{
    hw::{
        command::{Command, ErrorClass, Opcode, Status},
        firmware::Firmware,
    },
    params,
};
use kernel::{
    device::{Bound, Device},
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        Arc, Mutex, MutexGuard, SetOnce,
    },
    time::{Delta, Instant, Monotonic},
};
use mad::Block;
use pin_init::pin_init_array_from_fn;
use support::{
    dma::Buffer,
    memory::Window,
    mmio::Mmio,
    new_irq_lock, ratelimited,
    sync::{Completion, IrqLock, Permit, Semaphore},
};

/// The size and alignment of a mailbox.
pub(crate) const MAILBOX: usize = 4096;

/// Commands in flight. A token's low bits are its slot.
const SLOTS: usize = 8;

/// Room to put the largest mailbox together, which is too large for the stack.
pub(crate) type Staging = Block<0x200>;

/// How often a waiting command looks whether the card is still alive.
const HEALTH_INTERVAL: Delta = Delta::from_millis(500);
/// How long the interrupt for a NOP may take.
const INTERRUPT_TIMEOUT: Delta = Delta::from_secs(2);

/// How a command has ended.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    pub(crate) status: Status,
    /// The result of a command that has no output mailbox.
    pub(crate) output: u64,
}

#[derive(Clone, Copy)]
enum Phase {
    Idle,
    Waiting,
    Answered(Outcome),
}

/// What each slot waits for, and what has happened.
struct Slots {
    tokens: [u16; SLOTS],
    phases: [Phase; SLOTS],
    history: History,
}

/// The state of the command interface.
#[pin_data]
pub(super) struct Commands {
    /// Held while a command is written, and until it ends if it is polled for.
    #[pin]
    hcr: Mutex<()>,
    #[pin]
    permits: Semaphore,
    /// A bit for each slot that a [`CommandSlot`] has.
    taken: Atomic<u32>,
    #[pin]
    slots: IrqLock<Slots>,
    #[pin]
    answered: [Completion; SLOTS],
    /// The input mailbox of each slot, followed by its output mailbox.
    mailboxes: Buffer,
    #[pin]
    staging: [Mutex<Staging>; SLOTS],
    doorbell: SetOnce<(Mmio, [u16; 8])>,
    /// Set while outcomes arrive as events.
    by_event: Atomic<bool>,
    /// Set once the driver has begun to let go of the card.
    closing: Atomic<bool>,
    /// Set once the card has started. Until then every command is timed.
    started: Atomic<bool>,
}

impl Commands {
    pub(super) fn new(dev: &Device<Bound>) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            hcr <- new_mutex!(()),
            permits <- Semaphore::new(1),
            taken: Atomic::new(0),
            slots <- new_irq_lock!(Slots {
                tokens: core::array::from_fn(|slot| slot as u16),
                phases: [Phase::Idle; SLOTS],
                history: History::new()?,
            }),
            answered <- pin_init_array_from_fn(|_| Completion::new()),
            mailboxes: Buffer::new(dev, SLOTS * 2 * MAILBOX)?,
            staging <- pin_init_array_from_fn(|_| new_mutex!(Staging::ZERO)),
            doorbell: SetOnce::new(),
            by_event: Atomic::new(false),
            closing: Atomic::new(false),
            started: Atomic::new(false),
        })
    }

    /// Makes every waiting command look at the card's health.
    pub(super) fn wake_all(&self) {
        self.answered.iter().for_each(Completion::complete);
    }
}

/// The use of one slot and its two mailboxes.
pub(crate) struct CommandSlot<'a> {
    card: &'a Card,
    slot: usize,
    /// Where the card finds `inbox`.
    address: u64,
    pub(crate) inbox: Window<'a>,
    pub(crate) outbox: Window<'a>,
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
    /// The slot's staging area, with whatever its last user has left there.
    pub(crate) fn staging(&self) -> MutexGuard<'a, Staging> {
        self.card.commands.staging[self.slot % SLOTS].lock()
    }

    /// Runs a command that reads `mailbox`, and returns its result.
    pub(crate) fn submit(&mut self, command: Command, mailbox: &[u8]) -> Result<u64> {
        self.inbox.write_bytes(0, mailbox)?;
        self.run(command, Input::Mailbox, Output::Value)
    }

    /// Runs a command that fills a mailbox, and copies that to `reply`.
    pub(crate) fn query(&mut self, command: Command, reply: &mut [u8]) -> Result {
        self.run(command, Input::Value(0), Output::Mailbox)?;
        self.outbox.read_bytes(0, reply)
    }

    /// Runs `command`. Fails only with the card; the firmware's verdict is the caller's to judge.
    pub(crate) fn exchange(
        &mut self,
        command: Command,
        input: Input,
        output: Output,
    ) -> Result<Outcome> {
        let inbox = self.address;
        let input = match input {
            Input::Value(value) => value,
            Input::Mailbox => inbox,
        };
        let output = match output {
            Output::Value => 0,
            Output::Mailbox => inbox.wrapping_add(MAILBOX as u64),
        };
        self.card.execute(self.slot, command, input, output)
    }

    /// Runs `command`, and turns a refusal into an error and a line in the log.
    pub(crate) fn run(&mut self, command: Command, input: Input, output: Output) -> Result<u64> {
        let outcome = self.exchange(command, input, output)?;
        self.card.check_status(command, outcome)
    }
}

impl Card {
    fn execute(&self, slot: usize, command: Command, input: u64, output: u64) -> Result<Outcome> {
        if self.has_failed() {
            return Err(EIO);
        }
        let outcome = if self.commands.by_event.load(Relaxed) {
            self.await_event(slot, command, [input, output], None)
        } else {
            self.await_poll(command, input, output)
        };
        match outcome {
            Ok(_) if params::DEBUG_LEVEL.get() == 0 => {}
            Ok(outcome) => self.trace_outcome(command, outcome.status),
            Err(ETIMEDOUT) => self.time_out(command),
            Err(_) => {}
        }
        outcome
    }

    #[cold]
    fn trace_outcome(&self, command: Command, Status(status): Status) {
        let (name, in_modifier) = (command.opcode.name(), command.in_modifier);
        trace!(
            self,
            "command {name} on {in_modifier:#x}: status {status:#04x}\n"
        );
    }

    #[cold]
    fn time_out(&self, command: Command) {
        self.counters.command_timeouts.bump();
        let (name, in_modifier) = (command.opcode.name(), command.in_modifier);
        self.fail(fmt!("command {name} on {in_modifier:#x} timed out"));
    }

    #[cold]
    fn await_poll(&self, command: Command, input: u64, output: u64) -> Result<Outcome> {
        let start = Instant::<Monotonic>::now();
        let outcome = self.poll(command.words(input, output, None));
        self.commands.slots.lock().history.record(Entry {
            command,
            outcome: outcome.ok(),
            duration: Some(start.elapsed()),
        });
        outcome
    }

    fn await_event(
        &self,
        slot: usize,
        command: Command,
        [input, output]: [u64; 2],
        limit: Option<Delta>,
    ) -> Result<Outcome> {
        let (commands, slot) = (&self.commands, slot % SLOTS);
        let token = {
            let mut slots = commands.slots.lock();
            slots.phases[slot] = Phase::Waiting;
            slots.tokens[slot] = slots.tokens[slot].wrapping_add(SLOTS as u16);
            slots.tokens[slot]
        };

        // Reading the clock twice would be a large part of what a command costs the CPU.
        let is_timed = !commands.started.load(Relaxed) || params::DEBUG_LEVEL.get() != 0;
        let start = is_timed.then(Instant::<Monotonic>::now);
        let answered = &commands.answered[slot];
        let waited = self
            .post(command.words(input, output, Some(token)))
            .and_then(|()| {
                let soon = answered.wait_timeout(HEALTH_INTERVAL);
                soon.or_else(|_| self.await_late(answered, limit))
            });

        let mut slots = commands.slots.lock();
        let outcome = match core::mem::replace(&mut slots.phases[slot], Phase::Idle) {
            Phase::Answered(outcome) => Ok(outcome),
            _ => waited.and(Err(EIO)),
        };
        slots.history.record(Entry {
            command,
            outcome: outcome.ok(),
            duration: start.map(|start| start.elapsed()),
        });
        if waited.is_err() {
            // The answer may have come between the timeout and the lock.
            answered.reinit();
        }
        outcome
    }

    /// Goes on waiting for a command that has not been answered in one [`HEALTH_INTERVAL`].
    #[cold]
    fn await_late(&self, answered: &Completion, limit: Option<Delta>) -> Result {
        let mut waited = Delta::ZERO;
        loop {
            waited += HEALTH_INTERVAL;
            self.keep_waiting(waited, limit)?;
            if answered.wait_timeout(HEALTH_INTERVAL).is_ok() {
                return Ok(());
            }
        }
    }
}

impl Drop for CommandSlot<'_> {
    fn drop(&mut self) {
        let bit = 1 << (self.slot % SLOTS);
        self.card.commands.taken.fetch_sub(bit, Release);
    }
}

impl Card {
    /// Waits for a free slot. The wait is bounded, since every command is.
    pub(crate) fn command_slot(&self) -> Result<CommandSlot<'_>> {
        let permit = self.commands.permits.acquire();
        let (commands, mut taken) = (&self.commands, 0u32);
        loop {
            // There are no more permits than slots, so one is free.
            let slot = taken.trailing_ones() as usize % SLOTS;
            let (mailboxes, offset) = (&commands.mailboxes, slot * 2 * MAILBOX);
            let both = mailboxes.window().window(offset, 2 * MAILBOX)?;
            let (inbox, outbox) = (both.window(0, MAILBOX)?, both.window(MAILBOX, MAILBOX)?);
            if let Err(newer) = commands.taken.cmpxchg(taken, taken | (1 << slot), Acquire) {
                taken = newer;
                continue;
            }
            return Ok(CommandSlot {
                card: self,
                slot,
                address: mailboxes.dma_address().wrapping_add(offset as u64),
                inbox,
                outbox,
                _permit: permit,
            });
        }
    }

    /// Runs a command that uses no mailbox, and returns its result.
    pub(crate) fn run(&self, command: impl Into<Command>, value: u64) -> Result<u64> {
        self.command_slot()?
            .run(command.into(), Input::Value(value), Output::Value)
    }

    /// Runs a command that reads `mailbox`, and returns its result.
    pub(crate) fn submit(&self, command: Command, mailbox: &[u8]) -> Result<u64> {
        self.command_slot()?.submit(command, mailbox)
    }

    /// Runs a command that fills a small mailbox.
    pub(crate) fn query<const N: usize>(&self, command: Command) -> Result<Block<N>> {
        let mut reply = Block::ZERO;
        self.command_slot()?.query(command, &mut reply.0)?;
        Ok(reply)
    }

    /// Runs a command that takes something away from the card. If the firmware refuses, the card
    /// fails: either way, it has let go on return.
    pub(crate) fn reclaim(&self, command: Command, value: u64, output: Output) {
        let cmd = self.command_slot();
        if cmd
            .and_then(|mut it| it.run(command, Input::Value(value), output))
            .is_err()
        {
            let (name, in_modifier) = (command.opcode.name(), command.in_modifier);
            self.fail(fmt!("the firmware refused {name} on {in_modifier:#x}"));
        }
    }

    /// Turns the `outcome` of `command` into its result.
    pub(crate) fn check_status(&self, command: Command, outcome: Outcome) -> Result<u64> {
        match outcome.status {
            Status::OK => Ok(outcome.output),
            status => Err(self.refusal(command, status)),
        }
    }

    #[cold]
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

    /// Whether to go on after a command has been waited for that long.
    #[cold]
    fn keep_waiting(&self, waited: Delta, limit: Option<Delta>) -> Result {
        self.check_health();
        if self.has_failed() {
            return Err(EIO);
        }
        if waited >= limit.unwrap_or_else(params::command_timeout) {
            return Err(ETIMEDOUT);
        }
        Ok(())
    }

    /// Hands the outcome in an event to the command with that `token`, if one is waiting.
    pub(crate) fn complete(&self, token: u16, outcome: Outcome) -> bool {
        let slot = usize::from(token) % SLOTS;
        let mut slots = self.commands.slots.lock();
        let awaited = slots.tokens[slot] == token && matches!(slots.phases[slot], Phase::Waiting);
        if awaited {
            slots.phases[slot] = Phase::Answered(outcome);
            self.commands.answered[slot].complete();
        }
        awaited
    }

    pub(super) fn configure_commands(&self, firmware: &Firmware) {
        for _ in 1..firmware.max_commands.min(SLOTS) {
            self.commands.permits.release();
        }
        if let Some(doorbell) = &firmware.doorbell {
            match self.map_doorbell(doorbell) {
                Ok(page) => drop(self.commands.doorbell.populate((page, doorbell.offsets))),
                Err(_) => dev_warn!(self.device(), "the doorbell for commands is unusable\n"),
            }
        }
    }

    /// Chooses between waiting for events and polling. No command may be in flight.
    pub(crate) fn use_events(&self, by_event: bool) {
        self.commands.by_event.store(by_event, Relaxed);
    }

    /// Fails with `ETIMEDOUT`, and leaves the card alive, if a NOP causes no interrupt.
    pub(crate) fn test_interrupt(&self) -> Result {
        // The modifier asks for the outcome at once.
        let nop = Opcode::Nop.on(0x1f);
        let cmd = self.command_slot()?;
        let outcome = self.await_event(cmd.slot, nop, [0, 0], Some(INTERRUPT_TIMEOUT))?;
        self.check_status(nop, outcome).map(drop)
    }

    /// Notes that the card has come up. From now on, only `debug_level` has commands timed.
    pub(crate) fn finish_starting(&self) {
        self.commands.started.store(true, Relaxed);
    }

    /// Notes that the driver is letting go of the card.
    pub(crate) fn begin_closing(&self) {
        self.commands.closing.store(true, Relaxed);
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.commands.closing.load(Relaxed)
    }

    /// Whether any command is in flight.
    pub(crate) fn is_busy(&self) -> bool {
        self.commands.taken.load(Relaxed) != 0
    }
}

/// Something that the firmware has been told to start, and the command that stops it.
pub(crate) struct Undo {
    card: Arc<Card>,
    command: Command,
    value: u64,
    /// Whether memory is freed that the card could still reach if it refused.
    guards_memory: bool,
}

impl Undo {
    /// Arranges for [`Card::reclaim`] to run `command` on drop.
    pub(crate) fn new(card: &Arc<Card>, command: impl Into<Command>, value: u64) -> Self {
        Self {
            card: card.clone(),
            command: command.into(),
            value,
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
}

impl Drop for Undo {
    fn drop(&mut self) {
        if self.guards_memory {
            self.card.reclaim(self.command, self.value, Output::Value);
        } else {
            // `run` has logged the refusal.
            let _ = self.card.run(self.command, self.value);
        }
    }
}
