// SPDX-License-Identifier: GPL-2.0

//! Injected events, completions and interrupts, fed to the driver as fast as it takes them.

use std::time::Duration;

use fabric::Context;
use fastrand::Rng;

use crate::block::Block;
use crate::bus::Conduct;
use crate::card::{Card, timer};
use crate::eq::{Event, kind};

/// How often a burst looks for room that no register write has announced.
const RETRY_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub enum Source {
    Event(Event),
    RandomEvents(Rng),
    RandomCompletions(Rng),
    Interrupts,
}

pub struct Burst {
    source: Source,
    pub left: u64,
}

/// A word that is often one of `live`, or nearly, and otherwise of any magnitude.
pub(super) fn random_word(rng: &mut Rng, live: &[u32]) -> u32 {
    let (choice, any) = (rng.u64(..) as usize, rng.u32(..) >> rng.u32(..32));
    let live = live.get(choice % live.len().max(1)).copied().unwrap_or(any);
    match rng.u8(..8) {
        0..4 => live,
        4 => live ^ (1 << (any % 32)),
        5 => u32::MAX,
        _ => any,
    }
}

impl Card {
    pub(super) fn start_burst(&mut self, cx: &mut Context<'_>, source: Source, count: u64) {
        if count != 0 {
            self.faults.bursts.push_back(Burst {
                source,
                left: count,
            });
            self.feed_bursts(cx);
        }
    }

    pub fn feed_bursts(&mut self, cx: &mut Context<'_>) {
        while let Some(mut burst) = self.faults.bursts.pop_front() {
            // A step that finds no room must not use up random numbers, or seeds would not repeat.
            let mut source = burst.source.clone();
            let fed = self.is_working() && self.feed(&mut source, burst.left);
            let goes_on = fed && !matches!(source, Source::Interrupts);
            if fed {
                burst = Burst {
                    source,
                    left: burst.left - 1,
                };
            }
            if burst.left != 0 {
                self.faults.bursts.push_front(burst);
            }
            if !goes_on {
                return cx.set_timer(timer::BURSTS, RETRY_INTERVAL);
            }
        }
    }

    /// Makes one step, and returns whether there was room for it.
    fn feed(&mut self, source: &mut Source, left: u64) -> bool {
        let eqs: Vec<u8> = self.chip.events.queues.keys().copied().collect();
        if self.chip.events.asynchronous().is_none() {
            return false;
        }
        match source {
            Source::Event(event) => self.forge_event(self.usual_eq(event.kind), *event),
            Source::RandomEvents(rng) => {
                let event = self.random_event(rng);
                let (anywhere, stray) = (rng.u8(..8) == 0, eqs[rng.u8(..) as usize % eqs.len()]);
                self.forge_event(
                    if anywhere {
                        stray
                    } else {
                        self.usual_eq(event.kind)
                    },
                    event,
                )
            }
            Source::RandomCompletions(rng) => self.random_completion(rng),
            Source::Interrupts => {
                self.interrupt(eqs[left as usize % eqs.len()]);
                true
            }
        }
    }

    /// The EQ on which a real event of this type would come, or else the asynchronous one.
    fn usual_eq(&self, kind: u8) -> u8 {
        let routes = &self.chip.events.routes;
        let completions = self.chip.cqs.values().map(|cq| &cq.completion_eq).next();
        let usual = completions
            .filter(|_| kind == kind::COMPLETION)
            .or(routes.get(&kind));
        usual
            .or(routes.get(&kind::PORT_CHANGE))
            .copied()
            .unwrap_or(0)
    }

    /// Posts an event if the EQ is less than half full, which leaves room for real ones.
    fn forge_event(&mut self, number: u8, event: Event) -> bool {
        let eq = self.chip.events.queues.get(&number);
        if eq.is_none_or(|eq| eq.unread() >= (eq.ring.size / 2).min(256)) {
            return false;
        }
        if [kind::COMPLETION, kind::COMMAND, kind::CATASTROPHIC].contains(&event.kind) {
            self.bus.misbehave(Conduct::Misleading);
        }
        self.post_entry(number, event.encode());
        true
    }

    fn random_event(&self, rng: &mut Rng) -> Event {
        let kind = if rng.u8(..8) == 0 {
            rng.u8(..)
        } else {
            rng.u8(..=kind::REREGISTER)
        };
        let chip = &self.chip;
        let live: Vec<u32> = match kind {
            kind::COMPLETION | kind::CQ_ERROR => chip.cqs.keys().copied().collect(),
            kind::SRQ_FATAL | kind::SRQ_LIMIT => chip.srqs.keys().copied().collect(),
            kind::PORT_CHANGE | kind::REREGISTER => (0..4).map(|port| port << 28).collect(),
            kind::COMMAND => (0..64).collect(),
            _ => chip.qps.keys().copied().collect(),
        };
        Event {
            // These two end in a reset, after which the burst would have no EQ.
            kind: if matches!(kind, kind::CATASTROPHIC | kind::EQ_OVERRUN) {
                kind::ECC
            } else {
                kind
            },
            subtype: random_word(rng, &[1, 4]) as u8,
            words: std::array::from_fn(|_| random_word(rng, &live)),
        }
    }

    fn random_completion(&mut self, rng: &mut Rng) -> bool {
        let mut cqs: Vec<u32> = self.chip.cqs.keys().copied().collect();
        cqs.retain(|&cq| self.cq_has_room(cq));
        let Some(&cq) = cqs.get(rng.u32(..) as usize % cqs.len().max(1)) else {
            return false;
        };
        let mut words: [u32; 8] = std::array::from_fn(|_| random_word(rng, &[]));
        words[0] = random_word(rng, &self.qps_using_cq(cq));
        let mut addresses = self.wqes_at_hand(words[0]);
        addresses.push(rng.u32(..1024) * 64);
        words[6] = random_word(rng, &addresses);
        words[7] = random_word(rng, &[0x0400_0000, 0x0a80_0000, 0xfe00_0000, 0xff00_0000]);
        self.forge_completion(cq, &Block::from_words(&words));
        true
    }

    pub(super) fn forge_completion(&mut self, cq: u32, entry: &Block) {
        self.bus.misbehave(Conduct::Forging);
        // If the CQ is full, it has now overrun, as it would for a real entry.
        let _ = self.complete(cq, entry, true);
    }
}
