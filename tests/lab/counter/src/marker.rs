// SPDX-License-Identifier: GPL-2.0

//! The no-op instructions of `tests/modules/ib_bench/markers.h`, which says what each code means.

pub const INSTRUMENT: u8 = 1;
pub const RUN_FREE: u8 = 2;
pub const BEGIN: u8 = 3;
pub const BEGIN_WAITING: u8 = 4;
pub const END: u8 = 5;
pub const DISCARD: u8 = 6;
pub const END_SERIES: u8 = 7;
pub const PAUSE: u8 = 8;
pub const BEGIN_COMMANDS: u8 = 9;
pub const SUSPEND: u8 = 10;
pub const RESUME: u8 = 11;

/// The length of the longest marker, in bytes.
pub const LONGEST: usize = 8;

/// arm64's `movz xzr, #0xNNb8`, where NN is the code. No x86 instruction has these four bytes.
const ARM64: u32 = 0xd280_171f;
const ARM64_CODE_SHIFT: u32 = 13;

/// Returns the code of an instruction that is a marker.
pub fn decode(instruction: &[u8]) -> Option<u8> {
    match *instruction {
        // x86's `nopl 0x1b5ebeNN(%rax,%rax)`.
        [0x0f, 0x1f, 0x84, 0x00, code, 0xbe, 0x5e, 0x1b] => Some(code),
        [a, b, c, d] => {
            let difference = u32::from_le_bytes([a, b, c, d]) ^ ARM64;
            let code = (difference >> ARM64_CODE_SHIFT) as u8;
            (difference == u32::from(code) << ARM64_CODE_SHIFT).then_some(code)
        }
        _ => None,
    }
}
