// SPDX-License-Identifier: GPL-2.0

//! The two checksums that end a packet. Both are sent low byte first.

use crc::{Algorithm, Crc, Table};

static VARIANT: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0,
    residue: 0,
});

/// The ICRC of everything before it. Fields that a switch or router may change count as ones.
pub(crate) fn invariant(bytes: &[u8], global: bool) -> [u8; 4] {
    let bth = if global { 48 } else { 8 };
    let mut ones = [0u8; 60];
    if global {
        ones[..8].fill(0xff);
        ones[8..12].copy_from_slice(&[0x0f, 0xff, 0xff, 0xff]); // Traffic class and flow label.
        ones[15] = 0xff; // Hop limit.
    } else {
        ones[0] = 0xf0; // Virtual lane.
    }
    ones[bth + 4] = 0xff;

    let (head, rest) = bytes.split_at(bytes.len().min(ones.len()));
    for (masked, byte) in ones.iter_mut().zip(head) {
        *masked |= byte;
    }
    let mut crc = crc32fast::Hasher::new();
    crc.update(&ones[..head.len()]);
    crc.update(rest);
    crc.finalize().to_le_bytes()
}

/// The VCRC of everything before it.
pub(crate) fn variant(bytes: &[u8]) -> [u8; 2] {
    VARIANT.checksum(bytes).to_le_bytes()
}
