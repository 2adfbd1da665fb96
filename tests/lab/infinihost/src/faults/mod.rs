// SPDX-License-Identifier: GPL-2.0

//! What `lab inject` does to a card.

mod bursts;
mod completions;

use std::collections::{HashMap, VecDeque};
use std::str::FromStr;
use std::time::Duration;

use fabric::{Context, Help};
use fastrand::Rng;

use crate::block::Block;
use crate::board::{Board, Srqs, help};
use crate::bus::Conduct;
use crate::card::Card;
use crate::cq::Failure;
use crate::eq::{Event, kind};
use crate::quirks::Delay;
use crate::{firmware, number};
use bursts::{Burst, Source};
use completions::Tampering;

/// The faults. Armed ones outlast a reset, so they can be aimed at a probe.
///
/// WHICH is a command's name, for the next of its kind, or N, for the Nth command from now.
pub const FAULTS: &[Help] = help! {
    "reregister-eqe" "PORT [COUNT]" "post event 0x16 for a port from 0 to 3, if the driver has subscribed";
    "reregister-mode" "never|before|after" "post 0x16 for a Set(PortInfo), on this side of its completion";
    "catastrophic" "[TYPE]" "fill the error buffer, by default as for an internal error, and answer nothing until reset";
    "catastrophic-event" "" "the same, after event 0x08; in Tavor mode that is an interrupt without an EQE";
    "fail-command" "WHICH [STATUS]" "fail a command (a name, or N for the Nth from now); status 1 by default";
    "late-command" "WHICH MILLISECONDS" "run a command only after this time";
    "slow-command" "WHICH MILLISECONDS" "the same, but within any driver's timeout, so that all rules stay in force";
    "crash-at-command" "WHICH" "have a catastrophic error in place of a command";
    "vanish-at-command" "WHICH" "fall off the bus in place of a command, until all-ones off";
    "command-time" "NAME MILLISECONDS [busy]" "every such command takes this long, until 0 is given; all rules stay in force. busy: GO stays set";
    "stuck-command" "WHICH" "never complete a command";
    "nonsense-reply" "WHICH SEED" "run a command, and garble its output";
    "random-replies" "SEED COUNT" "garble the next COUNT outputs of commands";
    "mad-status" "ATTRIBUTE STATUS" "until the next INIT_IB, answer Gets of this SMP attribute with that status and junk";
    "bad-checksums" "COUNT" "get the checksums of the next COUNT TCP segments wrong";
    "pass-checksums" "on|off" "report every TCP or UDP checksum that arrives as good";
    "send-with-invalidate" "on|off|COUNT [RKEY]" "as a newer card would, ask the peer to invalidate RKEY (0) in every plain RC send, or the next COUNT";
    "immediate-invalidates" "on|off" "turn every RC send with immediate data into one that asks the peer to invalidate that R_Key";
    "lose-interrupts" "msix|intx|all|none|COUNT" "withhold interrupts of one kind, or the next COUNT";
    "spurious-interrupts" "COUNT" "raise interrupts without events, on each EQ in turn";
    "lose-doorbells" "on|off" "drop all writes to BAR2";
    "all-ones" "on|off" "fall off the bus: read as all ones, and do nothing";
    "firmware-srqs" "on|off" "give the firmware shared receive queues or take them away, as flashing another would";
    "event" "TYPE [SUBTYPE [WORD...]]" "post any event, with up to six words of data";
    "event-burst" "COUNT TYPE [SUBTYPE [WORD...]]" "post it COUNT times, as the EQ has room";
    "event-flood" "COUNT TYPE [SUBTYPE [WORD...]]" "post it up to 65535 times at once, if subscribed, even if the EQ overruns";
    "random-events" "SEED COUNT" "post events of any type but 0x08 and 0x0f, as the EQs have room";
    "completion" "CQN|newest WORD..." "write any entry, of up to eight words, to a CQ";
    "random-completions" "SEED COUNT" "write random entries to live CQs, as they have room";
    "garble-completions" "SEED COUNT" "change fields of the next COUNT real entries of ordinary QPs, but not the QP or WQE";
    "misdirect-receives" "on|off" "name no real QP in the entries for ordinary QPs' receives, flushed ones too";
    "receive-length" "BYTES [QPN]" "report this length for the next good receive of that QP, or of any ordinary one";
    "eq-overrun" "" "fill the asynchronous EQ with ECC events until it overruns";
    "allow-eq-overruns" "on|off" "do not count an overrun of an EQ as a violation";
    "cq-overrun" "CQN|newest" "put a CQ in error";
    "qp-error" "QPN|newest" "put a QP in error, with a fatal event";
    "srq-error" "SRQN|newest" "put an SRQ in error";
    "trap" "PORT" "hand the driver trap 144 to forward to the subnet manager";
    "trace-mark" "TEXT" "start a section in the trace";
    "clear" "" "disarm every fault";
};

/// Which interrupts are withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    MsiX,
    Intx,
    All,
    Next(u64),
}

impl FromStr for Loss {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "msix" => Self::MsiX,
            "intx" => Self::Intx,
            "all" => Self::All,
            "none" => Self::Next(0),
            count => Self::Next(number(count)?),
        })
    }
}

impl Loss {
    pub fn swallows(&mut self, is_msix: bool) -> bool {
        match self {
            Self::MsiX => is_msix,
            Self::Intx => !is_msix,
            Self::All => true,
            Self::Next(0) => false,
            Self::Next(count) => {
                *count -= 1;
                true
            }
        }
    }
}

/// When firmware posts event 0x16 for a Set(PortInfo), relative to the command's completion.
#[derive(Clone, Copy, Debug)]
pub enum Reregister {
    Never,
    Before,
    After,
}

/// What befalls a command.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Fail(u8),
    Late(Duration),
    Slow(Duration),
    Stuck,
    Crash,
    Vanish,
    Nonsense(u64),
}

enum Target {
    /// The command after so many more.
    After(u64),
    Opcode(u16),
}

pub struct Faults {
    pub reregister: Reregister,
    pub lost_interrupts: Loss,
    pub loses_doorbells: bool,
    pub allows_eq_overruns: bool,
    /// By attribute.
    pub mad_statuses: HashMap<u16, u16>,
    pub bad_checksums: u64,
    pub passes_checksums: bool,
    /// By opcode.
    pub command_times: HashMap<u16, Delay>,
    pub immediate_invalidates: bool,
    /// How many more sends carry an R_Key to invalidate, and that key.
    invalidations: (u64, u32),
    completions: Tampering,
    commands: Vec<(Target, Mishap)>,
    random_replies: Option<(Rng, u64)>,
    bursts: VecDeque<Burst>,
}

impl Faults {
    pub fn new(board: &Board) -> Self {
        Self {
            lost_interrupts: board.lost_interrupts,
            loses_doorbells: board.loses_doorbells,
            ..Self::none()
        }
    }

    fn none() -> Self {
        Self {
            reregister: Reregister::Never,
            lost_interrupts: Loss::Next(0),
            loses_doorbells: false,
            allows_eq_overruns: false,
            mad_statuses: HashMap::new(),
            bad_checksums: 0,
            passes_checksums: false,
            command_times: HashMap::new(),
            immediate_invalidates: false,
            invalidations: (0, 0),
            completions: Tampering::default(),
            commands: Vec::new(),
            random_replies: None,
            bursts: VecDeque::new(),
        }
    }

    pub fn pending(&self) -> u64 {
        let replies = self.random_replies.iter().map(|(_, left)| *left);
        let entries = self.bursts.iter().map(|burst| burst.left);
        replies
            .chain(entries)
            .chain([self.completions.pending(), self.bad_checksums])
            .fold(self.commands.len() as u64, u64::saturating_add)
    }

    /// Counts a command, and takes the fault that is aimed at it.
    pub fn strike(&mut self, opcode: u16) -> Option<Mishap> {
        let mut struck = None;
        self.commands.retain_mut(|(target, mishap)| match target {
            Target::After(left @ 1..) => {
                *left -= 1;
                true
            }
            Target::Opcode(wanted) if *wanted != opcode => true,
            _ if struck.is_some() => true,
            _ => struck.replace(*mishap).is_some(),
        });
        struck
    }

    /// The seed with which to garble the next reply, if any.
    pub fn next_random_reply(&mut self) -> Option<u64> {
        let (rng, left) = self.random_replies.as_mut()?;
        *left = left.checked_sub(1)?;
        Some(rng.u64(..))
    }

    /// The R_Key that the next plain RC send asks its peer to invalidate, if any.
    pub fn next_invalidation(&mut self) -> Option<u32> {
        let (left, key) = &mut self.invalidations;
        *left = left.checked_sub(1)?;
        Some(*key)
    }

    fn aim(&mut self, which: &str, mishap: Mishap) -> Result<(), String> {
        let target = match (firmware::opcode_of(which), which.parse::<u64>()) {
            (Some(opcode), _) => Target::Opcode(opcode),
            (_, Ok(nth @ 1..)) => Target::After(nth - 1),
            _ => {
                return Err(format!(
                    "{which:?} is neither a command nor a number from 1"
                ));
            }
        };
        self.commands.push((target, mishap));
        Ok(())
    }
}

fn switch(text: &str) -> Result<bool, String> {
    match text {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err(format!("{text:?} is neither on nor off")),
    }
}

fn milliseconds(text: &str) -> Result<Duration, String> {
    Ok(Duration::from_millis(number::<u32>(text)?.into()))
}

/// Parses up to `N` words. Missing ones are 0.
fn words<const N: usize>(texts: &[&str]) -> Result<[u32; N], String> {
    let mut words = [0; N];
    if texts.len() > N {
        return Err(format!("at most {N} words fit"));
    }
    for (word, text) in words.iter_mut().zip(texts) {
        *word = number(text)?;
    }
    Ok(words)
}

fn parse_event(kind: &str, rest: &[&str]) -> Result<Event, String> {
    let (subtype, data) = rest.split_first().unwrap_or((&"0", &[]));
    Ok(Event {
        kind: number(kind)?,
        subtype: number(subtype)?,
        words: words(data)?,
    })
}

/// Picks a live object by its number, or the newest.
fn pick(text: &str, newest: u32, is_live: impl Fn(&u32) -> bool) -> Result<u32, String> {
    let chosen = if text == "newest" {
        newest
    } else {
        number(text)?
    };
    Some(chosen)
        .filter(is_live)
        .ok_or(format!("the card has no such object: {chosen:#x}"))
}

impl Card {
    pub fn inject_fault(
        &mut self,
        cx: &mut Context<'_>,
        fault: &str,
        args: &[&str],
    ) -> Result<(), String> {
        let help = FAULTS.iter().find(|help| help.name == fault);
        let help = help.ok_or_else(|| format!("no such fault: {fault}"))?;
        let (chip, counters, faults) = (&self.chip, &self.counters, &mut self.faults);
        let cq = |text| pick(text, counters.newest_cq, |cq| chip.cqs.contains_key(cq));
        let seeded = |seed| number(seed).map(Rng::with_seed);
        match (fault, args) {
            ("reregister-eqe", [port]) => self.inject_reregister(cx, port, 1)?,
            ("reregister-eqe", [port, count]) => {
                self.inject_reregister(cx, port, number(count)?)?
            }
            ("reregister-mode", ["never"]) => faults.reregister = Reregister::Never,
            ("reregister-mode", ["before"]) => faults.reregister = Reregister::Before,
            ("reregister-mode", ["after"]) => faults.reregister = Reregister::After,
            ("catastrophic", []) => self.crash(),
            ("catastrophic", [kind]) => {
                self.firmware.error_type = number(kind)?;
                self.crash();
            }
            ("catastrophic-event", []) => {
                match chip.events.routes.get(&kind::CATASTROPHIC) {
                    Some(&eq) if !self.board.is_mem_free() => self.interrupt(eq),
                    _ => self.raise(Event::about(kind::CATASTROPHIC, 0)),
                }
                self.crash();
            }
            ("fail-command", [which]) => faults.aim(which, Mishap::Fail(1))?,
            ("fail-command", [which, status]) => {
                faults.aim(which, Mishap::Fail(number(status)?))?
            }
            ("late-command", [which, delay]) => {
                faults.aim(which, Mishap::Late(milliseconds(delay)?))?
            }
            ("slow-command", [which, delay]) => {
                faults.aim(which, Mishap::Slow(milliseconds(delay)?))?
            }
            ("crash-at-command", [which]) => faults.aim(which, Mishap::Crash)?,
            ("vanish-at-command", [which]) => faults.aim(which, Mishap::Vanish)?,
            ("command-time", [name, time, busy @ ..]) if matches!(busy, [] | ["busy"]) => {
                let opcode = firmware::opcode_of(name).ok_or(format!("{name:?} is no command"))?;
                let delay = Delay {
                    time: milliseconds(time)?,
                    holds_register: !busy.is_empty(),
                };
                faults.command_times.insert(opcode, delay);
                faults.command_times.retain(|_, it| !it.time.is_zero());
            }
            ("stuck-command", [which]) => faults.aim(which, Mishap::Stuck)?,
            ("nonsense-reply", [which, seed]) => {
                faults.aim(which, Mishap::Nonsense(number(seed)?))?
            }
            ("random-replies", [seed, count]) => {
                faults.random_replies = Some((seeded(seed)?, number(count)?))
            }
            ("mad-status", [attribute, status]) => {
                faults
                    .mad_statuses
                    .insert(number(attribute)?, number(status)?);
            }
            ("bad-checksums", [count]) => faults.bad_checksums = number(count)?,
            ("pass-checksums", [state]) => faults.passes_checksums = switch(state)?,
            ("send-with-invalidate", [count, key @ ..]) => {
                let count = match switch(count) {
                    Ok(true) => u64::MAX,
                    Ok(false) => 0,
                    Err(_) => number(count)?,
                };
                faults.invalidations = (count, words::<1>(key)?[0]);
            }
            ("immediate-invalidates", [state]) => faults.immediate_invalidates = switch(state)?,
            ("lose-interrupts", [which]) => faults.lost_interrupts = which.parse()?,
            ("spurious-interrupts", [count]) => {
                self.start_burst(cx, Source::Interrupts, number(count)?)
            }
            ("lose-doorbells", [state]) => faults.loses_doorbells = switch(state)?,
            ("all-ones", [state]) => self.set_absent(switch(state)?),
            ("firmware-srqs", [state]) => {
                self.board.srqs = if switch(state)? {
                    Srqs::On
                } else {
                    Srqs::Absent
                }
            }
            ("event", [kind, rest @ ..]) => {
                self.start_burst(cx, Source::Event(parse_event(kind, rest)?), 1);
            }
            ("event-burst", [count, kind, rest @ ..]) => {
                self.start_burst(cx, Source::Event(parse_event(kind, rest)?), number(count)?);
            }
            ("event-flood", [count, kind, rest @ ..]) => {
                let event = parse_event(kind, rest)?;
                (0..number::<u16>(count)?).for_each(|_| self.raise(event));
            }
            ("random-events", [seed, count]) => {
                self.start_burst(cx, Source::RandomEvents(seeded(seed)?), number(count)?);
            }
            ("completion", [number, entry @ ..]) => {
                self.forge_completion(cq(number)?, &Block::from_words(&words::<8>(entry)?));
            }
            ("random-completions", [seed, count]) => {
                self.start_burst(cx, Source::RandomCompletions(seeded(seed)?), number(count)?);
            }
            ("garble-completions", [seed, count]) => {
                faults.completions.garbling = Some((seeded(seed)?, number(count)?))
            }
            ("misdirect-receives", [state]) => {
                faults.completions.misdirects_receives = switch(state)?
            }
            ("receive-length", [bytes, qp @ ..]) if qp.len() < 2 => {
                let qp = qp.first().map(|qp| number(qp)).transpose()?;
                faults.completions.lengths.push((qp, number(bytes)?));
            }
            ("eq-overrun", []) => self.overrun_eq()?,
            ("allow-eq-overruns", [state]) => faults.allows_eq_overruns = switch(state)?,
            ("cq-overrun", [number]) => self.fail_cq(cq(number)?, Failure::Overrun),
            ("qp-error", [number]) => {
                self.fail_qp(
                    cx,
                    pick(number, counters.newest_qp, |qp| chip.qps.contains_key(qp))?,
                );
            }
            ("srq-error", [number]) => {
                self.fail_srq(pick(number, counters.newest_srq, |srq| {
                    chip.srqs.contains_key(srq)
                })?);
            }
            ("trap", [port]) => self.announce_capabilities(cx, number(port)?)?,
            ("trace-mark", [text]) => self
                .trace
                .as_mut()
                .ok_or("this card has no trace")?
                .mark(text),
            ("clear", []) => {
                *faults = Faults::none();
                self.bus.function.set_absent(false);
            }
            _ => return Err(format!("usage: {fault} {}", help.arguments)),
        }
        Ok(())
    }

    fn inject_reregister(
        &mut self,
        cx: &mut Context<'_>,
        port: &str,
        count: u64,
    ) -> Result<(), String> {
        let port @ 0..=3 = number(port)? else {
            return Err("the event has two bits for its port".into());
        };
        if self.board.reregisters && self.chip.events.routes.contains_key(&kind::REREGISTER) {
            self.start_burst(
                cx,
                Source::Event(Event::port(kind::REREGISTER, 0, port)),
                count,
            );
        }
        Ok(())
    }

    pub fn set_absent(&mut self, absent: bool) {
        self.bus.function.set_absent(absent);
        self.bus.misbehave(Conduct::Misleading);
    }

    pub fn crash(&mut self) {
        self.firmware.crashed = true;
        self.bus.misbehave(Conduct::Misleading);
    }

    fn overrun_eq(&mut self) -> Result<(), String> {
        let events = &self.chip.events;
        let (&number, eq) = events
            .routes
            .get(&kind::PORT_CHANGE)
            .zip(events.asynchronous())
            .ok_or("the card has no such EQ")?;
        let allowed = std::mem::replace(&mut self.faults.allows_eq_overruns, true);
        (0..eq.ring.size).for_each(|_| self.post_event(number, Event::about(kind::ECC, 0)));
        self.faults.allows_eq_overruns = allowed;
        Ok(())
    }
}
