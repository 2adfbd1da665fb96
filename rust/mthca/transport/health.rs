// SPDX-License-Identifier: GPL-2.0

//! Noticing that the card has failed.

use super::{card::Card, channel::Channel};
use crate::hw::firmware::{catastrophic_error, Firmware};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed, Release},
};

/// The most words of the error buffer that are watched.
const ERROR_WORDS: usize = 64;

/// The registers in which the firmware describes a catastrophic error.
pub(super) struct ErrorBuffer {
    /// Their place in BAR0, once the firmware has named it.
    start: Atomic<usize>,
    words: Atomic<usize>,
    /// Set while their contents mean something.
    is_watched: Atomic<bool>,
}

impl ErrorBuffer {
    pub(super) const fn new() -> Self {
        Self {
            start: Atomic::new(0),
            words: Atomic::new(0),
            is_watched: Atomic::new(false),
        }
    }

    pub(super) fn locate(&self, firmware: &Firmware) {
        let words = firmware.error_words.min(ERROR_WORDS);
        self.start.store(firmware.error_buffer, Relaxed);
        self.words.store(words, Release);
    }

    pub(super) fn offsets(&self) -> Range<usize> {
        let (words, start) = (self.words.load(Acquire), self.start.load(Relaxed));
        start..start + 4 * words
    }

    pub(super) fn ignore(&self) {
        self.is_watched.store(false, Release);
    }
}

impl Card {
    /// Starts to trust the error buffer. No driver has looked at it before INIT_HCA.
    pub(crate) fn watch_error_buffer(&self) {
        self.error_buffer.is_watched.store(true, Release);
    }
}

impl Channel<'_> {
    /// Fails the card if it has left the bus or filled its error buffer.
    pub(crate) fn check_health(self) {
        // A card that has been stopped cannot fail any more.
        let _ = self.while_live(|| self.inspect());
    }

    fn inspect(self) {
        let card = self.card;
        if card.function.is_offline() || card.reads_all_ones() {
            return self.fail(fmt!("the adapter does not answer on the bus"));
        }
        let words = || {
            let offsets = card.error_buffer.offsets().step_by(4);
            offsets.filter_map(|offset| card.registers.try_read_be32(offset).ok())
        };
        if card.error_buffer.is_watched.load(Acquire) && words().any(|word| word != 0) {
            let kind = catastrophic_error(words().next().unwrap_or(0));
            self.fail(fmt!("catastrophic error: {kind}"));
            for (index, word) in words().enumerate() {
                dev_err!(card.device(), "  error buffer [{index:02x}]: {word:08x}\n");
            }
        }
    }
}
