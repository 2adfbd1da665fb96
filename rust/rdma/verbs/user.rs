// SPDX-License-Identifier: GPL-2.0

//! The process behind a verb, and the private data that it exchanges with the provider.

use crate::{
    bindings,
    verbs::{Context, Verbs},
};
use core::marker::PhantomData;
use kernel::{error::to_result, prelude::*};
use zerocopy::Immutable;

/// The process on whose behalf a verb runs.
#[non_exhaustive]
pub struct User<'a, T: Verbs> {
    /// Its use of the device, which outlives every object that it creates.
    pub context: &'a Context<T>,
    /// The driver's own part of its request.
    pub data: UserData<'a>,
}

impl<T: Verbs> User<'_, T> {
    /// Returns the process behind a request, or [`None`] for the kernel.
    ///
    /// # Safety
    ///
    /// `udata` is null, or came with a verb that is running on a device of `T`, other than
    /// `alloc_ucontext`. The result does not outlive that verb.
    pub(crate) unsafe fn from_raw(udata: *mut bindings::ib_udata) -> Result<Option<Self>> {
        if udata.is_null() {
            return Ok(None);
        }
        // SAFETY: The core passes user data only as a part of a bundle of attributes.
        let context = unsafe { bindings::rust_rdma_udata_context(udata) };
        if context.is_null() {
            return Err(EINVAL);
        }
        Ok(Some(Self {
            // SAFETY: The core holds the context during the verb.
            context: unsafe { Context::<T>::from_raw(context) },
            data: UserData(udata, PhantomData),
        }))
    }
}

/// The buffers through which a driver and its library talk to each other.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use rdma::UserData;
///
/// #[derive(FromBytes, IntoBytes)]
/// #[repr(C)]
/// struct Request {
///     lkey: u32,
///     reserved: u32,
/// }
///
/// fn exchange(data: &UserData<'_>, number: u32) -> Result<u32> {
///     let request: Request = data.read()?;
///     data.write(&[number, 0])?;
///     Ok(request.lkey)
/// }
/// ```
///
/// # Invariants
///
/// The pointer is valid for `'a`, and its buffers are in the current process.
#[derive(Clone, Copy)]
#[doc(alias = "ib_udata")]
pub struct UserData<'a>(*mut bindings::ib_udata, PhantomData<&'a ()>);

impl UserData<'_> {
    /// # Safety
    ///
    /// `raw` came with a verb that is running, and the result does not outlive that.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::ib_udata) -> Self {
        // INVARIANT: By the caller's guarantee.
        Self(raw, PhantomData)
    }

    /// Returns the length of the request.
    pub fn input_len(&self) -> usize {
        // SAFETY: By the invariants.
        unsafe { (*self.0).inlen }
    }

    /// Reads the request. Fails if it is shorter than `R`, or if anything but zeroes follows.
    pub fn read<R: FromBytes + IntoBytes>(&self) -> Result<R> {
        let mut request = R::new_zeroed();
        let bytes = request.as_mut_bytes();
        // SAFETY: By the invariants; the function writes at most the length that it is given.
        to_result(unsafe {
            bindings::rust_rdma_udata_read(self.0, bytes.as_mut_ptr().cast(), bytes.len())
        })?;
        Ok(request)
    }

    /// Writes as much of the response as there is room for, and zeroes the room that is left.
    /// [`IntoBytes`] rules out padding, which would leak kernel memory.
    pub fn write<R: IntoBytes + Immutable>(&self, response: &R) -> Result {
        let bytes = response.as_bytes();
        // SAFETY: By the invariants; the function reads at most the length that it is given.
        to_result(unsafe {
            bindings::rust_rdma_udata_write(self.0, bytes.as_ptr().cast(), bytes.len())
        })
    }
}
