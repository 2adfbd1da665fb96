// SPDX-License-Identifier: GPL-2.0

//! Big-endian structures: mailboxes, contexts and queue entries.

/// The bits that have a meaning, by the offset of their 32-bit word. All others are reserved.
pub type Defined = [(usize, u32)];

/// A structure as it lies in memory. Offsets are in bytes, and must lie inside it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block(pub Vec<u8>);

impl Block {
    pub fn zeroed(length: usize) -> Self {
        Self(vec![0; length])
    }

    pub fn from_words(words: &[u32]) -> Self {
        Self(words.iter().flat_map(|word| word.to_be_bytes()).collect())
    }

    pub fn array<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|i| self.0[at + i])
    }

    pub fn part(&self, at: usize, length: usize) -> Self {
        Self(self.0[at..at + length].to_vec())
    }

    pub fn u8(&self, at: usize) -> u8 {
        self.0[at]
    }

    pub fn u16(&self, at: usize) -> u16 {
        u16::from_be_bytes(self.array(at))
    }

    /// The low 24 bits of a word, where the number of an object usually lies.
    pub fn u24(&self, at: usize) -> u32 {
        self.u32(at) & 0xff_ffff
    }

    pub fn u32(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.array(at))
    }

    pub fn u64(&self, at: usize) -> u64 {
        u64::from_be_bytes(self.array(at))
    }

    /// The field that `mask` picks out of a word.
    pub fn field(&self, at: usize, mask: u32) -> u32 {
        (self.u32(at) & mask) >> mask.trailing_zeros()
    }

    pub fn set(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
    }

    pub fn set_u8(&mut self, at: usize, value: u8) {
        self.0[at] = value;
    }

    pub fn set_u16(&mut self, at: usize, value: u16) {
        self.set(at, &value.to_be_bytes());
    }

    pub fn set_u32(&mut self, at: usize, value: u32) {
        self.set(at, &value.to_be_bytes());
    }

    pub fn set_u64(&mut self, at: usize, value: u64) {
        self.set(at, &value.to_be_bytes());
    }

    pub fn set_field(&mut self, at: usize, mask: u32, value: u32) {
        let bits = (value << mask.trailing_zeros()) & mask;
        self.set_u32(at, (self.u32(at) & !mask) | bits);
    }

    /// Each word with its offset, less the bits in `without`.
    pub fn words_without(&self, without: &Defined) -> impl Iterator<Item = (usize, u32)> {
        (0..self.0.len() / 4).map(move |index| {
            let masks = without.iter().filter(|(at, _)| *at == index * 4);
            let mask = masks.fold(0, |all, (_, mask)| all | mask);
            (index * 4, self.u32(index * 4) & !mask)
        })
    }

    /// Describes the first reserved bits that are set.
    pub fn check_reserved(&self, defined: &Defined) -> Result<(), String> {
        match self.words_without(defined).find(|&(_, bits)| bits != 0) {
            Some((at, bits)) => Err(format!("reserved bits {bits:#010x} set at offset {at:#x}")),
            None => Ok(()),
        }
    }
}
