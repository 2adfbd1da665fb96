// SPDX-License-Identifier: GPL-2.0

//! The kernel's work requests and doorbells in the trace.

use super::{Line, NUMBER};
use crate::block::Block;
use crate::card::Card;

impl Card {
    /// Adds a line that `describe` fills in, if there is a trace and `uar` is the kernel's.
    pub fn trace_work(
        &mut self,
        uar: u32,
        name: std::fmt::Arguments<'_>,
        describe: impl FnOnce(&mut Line),
    ) {
        if let Some(trace) = self.trace.as_mut().filter(|_| self.chip.is_kernel(uar)) {
            let mut line = Line::new("work", name);
            describe(&mut line);
            trace.write(&line);
        }
    }

    /// Leaves out queue numbers, places in a ring, and counts, which depend on timing.
    pub fn trace_doorbell(&mut self, uar: u32, name: &str, doorbell: &Block) {
        let chosen = match name {
            "send" => [!0x3f, !0xff],
            "receive" => [!0x3f, !0],
            // A mem-free card's has a sequence number.
            "CQ" => [NUMBER | 0x3000_0000, !0],
            _ => [NUMBER, !0],
        };
        self.trace_work(uar, format_args!("{name}-doorbell"), |line| {
            line.words("", doorbell, &[(0, chosen[0]), (4, chosen[1])]);
        });
    }
}
