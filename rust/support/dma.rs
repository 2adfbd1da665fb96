// SPDX-License-Identifier: GPL-2.0

//! Memory that a device reaches by DMA.
//!
//! Every type frees its memory on drop, so the owner must first make the device stop using it. If
//! that fails, leak the value with [`core::mem::forget`]: it then keeps its memory and its mapping
//! for good, and refers to no code or data of the module.
//!
//! A device must be bound when its memory is allocated, but the types do not tie a value to that
//! binding. The driver must drop each value, and stop allocating from each [`Pool`], before it is
//! unbound: the DMA API serves bound devices only.

mod coherent;
mod pool;
mod streaming;

pub use coherent::{Buffer, Chunks};
pub use pool::{Pool, PoolBuffer};
pub use streaming::{Pages, UserPage};

use crate::bindings;
use kernel::{
    device::{Bound, Device},
    error::{to_result, Result},
};

/// Declares that `dev` reaches any 64-bit address, in segments of up to `longest` bytes if given.
///
/// # Safety
///
/// Nothing is allocated or mapped for the device yet.
pub unsafe fn use_64_bit_addresses(dev: &Device<Bound>, longest: Option<u32>) -> Result {
    // SAFETY: The device is valid, and by the caller's guarantee nothing depends on its old limits.
    unsafe {
        longest.inspect(|&it| bindings::dma_set_max_seg_size(raw_device(dev), it));
        to_result(bindings::dma_set_mask_and_coherent(
            raw_device(dev),
            u64::MAX,
        ))
    }
}

/// The C structure behind `dev`, which is a transparent wrapper around it. It is for the `rdma`
/// crate, and of no use to a driver.
pub fn raw_device(dev: &Device) -> *mut bindings::device {
    core::ptr::from_ref(dev).cast_mut().cast()
}
