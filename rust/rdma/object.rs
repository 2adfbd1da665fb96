// SPDX-License-Identifier: GPL-2.0

//! The objects that the core allocates: its own header first, then the driver's data.

use crate::{
    anchor::Anchor,
    bindings,
    device::Device,
    inventory::{Entry, Reclaim},
    qp::QpExtra,
    Provider, Verbs,
};
use core::{mem::offset_of, ops::Deref};
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
    types::Opaque,
};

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
    entry: Opaque<Entry>,
    /// What this crate keeps for the object.
    pub(crate) extra: X,
    data: D,
}

/// A protection domain.
pub type Pd<T> = Object<bindings::ib_pd, Arc<Atomic<bool>>, <T as Verbs>::Pd>;
/// A completion queue.
pub type Cq<T> = Object<bindings::ib_cq, Arc<Anchor>, <T as Verbs>::Cq>;
/// A queue pair.
pub type Qp<T> = Object<bindings::ib_qp, QpExtra, <T as Verbs>::Qp>;
/// A shared receive queue.
pub type Srq<T> = Object<bindings::ib_srq, Arc<Anchor>, <T as Verbs>::Srq>;
/// An address handle.
pub type Ah<T> = Object<bindings::ib_ah, (), <T as Verbs>::Ah>;
/// A process's use of a device.
#[doc(alias = "ib_ucontext")]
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

impl Header for bindings::ib_device {
    #[inline]
    unsafe fn device(this: *const Self) -> *mut bindings::ib_device {
        this.cast_mut()
    }
}

/// The header of a kind of object that `T` can have.
pub(crate) trait Release<T: Provider>: Header + Sized {
    /// Whether [`Self::release`] may sleep.
    const SLEEPS: bool = true;

    /// Hands the object's data back to the provider.
    ///
    /// # Safety
    ///
    /// [`Object::fill`] has completed the object for `T`, and no verb uses its data from now on.
    unsafe fn release(provider: &T, this: *mut Self);

    /// Returns the object's entry in the core's resource tracking, or null if its kind has none.
    ///
    /// # Safety
    ///
    /// `this` points to a header that has not been freed.
    unsafe fn resource(_this: *mut Self) -> *mut bindings::rdma_restrack_entry {
        core::ptr::null_mut()
    }

    /// Notes that the object's client has leaked it.
    fn note_leak(_this: *mut Self) {}
}

/// Where the inventory's entry is in any object with this header.
const fn entry_offset<H>() -> usize {
    offset_of!(Object<H, (), ()>, entry)
}

/// Returns an object's entry in the inventory.
#[inline]
pub(crate) fn entry<H>(header: *mut H) -> *mut Entry {
    header.wrapping_byte_add(entry_offset::<H>()).cast()
}

/// Does what each `destroy_` operation must, also if it comes late.
///
/// # Safety
///
/// [`Object::fill`] has completed the object for `T`, and its client is destroying it.
#[inline]
pub(crate) unsafe fn destroy<T: Provider, H: Release<T>>(header: *mut H) {
    // SAFETY: A device's memory outlasts its objects. Having removed this one from the inventory,
    // we own its data, and the provider is there while we count as running.
    unsafe {
        let device = Device::from_raw(H::device(header));
        if let Some(_running) = device.hold(entry(header), true) {
            H::release(device.provider(), header);
        }
    }
}

/// # Safety
///
/// The core calls this as the operation that destroys an `H`, of a device registered for `T`.
pub(crate) unsafe extern "C" fn destroy_operation<T: Provider, H: Release<T>>(
    header: *mut H,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the caller's guarantee.
    unsafe { destroy::<T, H>(header) };
    0
}

/// # Safety
///
/// As [`Reclaim::run`] says, for an object of `T` with this header.
unsafe fn reclaim<T: Provider, H: Release<T>>(entry: *const Entry) {
    // SAFETY: By the caller's guarantee.
    unsafe {
        let header = entry.byte_sub(entry_offset::<H>()).cast_mut().cast::<H>();
        // The tables of resource tracking go with the device.
        let resource = H::resource(header);
        if !resource.is_null() {
            bindings::rdma_restrack_del(resource);
        }
        H::note_leak(header);
        H::release(Device::from_raw(H::device(header)).provider(), header);
    }
}

/// # Safety
///
/// As [`Reclaim::is_leaving`] says, for an object of `T` with this header.
unsafe fn is_leaving<T: Provider, H: Release<T>>(entry: *const Entry) -> bool {
    // SAFETY: By the caller's guarantee.
    unsafe {
        let resource = H::resource(entry.byte_sub(entry_offset::<H>()).cast_mut().cast());
        // `rdma_restrack_begin_del()` leaves an entry so, just before the core calls the verb.
        !resource.is_null()
            && (&raw const (*resource).valid).read_volatile()
            && bindings::rust_rdma_restrack_references(resource) == 0
    }
}

impl<H: Header, X, D> Object<H, X, D> {
    /// How much the core must allocate.
    ///
    /// `kzalloc()` aligns to the largest power of two that divides the size, and a type's size is
    /// a multiple of its alignment.
    pub(crate) const SIZE: usize = size_of::<Self>();

    /// Completes an object, and enters it in its device's inventory.
    ///
    /// # Safety
    ///
    /// `header` starts an allocation of [`Self::SIZE`] bytes, to whose rest nothing else refers.
    /// The caller is a verb of `T`, whose `release` takes this type. [`destroy`] is called before
    /// the allocation is freed.
    #[inline]
    pub(crate) unsafe fn fill<T: Provider>(header: *mut H, extra: X, data: D)
    where
        H: Release<T>,
    {
        let this = header.cast::<Self>();
        let reclaim = &const {
            Reclaim {
                run: reclaim::<T, H>,
                is_leaving: is_leaving::<T, H>,
                sleeps: H::SLEEPS,
            }
        };
        // SAFETY: The fields lie within the allocation, and are ours alone.
        unsafe {
            (&raw mut (*this).extra).write(extra);
            (&raw mut (*this).data).write(data);
            let device = Device::from_raw(H::device(header));
            device.inventory.add(entry(header), reclaim);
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
        // SAFETY: An object is lent only to a verb for which the registration waits.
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
