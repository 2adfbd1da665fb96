// SPDX-License-Identifier: GPL-2.0

//! Keeps track of the commands that run in guests, and of who awaits each.

use std::collections::HashMap;

/// Who awaits a command.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Caller {
    /// The user: the command is the script or the shell.
    User,
    /// A `lab on` command, by its node and the channel that it has there.
    Guest(usize, u64),
}

/// The running commands.
#[derive(Default)]
pub struct Calls {
    last_channel: u64,
    /// Who awaits the command on each channel.
    callers: HashMap<u64, Caller>,
    /// The node and the channel of each caller's command.
    commands: HashMap<Caller, (usize, u64)>,
}

impl Calls {
    /// Returns an unused channel, for a command whose output nobody wants.
    pub fn channel(&mut self) -> u64 {
        self.last_channel += 1;
        self.last_channel
    }

    /// Notes that `caller` runs a command on `node`, and returns its channel.
    pub fn open(&mut self, caller: Caller, node: usize) -> u64 {
        let channel = self.channel();
        self.callers.insert(channel, caller);
        self.commands.insert(caller, (node, channel));
        channel
    }

    /// Forgets the command on this channel.
    pub fn close(&mut self, channel: u64) {
        if let Some(caller) = self.callers.remove(&channel) {
            self.commands.remove(&caller);
        }
    }

    /// The channels of the commands that run on `node`.
    pub fn running_on(&self, node: usize) -> Vec<u64> {
        let here = self.commands.values().filter(|(place, _)| *place == node);
        here.map(|&(_, channel)| channel).collect()
    }

    /// The node and the channel of each command that `node` awaits.
    pub fn awaited_by(&self, node: usize) -> Vec<(usize, u64)> {
        let is_ours = |caller: &Caller| matches!(*caller, Caller::Guest(from, _) if from == node);
        let ours = self.commands.iter().filter(|(caller, _)| is_ours(caller));
        ours.map(|(_, &command)| command).collect()
    }

    /// Who awaits the command on this channel.
    pub fn caller(&self, channel: u64) -> Option<Caller> {
        self.callers.get(&channel).copied()
    }

    /// The node and the channel of this caller's command.
    pub fn command(&self, caller: Caller) -> Option<(usize, u64)> {
        self.commands.get(&caller).copied()
    }
}
