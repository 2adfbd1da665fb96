// SPDX-License-Identifier: GPL-2.0

//! The formats and decisions of ib_ehca.

#[path = "../../../../../rust/ehca"]
mod driver {
    #[allow(dead_code, reason = "the driver uses the rest")]
    pub(crate) mod hw;
}
use driver::hw;

mod formats;
mod hcalls;
mod modify_qp;
mod pma;
mod ports;
mod ram;
mod redirect;
mod request_ids;

/// A seeded stream of numbers (SplitMix64).
fn random(seed: u64) -> impl FnMut() -> u64 {
    let mut state = seed;
    move || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}

/// Bytes from hexadecimal digits, with spaces anywhere between bytes.
fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace([' ', '\n'], "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// Zeros, with hexadecimal text at some offsets.
fn block<const N: usize>(parts: &[(usize, &str)]) -> [u8; N] {
    let mut bytes = [0; N];
    for (offset, text) in parts {
        let part = hex(text);
        bytes[*offset..][..part.len()].copy_from_slice(&part);
    }
    bytes
}
