// SPDX-License-Identifier: GPL-2.0

//! The rate of the time stamp counter, which an emulated guest shares with its host.
//!
//! A guest on a busy host measures that rate wrongly, by a factor of four or more, and then all
//! its timeouts fire early. So it is told.

use std::arch::x86_64::_rdtsc;
use std::thread;
use std::time::{Duration, Instant};

/// Reads the counter and the time at one moment, trying again if something came between.
fn sample() -> (u64, Instant) {
    let attempt = || {
        let before = Instant::now();
        // SAFETY: Every x86-64 processor has this instruction, and it touches no memory.
        let ticks = unsafe { _rdtsc() };
        (before.elapsed(), ticks, before)
    };
    let (_, ticks, time) = (0..8).fold(attempt(), |best, _| best.min(attempt()));
    (ticks, time)
}

/// The kernel parameter that states the rate.
pub fn parameter() -> String {
    let (first, start) = sample();
    thread::sleep(Duration::from_millis(30));
    let (last, end) = sample();
    let khz = u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos();
    format!("tsc_early_khz={khz}")
}
