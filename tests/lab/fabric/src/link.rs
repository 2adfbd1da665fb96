// SPDX-License-Identifier: GPL-2.0

//! Link widths and speeds.

/// PortInfo's codes for 1X, 2X, 4X, 8X and 12X.
const WIDTHS: [u8; 5] = [1, WIDTH_2X, 2, 4, 8];
const WIDTH_2X: u8 = 16;
const HDR: u8 = 4;

/// The width and speed of a link, with PortInfo's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// 1 is 1X, 2 is 4X, 4 is 8X, 8 is 12X and 16 is 2X.
    pub width: u8,
    /// 1 is SDR, 2 is DDR and 4 is QDR.
    pub speed: u8,
    /// 0 is none, 1 is FDR, 2 is EDR, 4 is HDR and 8 is NDR.
    pub extended_speed: u8,
}

/// The mask of a one-bit code and all lower ones.
fn and_below(code: u8) -> u8 {
    code | code.saturating_sub(1)
}

/// The highest bit of a mask.
fn best(mask: u8) -> Option<u8> {
    mask.checked_ilog2().map(|bit| 1 << bit)
}

impl Link {
    /// 10 Gb/s.
    pub const SDR_4X: Self = Self {
        width: 2,
        speed: 1,
        extended_speed: 0,
    };
    /// 20 Gb/s.
    pub const DDR_4X: Self = Self {
        speed: 2,
        ..Self::SDR_4X
    };

    /// The widths that a port of this width supports.
    pub(crate) fn widths(self) -> u8 {
        match self.width {
            WIDTH_2X => WIDTH_2X | 1,
            // 2X came with HDR.
            2.. if self.extended_speed >= HDR => WIDTH_2X | and_below(self.width),
            _ => and_below(self.width),
        }
    }

    pub(crate) fn speeds(self) -> u8 {
        and_below(self.speed)
    }

    pub(crate) fn extended_speeds(self) -> u8 {
        and_below(self.extended_speed)
    }

    /// The link between a port that can do this and one that can do `other`.
    pub(crate) fn common(self, other: Self) -> Self {
        let best = Self::best_of(
            self.widths() & other.widths(),
            self.speeds() & other.speeds(),
            self.extended_speeds() & other.extended_speeds(),
        );
        best.unwrap_or_default()
    }

    /// The best link that the masks allow, if they allow any.
    pub(crate) fn best_of(widths: u8, speeds: u8, extended_speeds: u8) -> Option<Self> {
        Some(Self {
            width: WIDTHS.into_iter().rfind(|width| widths & width != 0)?,
            speed: best(speeds)?,
            extended_speed: best(extended_speeds).unwrap_or(0),
        })
    }
}

impl Default for Link {
    fn default() -> Self {
        Self::SDR_4X
    }
}
