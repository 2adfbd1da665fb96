// SPDX-License-Identifier: GPL-2.0

//! Memory that a device reaches by DMA.
//!
//! Every type frees its memory on drop, so the owner first makes the device let go of it. When
//! that fails, [`core::mem::forget`] is the way out: a forgotten value keeps its memory and its
//! mapping for good, and refers to no code or data of the module.
//!
//! A device must be bound when its memory is allocated, but the types do not tie a value to that
//! binding, any more than [`kernel::dma::Coherent`] does. The driver must drop each value, and stop
//! allocating from each [`Pool`], before it is unbound: the DMA API serves bound devices only.

mod coherent;
mod pool;
mod streaming;

pub use coherent::{Buffer, Chunks};
pub use pool::{Pool, PoolBuffer};
pub use streaming::{Pages, UserPage};

use crate::bindings;
use kernel::device::Device;

/// The C structure behind `dev`, which is a transparent wrapper around it.
pub(crate) fn raw_device(dev: &Device) -> *mut bindings::device {
    core::ptr::from_ref(dev).cast_mut().cast()
}
