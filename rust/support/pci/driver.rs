// SPDX-License-Identifier: GPL-2.0

//! The callbacks of `struct pci_driver` that [`kernel::pci::Driver`] does not have.

use crate::bindings;
use core::marker::PhantomData;
use kernel::{
    device::{CoreInternal, Device},
    driver::{DriverLayout, RegistrationOps},
    pci,
    prelude::*,
    types::Opaque,
};

/// What a driver asks the platform to do next.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Verdict {
    /// Reset the slot.
    NeedReset = bindings::pci_ers_result_PCI_ERS_RESULT_NEED_RESET,
    /// Give the function up.
    Disconnect = bindings::pci_ers_result_PCI_ERS_RESULT_DISCONNECT,
    /// The function works again.
    Recovered = bindings::pci_ers_result_PCI_ERS_RESULT_RECOVERED,
}

/// Error recovery, system sleep and shutdown. Each callback may sleep, and runs with the device
/// locked.
pub trait Recovery: pci::Driver {
    /// The platform has detected an error: stop using the function. A slot reset will not
    /// bring back one that `is_lost`.
    fn error_detected(this: Pin<&Self::Data<'_>>, is_lost: bool) -> Verdict;

    /// The platform has reset the slot.
    fn slot_reset(this: Pin<&Self::Data<'_>>) -> Verdict;

    /// Recovery is over, and normal work may start again.
    fn resume(this: Pin<&Self::Data<'_>>);

    /// Someone is about to reset the function, for instance through sysfs.
    fn reset_prepare(_this: Pin<&Self::Data<'_>>) {}

    /// That reset is over, and the configuration space is restored.
    fn reset_done(_this: Pin<&Self::Data<'_>>) {}

    /// The machine is about to sleep or hibernate, and the function to lose its state. Its
    /// children are suspended already, so disks behind it have flushed their caches.
    fn suspend(this: Pin<&Self::Data<'_>>);

    /// The function is awake again, or the sleep has been called off. Its children come next.
    fn wake(this: Pin<&Self::Data<'_>>);

    /// The machine is about to stop or to start another kernel: end all DMA.
    fn shutdown(this: Pin<&Self::Data<'_>>);
}

/// [`pci::Adapter`] with the callbacks of [`Recovery`].
///
/// ```ignore
/// kernel::module_driver!(<T>, support::pci::Adapter<T>, { type: MyDriver, name: "my", ... });
/// ```
pub struct Adapter<T>(PhantomData<T>);

// SAFETY: The layout is that of `pci::Adapter`.
unsafe impl<T: Recovery> DriverLayout for Adapter<T> {
    type DriverType = bindings::pci_driver;
    type DriverData<'bound> = T::Data<'bound>;
    const DEVICE_DRIVER_OFFSET: usize = pci::Adapter::<T>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Both functions hand over to those of `pci::Adapter`, which meet the requirement.
unsafe impl<T: Recovery> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<bindings::pci_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: The driver is not registered yet, so nobody else reads it, and the caller's
        // guarantees are those that `pci::Adapter` needs.
        unsafe {
            (*driver.get()).err_handler = Self::HANDLERS;
            (*driver.get()).driver.pm = Self::SLEEP;
            (*driver.get()).shutdown = Some(Self::shutdown);
            pci::Adapter::<T>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<bindings::pci_driver>) {
        // SAFETY: The caller guarantees that `register` succeeded.
        unsafe { pci::Adapter::<T>::unregister(driver) }
    }
}

/// Defines C callbacks that find the driver's data in `$dev` and evaluate `$call` with it.
macro_rules! callbacks {
    ($raw:ident: $owner:ty => $dev:expr;) => {};
    ($raw:ident: $owner:ty => $dev:expr;
     fn $name:ident($this:ident $(, $arg:ident: $type:ty)?) $(-> $result:ty)? $call:block
     $($rest:tt)*) => {
        /// # Safety
        ///
        /// The device must be locked, and bound to this driver by a `probe()` that has returned.
        unsafe extern "C" fn $name($raw: *mut $owner $(, $arg: $type)?) $(-> $result)? {
            // SAFETY: The caller's guarantee is what the context stands for, and means that the
            // driver's data is set and stays so during the call.
            let $this = unsafe {
                Device::<CoreInternal<'_>>::from_raw($dev).drvdata_borrow::<T::Data<'_>>()
            };
            $call
        }
        callbacks!($raw: $owner => $dev; $($rest)*);
    };
}

impl<T: Recovery> Adapter<T> {
    const HANDLERS: &'static bindings::pci_error_handlers = &bindings::pci_error_handlers {
        error_detected: Some(Self::error_detected),
        mmio_enabled: None,
        slot_reset: Some(Self::slot_reset),
        reset_prepare: Some(Self::reset_prepare),
        reset_done: Some(Self::reset_done),
        resume: Some(Self::resume),
        cor_error_detected: None,
    };

    const SLEEP: &'static bindings::dev_pm_ops = &bindings::dev_pm_ops {
        suspend: Some(Self::suspend),
        freeze: Some(Self::suspend),
        poweroff: Some(Self::suspend),
        resume: Some(Self::wake),
        thaw: Some(Self::wake),
        restore: Some(Self::wake),
        ..pin_init::zeroed()
    };

    callbacks! {
        dev: bindings::device => dev;
        fn suspend(this) -> c_int { T::suspend(this); 0 }
        fn wake(this) -> c_int { T::wake(this); 0 }
    }

    callbacks! {
        pdev: bindings::pci_dev => &raw mut (*pdev).dev;
        fn error_detected(this, state: bindings::pci_channel_state_t) -> c_uint {
            T::error_detected(this, state == bindings::pci_channel_io_perm_failure) as c_uint
        }
        fn slot_reset(this) -> c_uint { T::slot_reset(this) as c_uint }
        fn resume(this) { T::resume(this) }
        fn reset_prepare(this) { T::reset_prepare(this) }
        fn reset_done(this) { T::reset_done(this) }
        fn shutdown(this) { T::shutdown(this) }
    }
}
