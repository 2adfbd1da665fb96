// SPDX-License-Identifier: GPL-2.0

//! Pools of small coherent buffers.

use super::raw_device;
use crate::{bindings, memory::View};
use core::ptr::NonNull;
use kernel::{
    device::{Bound, Device},
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// A source of coherent buffers of one size.
///
/// Each buffer keeps its pool alive. Destroying the pool sleeps, so whoever drops buffers in
/// atomic context must hold another reference to it.
///
/// # Invariants
///
/// `raw` is a live pool of blocks of at least `size` bytes.
pub struct Pool {
    raw: NonNull<bindings::dma_pool>,
    size: usize,
    _dev: ARef<Device>,
}

// SAFETY: A C pool may be used and destroyed by any task.
unsafe impl Send for Pool {}
// SAFETY: A C pool has its own lock.
unsafe impl Sync for Pool {}

impl Pool {
    /// Creates a pool of `size`-byte buffers aligned to `align`, a power of two.
    pub fn new(dev: &Device<Bound>, name: &CStr, size: usize, align: usize) -> Result<Arc<Self>> {
        // SAFETY: `dev` is valid, the callee checks the sizes, and the pool keeps a copy of `name`.
        let raw = unsafe {
            bindings::dma_pool_create_node(
                name.as_char_ptr(),
                raw_device(dev),
                size,
                align,
                0,
                bindings::NUMA_NO_NODE,
            )
        };
        // INVARIANT: The pool was created with that size.
        let pool = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            size,
            _dev: dev.into(),
        };
        Ok(Arc::new(pool, GFP_KERNEL)?)
    }

    /// Takes a zeroed buffer without sleeping.
    pub fn alloc_atomic(self: &Arc<Self>) -> Result<PoolBuffer> {
        let mut address = 0;
        // SAFETY: By the type invariant the pool is live.
        let base = unsafe {
            bindings::dma_pool_alloc(
                self.raw.as_ptr(),
                bindings::GFP_ATOMIC | bindings::__GFP_ZERO,
                &mut address,
            )
        };
        // INVARIANT: The block was just taken from this pool, zeroed.
        Ok(PoolBuffer {
            base: NonNull::new(base.cast()).ok_or(ENOMEM)?,
            address,
            pool: self.clone(),
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: The pool is live, and no buffer is left, as each holds a reference.
        unsafe { bindings::dma_pool_destroy(self.raw.as_ptr()) };
    }
}

/// A buffer taken from a [`Pool`], to which it returns on drop, in any context.
///
/// # Invariants
///
/// `base` and `address` name an initialised block of `pool` that this value owns.
pub struct PoolBuffer {
    base: NonNull<u8>,
    address: bindings::dma_addr_t,
    pool: Arc<Pool>,
}

// SAFETY: A block may be returned to its pool from any CPU.
unsafe impl Send for PoolBuffer {}
// SAFETY: The memory is reached only through `View`, which is `Sync`.
unsafe impl Sync for PoolBuffer {}

impl PoolBuffer {
    /// The address at which the device sees the first byte.
    #[inline]
    pub fn dma_address(&self) -> u64 {
        self.address
    }

    /// The memory, as the CPU sees it.
    #[inline]
    pub fn view(&self) -> View<'_> {
        // SAFETY: By the type invariant the block is ours, and no reference to it is ever made.
        unsafe { View::from_raw(self.base, self.pool.size) }
    }
}

impl Drop for PoolBuffer {
    fn drop(&mut self) {
        let pool = self.pool.raw.as_ptr();
        // SAFETY: By the type invariant the block came from that pool.
        unsafe { bindings::dma_pool_free(pool, self.base.as_ptr().cast(), self.address) };
    }
}
