// SPDX-License-Identifier: GPL-2.0

//! The watchdog over a running card.

use crate::{params, transport::family::Family, verbs::Device};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{Delta, Instant, Monotonic},
};
use support::work::Work;

/// How often the watchdog checks a working card.
const INTERVAL: Delta = Delta::from_millis(500);
/// How often it does so for [`POLLING_TIME`] after a lost interrupt. If they have stopped for good,
/// each command takes two checks, and removal may need thousands of commands.
const POLLING_INTERVAL: Delta = Delta::from_millis(1);
const POLLING_TIME: Delta = Delta::from_secs(10);
/// It reads the card's registers at every this many checks.
const CHECKS_PER_HEALTH_CHECK: u32 = 4;
/// How often it flushes requests in the place of a failed card, while there are any.
const FLUSH_INTERVAL: Delta = Delta::from_millis(10);
const IDLE_FLUSH_INTERVAL: Delta = Delta::from_millis(100);
/// How long sends may stay unanswered while the driver is letting go of the card.
const CLOSING_TIMEOUT: Delta = Delta::from_secs(3);

/// Notices what the card cannot report, and keeps the device's users from waiting for good.
struct Watchdog<F: Family> {
    device: Arc<Device<F>>,
    /// Replaces a failed card.
    recovery: Arc<Work>,
    checks: u32,
    /// When it last found an event whose interrupt had not come.
    last_stall: Option<Instant<Monotonic>>,
    /// The commands and completion events so far, and since when that has been so.
    progress: ((usize, u64), Instant<Monotonic>),
}

impl<F: Family> Watchdog<F> {
    /// Returns the time until the next check.
    fn check(&mut self) -> Delta {
        let card = &self.device.hca.card;
        self.checks = self.checks.wrapping_add(1);
        if card.is_closing() || self.checks % CHECKS_PER_HEALTH_CHECK == 0 {
            card.check_health();
        }
        if card.has_failed() {
            return self.flush_in_software();
        }
        if self.device.interrupts.poll_stalled() {
            self.last_stall = Some(Instant::now());
        }

        // Unregistration waits for sends and flushes, which a card may have lost without a word. A slow
        // command is no such case: it has `cmd_timeout`.
        let progress = (
            card.finished_commands(),
            self.device.interrupts.completions(),
        );
        if progress != self.progress.0 || !card.is_closing() || card.is_busy() {
            self.progress = (progress, Instant::now());
        } else if self.progress.1.elapsed() >= CLOSING_TIMEOUT
            && self.device.interrupts.has_pending()
        {
            dev_warn!(
                card.device(),
                "removal makes no progress; stopping the adapter\n"
            );
            card.stop();
            return self.flush_in_software();
        }
        match self.last_stall {
            Some(time) if time.elapsed() < POLLING_TIME => POLLING_INTERVAL,
            _ => INTERVAL,
        }
    }

    /// Does what a failed card no longer does, and asks for its reset.
    fn flush_in_software(&mut self) -> Delta {
        let card = &self.device.hca.card;
        if !card.is_closing() {
            let may_reset = params::CATAS_RESET_DISABLE.get() == 0;
            if self.device.ports.announce_failure() && !may_reset {
                dev_warn!(
                    card.device(),
                    "catas_reset_disable is set; the adapter stays stopped\n"
                );
            }
            if may_reset {
                self.recovery.queue();
            }
        }
        if self.device.interrupts.flush_in_software() {
            FLUSH_INTERVAL
        } else {
            IDLE_FLUSH_INTERVAL
        }
    }
}

/// Has `work` watch over `device`, until it is stopped.
pub(crate) fn start<F: Family>(
    work: &Arc<Work>,
    device: &Arc<Device<F>>,
    recovery: &Arc<Work>,
) -> Result {
    let mut watchdog = Watchdog {
        device: device.clone(),
        recovery: recovery.clone(),
        checks: 0,
        last_stall: None,
        progress: ((0, 0), Instant::now()),
    };
    let again = work.clone();
    work.start(move || again.queue_after(watchdog.check()))?;
    work.queue_after(INTERVAL);
    Ok(())
}
