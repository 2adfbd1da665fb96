// SPDX-License-Identifier: GPL-2.0

//! The subnet management attributes that only a switch has.

use packet::FIRST_MULTICAST_LID;
use packet::mad::Field;

use super::{Outcome, Request, valid};
use crate::switch::{LINEAR_CAPACITY, MULTICAST_CAPACITY, NO_PORT, Switch};

const LINEAR_CAP: Field = Field(0, 16);
const MULTICAST_CAP: Field = Field(32, 16);
const LINEAR_TOP: Field = Field(48, 16);
const LIFE_TIME: Field = Field(88, 5);
const PORT_STATE_CHANGE: Field = Field(93, 1);

impl Switch {
    pub(super) fn info(&mut self, request: &mut Request<'_>) -> Outcome {
        let outcome = request.set.map_or(Ok(()), |set| {
            let top = LINEAR_TOP.get(set) as u16;
            valid(top < LINEAR_CAPACITY)?;
            self.linear_top = top;
            self.life_time = LIFE_TIME.get(set) as u8;
            self.port_state_change &= PORT_STATE_CHANGE.get(set) == 0;
            Ok(())
        });
        LINEAR_CAP.set(request.out, LINEAR_CAPACITY);
        MULTICAST_CAP.set(request.out, MULTICAST_CAPACITY);
        LINEAR_TOP.set(request.out, self.linear_top);
        LIFE_TIME.set(request.out, self.life_time);
        PORT_STATE_CHANGE.set(request.out, self.port_state_change);
        outcome
    }

    pub(super) fn linear_block(&mut self, request: &mut Request<'_>) -> Outcome {
        valid(request.modifier < u32::from(LINEAR_CAPACITY / 64))?;
        let first = request.modifier as usize * 64;
        if let Some(set) = request.set {
            self.linear
                .resize(self.linear.len().max(first + 64), NO_PORT);
            self.linear[first..first + 64].copy_from_slice(set);
        }
        request
            .out
            .copy_from_slice(self.linear.get(first..first + 64).unwrap_or(&[NO_PORT; 64]));
        Ok(())
    }

    pub(super) fn multicast_block(&mut self, ports: u8, request: &mut Request<'_>) -> Outcome {
        let (position, block) = (
            (request.modifier >> 28) as usize,
            request.modifier as u16 & 0x1ff,
        );
        valid(block < MULTICAST_CAPACITY / 32 && position <= usize::from(ports / 16))?;
        for (slot, lid) in (FIRST_MULTICAST_LID + block * 32..).take(32).enumerate() {
            let field = Field(slot * 16, 16);
            if let Some(set) = request.set {
                self.multicast.entry(lid).or_default()[position] = field.get(set) as u16;
            }
            field.set(
                request.out,
                self.multicast.get(&lid).map_or(0, |masks| masks[position]),
            );
        }
        Ok(())
    }
}
