// SPDX-License-Identifier: GPL-2.0

//! The watchdog, which notices what a running card cannot report.

use crate::{transport::family::Family, verbs::Device};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{Delta, Instant, Monotonic},
};
use support::work::Work;

/// How often the watchdog checks a working card.
const INTERVAL: Delta = Delta::from_millis(500);
/// How often it does so during removal.
const CLOSING_INTERVAL: Delta = Delta::from_millis(100);
/// How often the watchdog checks for [`POLLING_TIME`] after a lost interrupt. If interrupts have
/// stopped for good, each command takes two checks, and removal may need thousands of commands.
const POLLING_INTERVAL: Delta = Delta::from_millis(1);
const POLLING_TIME: Delta = Delta::from_secs(10);
/// The watchdog reads the card's registers once in this many checks.
const CHECKS_PER_HEALTH_CHECK: u32 = 4;

/// The watchdog sends no command itself, since it is what rescues a command whose interrupt is
/// lost.
struct Watchdog<F: Family> {
    device: Arc<Device<F>>,
    checks: u32,
    /// When the watchdog last found an event whose interrupt had not come.
    last_stall: Option<Instant<Monotonic>>,
}

impl<F: Family> Watchdog<F> {
    /// Returns the time until the next check.
    fn check(&mut self) -> Delta {
        let card = &self.device.hca.card;
        self.checks = self.checks.wrapping_add(1);
        if card.is_closing() || self.checks % CHECKS_PER_HEALTH_CHECK == 0 {
            card.live_channel().check_health();
        }
        if self.device.interrupts.poll_stalled() {
            self.last_stall = Some(Instant::now());
        }
        if card.is_closing() {
            card.flusher.queue();
        }
        match self.last_stall {
            Some(time) if time.elapsed() < POLLING_TIME => POLLING_INTERVAL,
            _ if card.is_closing() => CLOSING_INTERVAL,
            _ => INTERVAL,
        }
    }
}

/// Has `work` watch over `device`, until it is stopped.
pub(crate) fn start<F: Family>(work: &Arc<Work>, device: &Arc<Device<F>>) -> Result {
    let mut watchdog = Watchdog {
        device: device.clone(),
        checks: 0,
        last_stall: None,
    };
    let again = work.clone();
    work.start(move || again.queue_after(watchdog.check()))?;
    work.queue_after(INTERVAL);
    Ok(())
}
