// SPDX-License-Identifier: GPL-2.0

//! The objects that ib_core allocates. Each has ib_core's C structure, its *header*, first, and
//! then the driver's data.

use crate::{
    bindings,
    device::{call::Header, provider::Provider, Device},
    workarounds::{
        inventory::{Entry, Reclaim},
        leaks,
    },
};
use core::{mem::offset_of, ops::Deref, ptr};
use kernel::{prelude::*, types::Opaque};

/// The data of a kind of object that a provider does not have.
pub enum Unsupported {}

/// A live verbs object, which dereferences to the driver's data for it.
///
/// Use it by the names [`Pd`](crate::Pd), [`Cq`](crate::Cq), [`Qp`](crate::Qp),
/// [`Srq`](crate::Srq), [`Ah`](crate::Ah) and [`Context`](crate::Context). It is only ever lent for
/// the length of a callback, so it cannot be used after it has been destroyed.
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

/// How to destroy an object of `T` that has this kind of header.
pub(crate) trait Release<T: Provider>: Header + Sized {
    /// Whether [`Self::release`] may sleep.
    const SLEEPS: bool = true;

    /// The offset of the header's entry in the core's resource tracking, if its kind has one.
    const RESOURCE: Option<usize> = None;

    /// Hands the object's data back to the provider.
    ///
    /// # Safety
    ///
    /// [`Object::fill`] has completed the object for `T`, and no verb uses its data from now on.
    unsafe fn release(provider: &T, this: *mut Self);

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

/// Returns an object's entry in the core's resource tracking, or null if its kind has none.
fn resource<T: Provider, H: Release<T>>(header: *mut H) -> *mut bindings::rdma_restrack_entry {
    H::RESOURCE.map_or(ptr::null_mut(), |it| header.wrapping_byte_add(it).cast())
}

/// Removes an object from the inventory, and hands its data back to the provider. Does nothing if
/// unregistration has already reclaimed it.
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
        if let Some(_admitted) = device.inventory.hold(entry(header), true) {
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
        leaks::untrack(resource::<T, H>(header));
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
        let header = entry.byte_sub(entry_offset::<H>()).cast_mut().cast();
        leaks::is_being_destroyed(resource::<T, H>(header))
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
