// SPDX-License-Identifier: GPL-2.0

//! Links: how they train, and how a user breaks them.

use std::time::Duration;

use crate::network::{End, Event, Network};
use crate::node::Role;
use crate::timers::Key;
use crate::topology::Rate;
use crate::{Changes, ErrorCounter, Link, PortState};

/// What `lab link` does to a cable. Each ends a flapping that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CableAction<'a> {
    /// Pulls it.
    Pull,
    /// Plugs it in, as good as new.
    Plug,
    /// Plugs it in, good for no more than a width such as `1x`, or a rate such as `4xSDR`.
    Degrade(&'a str),
    /// Pulls and plugs it this many times, and leaves it in each state for this long.
    Flap(u32, Duration),
}

/// The state of a cable, which both its ports hold.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cable {
    pulled: bool,
    /// The rate at which it trains, if that is less than its ports could do.
    degraded: Option<Link>,
    /// How often it is yet to be pulled or plugged, and the time in between.
    flaps: (u64, Duration),
}

impl Network {
    /// Lays a cable.
    pub fn connect(&mut self, a: End, b: End) {
        self.port_mut(a).peer = Some(b);
        self.port_mut(b).peer = Some(a);
        self.train(a);
    }

    /// The other end of the cable at a port that a user has named.
    pub fn far_end(&self, end: End) -> Result<End, String> {
        let node = &self.nodes[end.node];
        let port = node.port(end.port);
        port.and_then(|port| port.peer).ok_or_else(|| {
            let lack = port.map_or("no", |_| "no cable at");
            format!(
                "{} has {lack} port {}; {}",
                node.name,
                end.port,
                node.cables()
            )
        })
    }

    pub fn handle_cable(&mut self, end: End, action: CableAction<'_>) -> Result<(), String> {
        let peer = self.far_end(end)?;
        let (pulled, degraded) = match (action, self.port(end).cable) {
            (CableAction::Pull | CableAction::Flap(..), old) => (true, old.degraded),
            (CableAction::Plug, _) => (false, None),
            (CableAction::Degrade(rate), _) => (false, self.lesser_link(end, peer, rate)?),
        };
        let flaps = match action {
            CableAction::Flap(0, _) => return Err("a link flaps once or more".into()),
            CableAction::Flap(count, pause) => (2 * u64::from(count) - 1, pause),
            _ => (0, Duration::ZERO),
        };
        // A link changes its rate only by training anew.
        if degraded != self.port(end).cable.degraded {
            self.lose_link(end);
        }
        let cable = Cable {
            pulled,
            degraded,
            flaps,
        };
        self.set_cable(end, cable);
        Ok(())
    }

    /// Takes the next step of a flapping cable.
    pub fn flap(&mut self, end: End) {
        let mut cable = self.port(end).cable;
        cable.pulled = !cable.pulled;
        cable.flaps.0 = cable.flaps.0.saturating_sub(1);
        self.set_cable(end, cable);
    }

    fn set_cable(&mut self, end: End, cable: Cable) {
        for end in self.both_ends(end) {
            self.port_mut(end).cable = cable;
            self.timers.cancel(Key::Flap(end));
        }
        if let (1.., pause) = cable.flaps {
            self.timers.set(Key::Flap(end), pause);
        }
        self.train(end);
    }

    /// The link that `word` names, or `None` if that is the best that the two ports can do.
    fn lesser_link(&self, a: End, b: End, word: &str) -> Result<Option<Link>, String> {
        let (a, b) = (self.port(a).spec.link, self.port(b).spec.link);
        let best = a.common(b);
        let widths = a.widths() & b.widths();
        let link = Rate::from_word(word).map(|rate| match word.ends_with(['x', 'X']) {
            true => Link {
                width: rate.link().width,
                ..best
            },
            false => rate.link(),
        });
        let possible = |link: &Link| {
            link.width & widths != 0
                && link.speed <= best.speed
                && link.extended_speed <= best.extended_speed
        };
        match link.filter(possible) {
            Some(link) => Ok((link != best).then_some(link)),
            None => Err(format!(
                "that link cannot run at {word:?}; give {}, alone or with a speed up to {}",
                Rate::width_names(widths).join(" or "),
                Rate::speed_name(best)
            )),
        }
    }

    /// Switches a node that has no model off or on. It keeps nothing but its cables and faults.
    pub fn set_power(&mut self, index: usize, on: bool) -> Result<(), String> {
        let node = &mut self.nodes[index];
        if let Role::Modelled { .. } = node.role {
            return Err(format!(
                "{} is a guest, which can be rebooted or unplugged but not switched off",
                node.name
            ));
        }
        node.off = !on;
        for port in 1..=node.port_count() {
            self.train(End { node: index, port });
        }
        if !on {
            self.nodes[index].forget();
        }
        Ok(())
    }

    fn both_ends(&self, end: End) -> impl Iterator<Item = End> + use<> {
        [end].into_iter().chain(self.port(end).peer)
    }

    /// Brings a link up if both its ends are willing, and down if not.
    pub fn train(&mut self, end: End) {
        let Some(peer) = self.port(end).peer else {
            return;
        };
        let (a, b) = (self.port(end), self.port(peer));
        let willing = [(a, end), (b, peer)].iter().all(|(port, end)| {
            port.enabled && !port.cable.pulled && !port.disabled_by_sm && !self.nodes[end.node].off
        });
        let cable = a.cable.degraded.unwrap_or(a.spec.link);
        let link = Link::best_of(
            a.widths_enabled & b.widths_enabled & cable.widths(),
            a.speeds_enabled & b.speeds_enabled & cable.speeds(),
            a.spec.link.extended_speeds() & b.spec.link.extended_speeds() & cable.extended_speeds(),
        );
        match link {
            _ if !willing => self.lose_link(end),
            Some(link) if a.state == PortState::Down => {
                self.port_mut(end).link = link;
                self.port_mut(peer).link = link;
                self.set_link_state(end, PortState::Init);
            }
            _ => {}
        }
    }

    /// Takes the physical link down, which is what LinkDownedCounter counts.
    pub fn lose_link(&mut self, end: End) {
        if self.port(end).state != PortState::Down {
            for end in self.both_ends(end) {
                let counters = &mut self.port_mut(end).counters;
                counters.count(ErrorCounter::LinkDownedCounter);
            }
        }
        self.set_link_state(end, PortState::Down);
    }

    /// Moves both ends of a link to the logical state Down or Init.
    pub fn set_link_state(&mut self, end: End, state: PortState) {
        for end in self.both_ends(end) {
            let before = std::mem::replace(&mut self.port_mut(end).state, state);
            if before != state {
                let changes = Changes {
                    state: Some((before, state)),
                    ..Changes::default()
                };
                self.post(end, Event::Changed(changes));
                self.note_link_change(end.node);
            }
        }
    }
}
