// SPDX-License-Identifier: GPL-2.0

//! The objects that the core allocates: its own header first, then the driver's data.

use crate::{anchor::Anchor, bindings, device::Device, qp::QpExtra, Provider, Verbs};
use core::ops::Deref;
use kernel::{sync::Arc, types::Opaque};

/// The data of a kind of object that a provider does not have.
pub enum Unsupported {}

/// A live verbs object, which dereferences to the driver's data for it.
///
/// Use it by the names [`Pd`], [`Cq`], [`Qp`], [`Srq`], [`Ah`] and [`Context`]. It is only ever
/// lent for the length of a callback, so it cannot be used after it has been destroyed.
///
/// # Invariants
///
/// `header` is that of a live object on one of this crate's devices.
#[repr(C)]
pub struct Object<H, X, D> {
    header: Opaque<H>,
    /// What this crate keeps for the object.
    pub(crate) extra: X,
    data: D,
}

/// A protection domain.
pub type Pd<T> = Object<bindings::ib_pd, (), <T as Verbs>::Pd>;
/// A completion queue.
pub type Cq<T> = Object<bindings::ib_cq, Arc<Anchor>, <T as Verbs>::Cq>;
/// A queue pair.
pub type Qp<T> = Object<bindings::ib_qp, QpExtra, <T as Verbs>::Qp>;
/// A shared receive queue.
pub type Srq<T> = Object<bindings::ib_srq, Arc<Anchor>, <T as Verbs>::Srq>;
/// An address handle.
pub type Ah<T> = Object<bindings::ib_ah, (), <T as Verbs>::Ah>;
/// A process's use of a device.
pub type Context<T> = Object<bindings::ib_ucontext, (), <T as Verbs>::Context>;

/// The core's part of an object.
pub trait Header {
    /// Returns the device that the object belongs to.
    ///
    /// # Safety
    ///
    /// `this` points to a header that the core has initialised.
    unsafe fn device(this: *const Self) -> *mut bindings::ib_device;
}

macro_rules! headers {
    ($($header:ident),+) => {$(
        impl Header for bindings::$header {
            #[inline]
            unsafe fn device(this: *const Self) -> *mut bindings::ib_device {
                // SAFETY: The header is valid, and this field never changes.
                unsafe { (*this).device }
            }
        }
    )+};
}
headers!(
    ib_pd,
    ib_cq,
    ib_qp,
    ib_srq,
    ib_ah,
    ib_mr,
    ib_ucontext,
    iw_cm_id
);

/// Returns the provider of the device that `header` belongs to.
///
/// # Safety
///
/// The core has initialised `header` for a device that stays registered for `T` during `'a`.
#[inline]
pub(crate) unsafe fn provider<'a, T: Provider, H: Header>(header: *const H) -> &'a T {
    // SAFETY: By the caller's guarantee.
    unsafe { Device::from_raw(H::device(header)).provider() }
}

impl<H: Header, X, D> Object<H, X, D> {
    /// How much the core must allocate.
    ///
    /// `kzalloc()` aligns to the largest power of two that divides the size, and a type's size is
    /// a multiple of its alignment.
    pub(crate) const SIZE: usize = size_of::<Self>();

    /// Completes an object.
    ///
    /// # Safety
    ///
    /// `header` starts an allocation of [`Self::SIZE`] bytes, to whose rest nothing else refers.
    #[inline]
    pub(crate) unsafe fn fill(header: *mut H, extra: X, data: D) {
        let this = header.cast::<Self>();
        // SAFETY: Both fields lie within the allocation, and are ours alone.
        unsafe {
            (&raw mut (*this).extra).write(extra);
            (&raw mut (*this).data).write(data);
        }
    }

    /// Borrows an object.
    ///
    /// # Safety
    ///
    /// [`Self::fill`] has completed the object, and [`Self::take`] is not called during `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw<'a>(header: *const H) -> &'a Self {
        // SAFETY: By the caller's guarantee; the header is the first field.
        unsafe { &*header.cast() }
    }

    /// Takes back what [`Self::fill`] stored.
    ///
    /// # Safety
    ///
    /// [`Self::fill`] has completed the object, and nothing uses what it stored from now on.
    #[inline]
    pub(crate) unsafe fn take(header: *mut H) -> (X, D) {
        let this = header.cast::<Self>();
        // SAFETY: Both fields are initialised, and are read this once.
        unsafe {
            (
                (&raw const (*this).extra).read(),
                (&raw const (*this).data).read(),
            )
        }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut H {
        self.header.get()
    }

    /// Returns the device that the object belongs to.
    #[inline]
    pub fn device(&self) -> &Device {
        // SAFETY: The object is live, and its device stays registered until it is destroyed.
        unsafe { Device::from_raw(H::device(self.as_raw())) }
    }
}

impl<H, X, D> Deref for Object<H, X, D> {
    type Target = D;

    #[inline]
    fn deref(&self) -> &D {
        &self.data
    }
}
