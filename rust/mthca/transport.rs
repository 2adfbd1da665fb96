// SPDX-License-Identifier: GPL-2.0

//! The lowest layer: registers, firmware commands, and the memory that the card works in.

pub(crate) mod card;
pub(crate) mod channel;
pub(crate) mod command;
pub(crate) mod db_record;
pub(crate) mod dump;
pub(crate) mod family;
mod health;
mod icm;
mod reset;
pub(crate) mod ring;
pub(crate) mod setup;
pub(crate) mod window;

use crate::hw::allocator::NumberAllocator;
use kernel::{
    device::{Bound, Device},
    prelude::*,
    time::NSEC_PER_MSEC,
};

/// The storage of an allocator.
pub(crate) type Bitmap = KVVec<u64>;

/// The time, as the rules in [`crate::hw`] take it.
pub(crate) fn now_ms() -> u64 {
    (support::now_ns() / NSEC_PER_MSEC).unsigned_abs()
}

/// For `inspect_err`: logs that there was no memory for `what`, if that is the error.
pub(crate) fn lacking<'a>(dev: &'a Device<Bound>, what: &'a str) -> impl Fn(&Error) + 'a {
    #[cold]
    #[inline(never)]
    fn log(dev: &Device<Bound>, what: &str) {
        dev_err!(dev, "no memory for {what}\n");
    }
    move |&error| {
        if error == ENOMEM {
            log(dev, what);
        }
    }
}

/// Makes `count` items with `value`. A user may have chosen the count, so a failure is quiet.
pub(crate) fn filled<T>(count: usize, mut value: impl FnMut() -> T) -> Result<KVVec<T>> {
    let mut items = KVVec::with_capacity(count, GFP_KERNEL | __GFP_NOWARN)?;
    for _ in 0..count {
        items.push_within_capacity(value()).map_err(|_| ENOMEM)?;
    }
    Ok(items)
}

/// Makes an allocator; the arguments are those of [`NumberAllocator::new`].
pub(crate) fn numbers(count: u32, reserved: u32, bits: u32) -> Result<NumberAllocator<Bitmap>> {
    let bitmap = filled(NumberAllocator::<Bitmap>::words(count), || 0)?;
    Ok(NumberAllocator::new(bitmap, count, reserved, bits))
}
