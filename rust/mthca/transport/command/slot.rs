// SPDX-License-Identifier: GPL-2.0

//! Handing a command's outcome from the EQ's handler to the task that waits for it.
//!
//! Three parties can end a wait: the handler with an answer, whoever stops the card, and the waiter
//! when it gives up. Each first tries to clear [`WAITING`], and only the one that does so goes on.

use crate::hw::command::{Outcome, Status};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full},
    time::Delta,
};
use support::{inline::InlineAtomic, sync::Completion};

/// How many commands can be in flight. A token's low bits are its slot.
pub(super) const SLOTS: usize = 8;

const WAITING: u32 = 1 << 16;
/// Stands for the status of a command whose card has been stopped. A real one has eight bits.
const ABANDONED: u32 = u32::MAX;

#[pin_data]
pub(super) struct Slot {
    /// The token of the last command, with [`WAITING`] until that has ended.
    state: Atomic<u32>,
    status: Atomic<u32>,
    output: Atomic<u64>,
    #[pin]
    answered: Completion,
}

impl Slot {
    pub(super) fn new(index: usize) -> impl PinInit<Self> {
        pin_init!(Self {
            state: Atomic::new(index as u32),
            status: Atomic::new(0),
            output: Atomic::new(0),
            answered <- Completion::new(),
        })
    }

    /// Starts the wait for a new command, and returns its token. This is a full barrier, so either
    /// [`Self::abandon`] finds the command, or the caller next sees that the card has been stopped.
    #[inline]
    pub(super) fn expect(&self) -> u16 {
        let token = (self.state.read_once() as u16).wrapping_add(SLOTS as u16);
        self.state.xchg(WAITING | u32::from(token), Full);
        token
    }

    fn claim(&self, token: u16) -> bool {
        let token = token.into();
        self.state.cmpxchg(WAITING | token, token, Full).is_ok()
    }

    /// Ends the wait for the command with `token`. Returns false if there is no such wait.
    #[inline]
    pub(super) fn answer(&self, token: u16, outcome: Option<Outcome>) -> bool {
        let is_awaited = self.claim(token);
        if is_awaited {
            let (status, output) =
                outcome.map_or((ABANDONED, 0), |it| (it.status.0.into(), it.output));
            self.status.write_once(status);
            self.output.write_once(output);
            self.answered.complete();
        }
        is_awaited
    }

    /// Fails the command that is waiting, if there is one.
    pub(super) fn abandon(&self) {
        self.answer(self.state.read_once() as u16, None);
    }

    #[inline]
    pub(super) fn wait(&self, timeout: Delta) -> Result {
        self.answered.wait_timeout(timeout)
    }

    /// The outcome of the command with `token`. `waited` is the result of the last [`Self::wait`],
    /// or the reason why there was none.
    #[inline]
    pub(super) fn collect(&self, token: u16, waited: Result) -> Result<Outcome> {
        if let Err(error) = waited {
            if self.claim(token) {
                return Err(error);
            }
            // `answer` is running on another CPU, and never sleeps.
            while self.wait(Delta::from_secs(1)).is_err() {}
        }
        let status = self.status.read_once().try_into();
        let status = Status(status.or(waited.and(Err(EIO)))?);
        let output = self.output.read_once();
        Ok(Outcome { status, output })
    }
}
