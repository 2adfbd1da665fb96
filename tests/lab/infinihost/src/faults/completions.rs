// SPDX-License-Identifier: GPL-2.0

//! Faults that change real CQEs. These name a WQE that is outstanding, so they reach its client.

use fastrand::Rng;

use super::bursts::random_word;
use crate::block::Block;
use crate::bus::Conduct;
use crate::card::Card;

const QPN: usize = 0x00;
const LENGTH: usize = 0x14;
const OPCODE: usize = 0x1c;
const IS_SEND: u32 = 0x80 << 16;
const FIRST_ERROR_OPCODE: u8 = 0xfe;

#[derive(Default)]
pub struct Tampering {
    /// The lengths to report, each for one QP or for any.
    pub lengths: Vec<(Option<u32>, u32)>,
    pub garbling: Option<(Rng, u64)>,
    pub misdirects_receives: bool,
}

impl Tampering {
    pub fn pending(&self) -> u64 {
        let garbled = self.garbling.as_ref().map_or(0, |(_, left)| *left);
        garbled.saturating_add(self.lengths.len() as u64)
    }
}

/// Changes one to three of the words that hold neither the QP nor the WQE's address.
fn garble(entry: &mut Block, rng: &mut Rng) {
    for _ in 0..rng.u8(1..=3) {
        let at = [0x04, 0x08, 0x0c, 0x10, LENGTH, LENGTH, OPCODE][rng.usize(..7)];
        let word = match at {
            OPCODE if rng.u8(..4) != 0 => {
                let opcode = random_word(rng, &[0x03, 0x05, 0x08, 0x0b, 0x10, 0x11, 0xfe, 0xff]);
                (opcode << 24) | (entry.u32(at) & IS_SEND)
            }
            LENGTH => random_word(
                rng,
                &[0, 1, 39, 43, entry.u32(at).wrapping_add(4096), 60_000],
            ),
            _ => random_word(rng, &[]),
        };
        entry.set_u32(at, word);
    }
}

impl Card {
    /// Applies the faults that are armed to a CQE of `qp`.
    pub fn tamper(&mut self, qp: u32, entry: &mut Block) {
        let is_ordinary = self.special_role(qp).is_none();
        let Tampering {
            lengths,
            garbling,
            misdirects_receives,
        } = &mut self.faults.completions;
        let is_receive = match entry.u8(OPCODE) {
            FIRST_ERROR_OPCODE.. => entry.u8(OPCODE) == FIRST_ERROR_OPCODE,
            _ => entry.u32(OPCODE) & IS_SEND == 0,
        };
        if *misdirects_receives && is_ordinary && is_receive {
            entry.set_u32(QPN, 0xff_ffff);
            self.bus.misbehave(Conduct::Forging);
        }
        if entry.u32(OPCODE) & IS_SEND == 0 && entry.u8(OPCODE) < FIRST_ERROR_OPCODE {
            let is_aimed = |(at, _): &(Option<u32>, _)| at.map_or(is_ordinary, |at| at == qp);
            if let Some(index) = lengths.iter().position(is_aimed) {
                entry.set_u32(LENGTH, lengths.remove(index).1);
            }
        }
        if let Some((rng, left @ 1..)) = garbling.as_mut().filter(|_| is_ordinary) {
            *left -= 1;
            garble(entry, rng);
            self.bus.misbehave(Conduct::Forging);
        }
    }
}
