// SPDX-License-Identifier: GPL-2.0

//! The command register and the command doorbell.

use std::time::{Duration, Instant};

use fabric::Context;
use fastrand::Rng;

use super::commands::{Input, Mode, Spec, spec_of};
use super::{Outcome, Refusal, Reply, Request, Status, ensure};
use crate::block::Block;
use crate::bus::{Conduct, PAGE};
use crate::card::{Card, timer};
use crate::eq::{Event, kind};
use crate::faults::Mishap;
use crate::registers::COMMAND_DOORBELL;

const CONTROL: usize = 6;
const GO: u32 = 1 << 23;
const WANTS_EVENT: u32 = 1 << 22;
const SYNC_TPT: u16 = 0x2f;
/// Far below a driver's timeout, so a command that is no later hides nothing from it.
const PATIENCE: Duration = Duration::from_secs(10);

/// The seven words of a command, and its serial number.
#[derive(Clone, Copy, Debug)]
pub struct Command([u32; 7], u64);

impl Command {
    fn long(&self, at: usize) -> u64 {
        (u64::from(self.0[at]) << 32) | u64::from(self.0[at + 1])
    }

    fn opcode(&self) -> u16 {
        self.0[CONTROL] as u16 & 0xfff
    }

    fn token(&self) -> u32 {
        self.0[5] >> 16
    }

    fn wants_event(&self) -> bool {
        self.0[CONTROL] & WANTS_EVENT != 0
    }

    fn name(&self) -> String {
        match spec_of(self.opcode()) {
            Some(spec) => format!("{}({:#x})", spec.name, self.0[2]),
            None => format!("command {:#x}", self.opcode()),
        }
    }
}

pub struct Held {
    command: Command,
    /// A stuck command is never due.
    due: Option<Instant>,
    /// A fault has delayed it.
    pub is_late: bool,
    holds_register: bool,
}

impl Card {
    pub fn write_command_register(&mut self, cx: &mut Context<'_>, word: usize, value: u32) {
        let register = &mut self.firmware.register;
        if register[CONTROL] & GO != 0 {
            return self
                .bus
                .complain("the command register was written while busy".into());
        }
        register[word] = value;
        if register[CONTROL] & GO != 0 {
            let command = Command(*register, self.firmware.arrivals);
            self.accept(cx, command, true);
            // The register is free once firmware has queued a command that ends in an event.
            let is_held = self.firmware.held.iter().any(|held| held.holds_register);
            if command.wants_event() && !self.firmware.crashed && !is_held {
                register_done(&mut self.firmware.register, 0);
            }
        }
    }

    /// Takes the next of the eight words. Assumed: the last one starts the command.
    pub fn write_command_doorbell(&mut self, cx: &mut Context<'_>, offset: u64, value: u32) {
        let mut words = std::mem::take(&mut self.firmware.doorbell);
        if offset != COMMAND_DOORBELL {
            return self.bus.complain(format!(
                "a word of a command went to offset {offset:#x} of the doorbell page"
            ));
        }
        match words[..]
            .try_into()
            .map(|words| Command(words, self.firmware.arrivals))
        {
            Ok(command) if value == 0 && command.wants_event() && command.0[CONTROL] & GO != 0 => {
                self.counters.doorbell_commands += 1;
                self.accept(cx, command, false);
            }
            Ok(command) => self
                .bus
                .complain(format!("{}: malformed doorbell", command.name())),
            Err(_) => {
                words.push(value);
                self.firmware.doorbell = words;
            }
        }
    }

    fn accept(&mut self, cx: &mut Context<'_>, command: Command, in_register: bool) {
        self.firmware.arrivals += 1;
        *self.counters.commands.entry(command.opcode()).or_default() += 1;
        if self.firmware.crashed {
            return;
        }
        if command.wants_event() {
            self.check_slot(command);
        }
        let is_sync = command.opcode() == SYNC_TPT;
        if is_sync {
            self.begin_sync(command.1);
        }
        let mishap = self.faults.strike(command.opcode());
        let delay = match mishap {
            None => return self.take_time(cx, command, in_register),
            Some(Mishap::Nonsense(seed)) => return self.execute(cx, command, Some(seed)),
            Some(Mishap::Fail(status)) => {
                if !spec_of(command.opcode()).is_some_and(Spec::fails_cleanly) {
                    self.bus.misbehave(Conduct::Misleading);
                }
                return self.finish(command, status, 0);
            }
            Some(Mishap::Crash) => return self.crash(),
            Some(Mishap::Vanish) => return self.set_absent(true),
            Some(Mishap::Late(delay) | Mishap::Slow(delay)) => Some(delay),
            Some(Mishap::Stuck) => None,
        };
        let may_be_honest = is_sync || matches!(mishap, Some(Mishap::Slow(_)));
        if !(may_be_honest && delay.is_some_and(|delay| delay <= PATIENCE)) {
            self.bus.misbehave(Conduct::Misleading);
        }
        let due = delay.map(|delay| Instant::now() + delay);
        self.firmware.held.push(Held {
            command,
            due,
            is_late: due.is_some(),
            holds_register: false,
        });
        self.run_late_commands(cx);
    }

    /// Runs a command now or a little later, so that the next one may overtake it.
    fn take_time(&mut self, cx: &mut Context<'_>, command: Command, in_register: bool) {
        let chosen = self.faults.command_times.get(&command.opcode()).copied();
        let delay = chosen.or_else(|| self.quirks.delay(spec_of(command.opcode())?.name));
        let Some(delay) = delay else {
            return self.execute(cx, command, None);
        };
        self.counters.slow_commands += 1;
        self.firmware.held.push(Held {
            command,
            due: Some(Instant::now() + delay.time),
            is_late: false,
            holds_register: in_register && command.wants_event() && delay.holds_register,
        });
        self.run_late_commands(cx);
    }

    fn check_slot(&mut self, command: Command) {
        if !self.chip.events.routes.contains_key(&kind::COMMAND) {
            self.bus.complain(format!(
                "{} wants an event, but no EQ takes it",
                command.name()
            ));
        }
    }

    pub fn run_late_commands(&mut self, cx: &mut Context<'_>) {
        let now = Instant::now();
        let is_due = |held: &Held| held.due.is_some_and(|due| due <= now);
        while let Some(index) = self.firmware.held.iter().position(is_due) {
            let held = self.firmware.held.remove(index);
            if !self.firmware.crashed {
                if held.holds_register {
                    register_done(&mut self.firmware.register, 0);
                }
                self.execute(cx, held.command, None);
            }
        }
        if let Some(next) = self.firmware.held.iter().filter_map(|held| held.due).min() {
            cx.set_timer(timer::LATE_COMMANDS, next - now);
        }
    }

    fn execute(&mut self, cx: &mut Context<'_>, command: Command, nonsense: Option<u64>) {
        let result = self.dispatch(cx, command).and_then(|mut reply| {
            if !matches!(reply, Reply::None) {
                if let Some(seed) = nonsense.or_else(|| self.faults.next_random_reply()) {
                    garble(&mut reply, &mut Rng::with_seed(seed));
                    self.bus.misbehave(Conduct::Misleading);
                }
            }
            self.hand_back(command, reply)
        });
        match result {
            Ok(immediate) => self.finish(command, 0, immediate),
            Err(Refusal { status, cause }) => {
                if let Some(cause) = cause {
                    self.bus.complain(format!("{}: {cause}", command.name()));
                }
                self.finish(command, status as u8, 0);
            }
        }
        if let Some(event) = self.firmware.after_completion.take() {
            self.raise(event);
        }
    }

    fn dispatch(&mut self, cx: &mut Context<'_>, command: Command) -> Outcome {
        let mode = self.board.by_mode(Mode::Tavor, Mode::MemFree);
        let spec = spec_of(command.opcode()).filter(|spec| [Mode::Any, mode].contains(&spec.mode));
        let spec = spec.ok_or_else(|| Refusal::violation(Status::BadOpcode, "unknown".into()))?;
        let mut request = Request {
            name: spec.name,
            serial: command.1,
            input: command.long(0),
            modifier: command.0[2],
            variant: (command.0[CONTROL] >> 12) as u8 & 0xf,
            inbox: Block::default(),
        };
        Block::from_words(&command.0[5..]).check_reserved(&[(0, 0xffff_0000), (4, 0x00c0_ffff)])?;
        let (stage, variant) = (self.firmware.stage, request.variant);
        ensure!(
            spec.takes_variant(variant, self.board.is_lenient),
            Status::BadOpcode,
            "opcode modifier {variant}"
        );
        ensure!(
            spec.stages.contains(&stage),
            Status::BadSystemState,
            "the card is {stage:?}"
        );
        if let Some(size) = spec.input.mailbox_size(request.modifier, variant) {
            let address = std::mem::take(&mut request.input);
            check_mailbox(address, size)?;
            request.inbox = Block::zeroed(size);
            self.bus.read(spec.name, address, &mut request.inbox.0)?;
        }
        ensure!(
            request.input == 0 || matches!(spec.input, Input::Immediate),
            "it takes no input, but has {:#x}",
            request.input
        );
        if let Some(trace) = &mut self.trace {
            let buckets = self.chip.layout.group_hash_size;
            trace.command(
                &request,
                !command.wants_event(),
                self.board.is_mem_free(),
                buckets,
            );
        }
        (spec.run)(self, cx, &request)
    }

    /// Writes the output mailbox, or returns the immediate result.
    fn hand_back(&mut self, command: Command, reply: Reply) -> Result<u64, Refusal> {
        match reply {
            Reply::None => Ok(self.quirks.junk().into()),
            Reply::Immediate(value) => Ok(value),
            Reply::Mailbox(block) => {
                check_mailbox(command.long(3), block.0.len())?;
                self.bus.write(&command.name(), command.long(3), &block.0)?;
                Ok(0)
            }
        }
    }

    fn finish(&mut self, command: Command, status: u8, immediate: u64) {
        let (high, low) = ((immediate >> 32) as u32, immediate as u32);
        if command.wants_event() {
            let words = [command.token(), 0, status.into(), high, low, 0];
            self.raise(Event {
                kind: kind::COMMAND,
                subtype: 0,
                words,
            });
        } else {
            self.firmware.register[3..5].copy_from_slice(&[high, low]);
            register_done(&mut self.firmware.register, status);
        }
    }
}

fn register_done(register: &mut [u32; 7], status: u8) {
    register[CONTROL] = (u32::from(status) << 24) | (register[CONTROL] & (GO - 1));
}

fn check_mailbox(address: u64, size: usize) -> Result<(), Refusal> {
    ensure!(
        address != 0 && address % PAGE == 0,
        "mailbox {address:#x} is not a page"
    );
    ensure!(
        (1..=PAGE).contains(&(size as u64)),
        "a mailbox of {size} bytes"
    );
    Ok(())
}

/// Replaces all of a reply, or a few bytes of it, which gets further past a driver's checks.
fn garble(reply: &mut Reply, rng: &mut Rng) {
    match reply {
        Reply::None => {}
        Reply::Immediate(value) => *value = rng.u64(..) >> rng.u32(..64),
        Reply::Mailbox(Block(bytes)) => match rng.u8(..8) {
            0 => bytes.fill(0),
            1 => bytes.fill(0xff),
            2 | 3 => rng.fill(bytes),
            _ => {
                for _ in 0..rng.usize(1..=bytes.len() / 8) {
                    let at = rng.usize(..bytes.len());
                    bytes[at] = rng.u8(..);
                }
            }
        },
    }
}
