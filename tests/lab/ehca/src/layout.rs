// SPDX-License-Identifier: GPL-2.0

//! Big-endian blocks, and bits numbered from the most significant.

/// The adapter's page, whatever the kernel's is.
pub(crate) const PAGE: u64 = 4096;

/// Bit `number` of a 64-bit word.
pub(crate) const fn bit(number: u32) -> u64 {
    1 << (63 - number)
}

/// Bits `first` to `last` of a 64-bit word.
pub(crate) fn bits(word: u64, first: u32, last: u32) -> u64 {
    word << first >> (63 - (last - first))
}

/// A value moved so that it ends at bit `last`.
pub(crate) fn ending_at(last: u32, value: impl Into<u64>) -> u64 {
    value.into() << (63 - last)
}

/// Fields at byte offsets. The offsets are the model's, so one out of range is its bug.
pub(crate) trait Block {
    fn array<const N: usize>(&self, at: usize) -> [u8; N];
    fn put(&mut self, at: usize, bytes: &[u8]);

    fn u16(&self, at: usize) -> u16 {
        u16::from_be_bytes(self.array(at))
    }

    fn u32(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.array(at))
    }

    fn u64(&self, at: usize) -> u64 {
        u64::from_be_bytes(self.array(at))
    }

    fn put_u16(&mut self, at: usize, value: u16) {
        self.put(at, &value.to_be_bytes());
    }

    fn put_u32(&mut self, at: usize, value: impl Into<u32>) {
        self.put(at, &value.into().to_be_bytes());
    }

    fn put_u64(&mut self, at: usize, value: u64) {
        self.put(at, &value.to_be_bytes());
    }
}

impl Block for [u8] {
    fn array<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self[at + index])
    }

    fn put(&mut self, at: usize, bytes: &[u8]) {
        self[at..at + bytes.len()].copy_from_slice(bytes);
    }
}
