// SPDX-License-Identifier: GPL-2.0

//! Paths to other ports: address vectors (AVs), and static rates.

use super::chip::Mode;
use mad::{fields, Block, Field, Gid, GlobalRoute, Words};

/// A path, as QP contexts and address vectors hold it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Path {
    pub(crate) dlid: u16,
    pub(crate) sl: u8,
    pub(crate) path_bits: u8,
    /// From [`Rates::encode`].
    pub(crate) rate: u8,
    pub(crate) global: Option<GlobalRoute>,
}

fields! {
    PORT = 0x00[25:24];
    PD = 0x00[23:0];
    GLOBAL = 0x04[23:23];
    PATH_BITS = 0x04[22:16];
    DLID = 0x04[15:0];
    SGID_INDEX = 0x08[23:16];
    /// Address vectors only: the largest message, as 256 bytes shifted by this.
    MESSAGE_SIZE = 0x08[13:12];
    RATE = 0x08[10:8];
    HOP_LIMIT = 0x08[7:0];
    SL = 0x0c[31:28];
    TRAFFIC_CLASS = 0x0c[27:20];
    FLOW_LABEL = 0x0c[19:0];
}
const DGID: usize = 0x10;

/// The destination of a datagram, in the card's form.
pub(crate) type Av = Block<32>;

impl Path {
    /// Whether every value fits its field, on a port with `gids` GIDs.
    pub(crate) fn is_valid(&self, gids: u16) -> bool {
        SL.fits(self.sl.into())
            && self.global.is_none_or(|global| {
                FLOW_LABEL.fits(global.flow_label) && u16::from(global.source_index) < gids
            })
    }

    /// Stores the path at byte `base` of `block`.
    #[inline]
    pub(crate) fn store<const N: usize>(&self, block: &mut Block<N>, base: usize) {
        block
            .set(PATH_BITS.at(base), self.path_bits)
            .set(DLID.at(base), self.dlid)
            .set(RATE.at(base), self.rate)
            .set(SL.at(base), self.sl);
        if let Some(global) = &self.global {
            block
                .set(GLOBAL.at(base), true)
                .set(SGID_INDEX.at(base), global.source_index)
                .set(HOP_LIMIT.at(base), global.hop_limit)
                .set(TRAFFIC_CLASS.at(base), global.traffic_class)
                .set(FLOW_LABEL.at(base), global.flow_label)
                .set_bytes(base + DGID, &global.destination.0);
        }
    }

    /// The path at byte `base` of `block`, on a port with `gids` GIDs.
    pub(crate) fn load<const N: usize>(block: &Block<N>, base: usize, gids: u16) -> Self {
        Self {
            dlid: block.get16(DLID.at(base)),
            sl: block.get8(SL.at(base)),
            path_bits: block.get8(PATH_BITS.at(base)),
            rate: block.get8(RATE.at(base)),
            global: block.test(GLOBAL.at(base)).then(|| GlobalRoute {
                destination: Gid(block.bytes(base + DGID)),
                source: Gid::default(),
                flow_label: block.get(FLOW_LABEL.at(base)),
                source_index: (block.get16(SGID_INDEX.at(base)) % gids.max(1)) as u8,
                hop_limit: block.get8(HOP_LIMIT.at(base)),
                traffic_class: block.get8(TRAFFIC_CLASS.at(base)),
            }),
        }
    }

    /// The address vector for this path out of `port`.
    pub(crate) fn av(&self, pd: u32, port: u8, gids: u16) -> Av {
        let mut av = Av::ZERO;
        self.store(&mut av, 0);
        av.set(PORT, port).set(PD, pd).set(MESSAGE_SIZE, 3u32);
        *match &self.global {
            // An AV indexes the GID tables of all ports as if they were one table.
            Some(global) => {
                let before = u32::from(port.saturating_sub(1)) * u32::from(gids);
                av.set(SGID_INDEX, before + u32::from(global.source_index))
            }
            // An erratum of the MT25208: the unused GID must end in 2.
            None => av.set(Field::word(DGID + 12), 2u32),
        }
    }
}

/// Converts between rates, in multiples of 2.5 Gb/s, and the card's codes for them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rates {
    pub(crate) mode: Mode,
    /// A bit for each code that the firmware takes.
    pub(crate) supported: u16,
    /// The rate of the port's link.
    pub(crate) link: u32,
}

impl Rates {
    const FULL: u8 = 0;
    /// The code that all firmware takes: 2.5 Gb/s on a 4X link.
    const SLOW: u8 = 1;

    /// The code that keeps a sender at or below `wanted`.
    pub(crate) fn encode(&self, wanted: Option<u32>) -> u8 {
        let Some(wanted) = wanted.filter(|wanted| (1..self.link).contains(wanted)) else {
            return Self::FULL;
        };
        let code = match self.mode {
            // A rate in its own right.
            Mode::Tavor => match wanted {
                1 => 1,
                2 => 3,
                4 => 2,
                _ => Self::FULL,
            },
            // A fraction of the link's rate.
            Mode::MemFree => match self.link.div_ceil(wanted) {
                2 => 3,
                3 | 4 => 1,
                _ => 2,
            },
        };
        if self.supported & (1 << code) != 0 {
            code
        } else {
            Self::SLOW
        }
    }

    /// The rate that `code` stands for.
    pub(crate) fn decode(&self, code: u8) -> u32 {
        match (self.mode, code) {
            (Mode::MemFree, 1..) if self.supported == 0b11 => 1,
            (Mode::MemFree, 1) => self.link / 4,
            (Mode::MemFree, 2) => self.link / 8,
            (Mode::MemFree, 3) => self.link / 2,
            (Mode::Tavor, 1) => 1,
            (Mode::Tavor, 2) => 4,
            (Mode::Tavor, 3) => 2,
            _ => self.link,
        }
    }
}
