// SPDX-License-Identifier: GPL-2.0

//! A kernel QP's send or receive queue as its CQ sees it, and flushing that in the card's place.

use crate::transport::{card::Card, channel::Epoch, now_ms, ring::Ring};
use rdma::{CompletionStatus, Completions, WqTail};

/// What becomes of the requests of a work queue that is not on the card.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OffCard {
    /// They wait for the card. The MAD layer and IPoIB never replace a flushed receive.
    Keep,
    Flush,
    /// The first fails, and the rest are flushed. iSER and the NVMe target ignore flushes, and
    /// drop a connection only for another error.
    Fail,
}

/// The requests of a work queue that a healthy card completes soon, whatever any peer does.
pub(super) enum Prompt {
    None,
    /// A datagram's send. An unsignaled one has no completion, and may stay outstanding for good.
    Signaled,
    /// Any request of a QP in the Error state.
    All,
}

pub(super) struct WorkQueue {
    pub(super) ring: Ring,
    pub(super) tail: WqTail,
    /// When the card was given the queue.
    pub(super) epoch: Epoch,
    pub(super) off_card: OffCard,
    pub(super) prompt: Prompt,
    /// The tail's progress, and the millisecond at which [`Self::is_stuck`] first saw that value.
    watched: Option<(u32, u32)>,
}

impl WorkQueue {
    /// A queue that the card does not have yet.
    pub(super) fn new(ring: Ring, tail: WqTail, off_card: OffCard) -> Self {
        Self {
            ring,
            tail,
            epoch: Epoch::NEVER,
            off_card,
            prompt: Prompt::None,
            watched: None,
        }
    }

    /// Whether the requests are the driver's to complete.
    fn is_abandoned(&self, card: &Card) -> bool {
        !card.is_in(self.epoch) && self.off_card != OffCard::Keep
    }

    pub(super) fn has_flushes(&self, card: &Card) -> bool {
        self.tail.has_lost() || (self.is_abandoned(card) && self.tail.has_outstanding())
    }

    /// Completes the requests that the card never will, as far as there is room.
    pub(super) fn flush(&mut self, card: &Card, completions: &mut Completions<'_>) {
        self.tail.flush_lost(completions);
        if !self.is_abandoned(card) {
            return;
        }
        if self.off_card == OffCard::Fail {
            if !self.tail.fail_oldest(completions, CompletionStatus::Fatal) {
                return;
            }
            self.off_card = OffCard::Flush;
        }
        self.tail.flush(completions, || true);
    }

    /// Whether requests that depend on no peer have made no progress for `patience_ms`.
    pub(super) fn is_stuck(&mut self, card: &Card, patience_ms: u32) -> bool {
        let is_due = match self.prompt {
            _ if !card.is_in(self.epoch) || !self.tail.has_outstanding() => false,
            Prompt::None => false,
            Prompt::Signaled => (0..self.ring.layout.entries).any(|it| self.tail.is_awaited(it)),
            Prompt::All => true,
        };
        let (progress, now_ms) = (self.tail.progress(), now_ms() as u32);
        let unmoved = self.watched.filter(|&(seen, _)| seen == progress);
        self.watched = is_due.then(|| unmoved.unwrap_or((progress, now_ms)));
        self.watched
            .is_some_and(|(_, since)| now_ms.wrapping_sub(since) >= patience_ms)
    }
}
