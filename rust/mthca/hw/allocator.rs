// SPDX-License-Identifier: GPL-2.0

//! Allocators for object numbers and for ranges of MTT segments.
//!
//! Both hand out the lowest free place, which keeps the context memory in use dense. Their
//! storage is the caller's: zeroed words, as many as `words()` says.

use core::ops::DerefMut;

const BITS: u32 = u64::BITS;

fn position(index: u32) -> (usize, u64) {
    ((index / BITS) as usize, 1 << (index % BITS))
}

/// Hands out object numbers whose low bits index a table.
///
/// The bits above the index are a generation, which changes with every release. So a late event,
/// packet or key that names a destroyed object does not match its successor. The generation is
/// never zero, so a bare index is never the number of an earlier object.
pub(crate) struct NumberAllocator<S> {
    used: S,
    /// No word before this one has a free bit.
    hint: usize,
    count: u32,
    generation: u32,
    generation_mask: u32,
}

impl<S: DerefMut<Target = [u64]>> NumberAllocator<S> {
    /// The one number that is never handed out: as a QP number it means multicast.
    const FORBIDDEN: u32 = 0xff_ffff;

    pub(crate) fn words(count: u32) -> usize {
        count.div_ceil(BITS) as usize
    }

    /// Manages the indices from `reserved` up to `count`, a power of two, in numbers of `bits`
    /// bits. With too few bits for a generation, the number is the index.
    pub(crate) fn new(mut used: S, count: u32, reserved: u32, bits: u32) -> Self {
        for (word, first) in used.iter_mut().zip((0..reserved).step_by(BITS as usize)) {
            *word = u64::MAX >> BITS.saturating_sub(reserved - first);
        }
        let generation_mask = ((1u64 << bits) - 1) as u32 & !count.wrapping_sub(1);
        Self {
            used,
            hint: 0,
            count,
            generation: count & generation_mask,
            generation_mask,
        }
    }

    pub(crate) fn take(&mut self) -> Option<u32> {
        self.take_sparing(0)
    }

    /// Takes a number, but none of the last `spared` indices.
    pub(crate) fn take_sparing(&mut self, spared: u32) -> Option<u32> {
        let word = loop {
            match self.used.get_mut(self.hint)? {
                &mut u64::MAX => self.hint += 1,
                word => break word,
            }
        };
        let bit = word.trailing_ones();
        let index = self.hint as u32 * BITS + bit;
        if index >= self.count.saturating_sub(spared) {
            return None;
        }
        *word |= 1 << bit;
        Some(match index | self.generation {
            Self::FORBIDDEN => index | (self.count & self.generation_mask),
            number => number,
        })
    }

    /// Takes an even index and the one after it, neither among the last `spared`. Returns the
    /// number of the first.
    pub(crate) fn take_pair(&mut self, spared: u32) -> Option<u32> {
        const EVEN: u64 = u64::MAX / 3;
        let pairs = |used: u64| !used & (!used >> 1) & EVEN;
        let mut words = (0..).zip(self.used.iter_mut()).skip(self.hint);
        let (position, word) = words.find(|(_, word)| pairs(**word) != 0)?;
        let bit = pairs(*word).trailing_zeros();
        let index = Some(position * BITS + bit).filter(|index| index + 1 + spared < self.count)?;
        *word |= 0b11 << bit;
        Some(index | self.generation)
    }

    pub(crate) fn release(&mut self, number: u32) {
        let (word, bit) = position(number & self.count.wrapping_sub(1));
        if let Some(used) = self.used.get_mut(word) {
            *used &= !bit;
            self.hint = self.hint.min(word);
            let next = self.generation.wrapping_add(self.count) & self.generation_mask;
            self.generation = next.max(self.count & self.generation_mask);
        }
    }
}

/// The free blocks of one size.
#[derive(Clone, Copy, Default)]
struct Level {
    /// Where this level's bitmap starts.
    start: u32,
    /// No word before this one has a free block.
    hint: u32,
    free: u32,
}

impl Level {
    /// Returns the index of the bitmap's word that holds `block`, and the block's bit in it.
    fn position(&self, block: u32) -> (usize, u64) {
        let (word, bit) = position(block);
        ((self.start as usize).wrapping_add(word), bit)
    }
}

const ORDERS: usize = u32::BITS as usize;

/// Hands out naturally aligned blocks of 2^order places.
pub(crate) struct Buddy<S> {
    free: S,
    levels: [Level; ORDERS],
    /// A bit for each order that has a free block.
    stocked: u32,
}

impl<S: DerefMut<Target = [u64]>> Buddy<S> {
    fn level_words(count: u32, order: u32) -> usize {
        (count >> order).div_ceil(BITS) as usize
    }

    pub(crate) fn words(count: u32) -> usize {
        (0..32).map(|order| Self::level_words(count, order)).sum()
    }

    /// Manages `count` places, a power of two.
    #[inline(never)]
    pub(crate) fn new(free: S, count: u32) -> Self {
        let mut buddy = Self {
            free,
            levels: [Level::default(); ORDERS],
            stocked: 0,
        };
        let mut start = 0;
        for (level, order) in buddy.levels.iter_mut().zip(0..) {
            (level.start, level.hint) = (start, start);
            start += Self::level_words(count, order) as u32;
        }
        buddy.insert(count.trailing_zeros(), 0);
        buddy
    }

    /// Sets aside for good the first 2^`low` and the last 2^`high` of the `count` places of a new
    /// allocator. Neither is more than half of them.
    pub(crate) fn set_aside(&mut self, count: u32, low: u32, high: u32) {
        let whole = count.trailing_zeros();
        self.remove(whole, 0);
        for order in low..whole.saturating_sub(1) {
            self.insert(order, 1);
        }
        for order in high..whole.saturating_sub(1) {
            self.insert(order, (count >> order) - 2);
        }
    }

    fn insert(&mut self, order: u32, block: u32) {
        let level = &mut self.levels[order as usize % ORDERS];
        let (word, bit) = level.position(block);
        self.free[word] |= bit;
        level.hint = level.hint.min(word as u32);
        level.free = level.free.wrapping_add(1);
        self.stocked |= 1u32.wrapping_shl(order);
    }

    /// Removes `block` if it is free.
    fn remove(&mut self, order: u32, block: u32) -> bool {
        let level = &mut self.levels[order as usize % ORDERS];
        let (word, bit) = level.position(block);
        let word = &mut self.free[word];
        if *word & bit == 0 {
            return false;
        }
        *word &= !bit;
        level.free = level.free.wrapping_sub(1);
        if level.free == 0 {
            self.stocked &= !1u32.wrapping_shl(order);
        }
        true
    }

    /// Returns the first place of a block of 2^`order`.
    pub(crate) fn take(&mut self, order: u32) -> Option<u32> {
        let large_enough = self
            .stocked
            .checked_shr(order)
            .filter(|&orders| orders != 0)?;
        let found = order + large_enough.trailing_zeros();

        let level = &mut self.levels[found as usize];
        let rest = &self.free[level.hint as usize..];
        let skipped = rest.iter().position(|&word| word != 0)?;
        level.hint += skipped as u32;
        let block = (level.hint - level.start) * BITS + rest[skipped].trailing_zeros();
        self.remove(found, block);

        let first = block << found;
        for half in order..found {
            self.insert(half, (first >> half) + 1);
        }
        Some(first)
    }

    /// Takes back what `take(order)` returned.
    pub(crate) fn release(&mut self, first: u32, mut order: u32) {
        while self.remove(order, (first >> order) ^ 1) {
            order += 1;
        }
        self.insert(order, first >> order);
    }
}
