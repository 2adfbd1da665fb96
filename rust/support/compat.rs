// SPDX-License-Identifier: GPL-2.0

//! Stand-ins for what the kernel crate has only in the newer of the supported releases.
//!
//! Each item works on all of them, and the crate's other modules re-export it. "This can go with
//! Linux X" marks what only X and older releases need.

use crate::{bindings, dma::raw_device};
use kernel::{device::Device, prelude::*};

/// The error codes that the kernel crate has only since Linux 7.3. They can go with 7.2.
pub mod error {
    use crate::bindings;
    use kernel::error::Error;

    macro_rules! errors {
        ($($name:ident),+) => {$(
            #[doc = concat!("C's `-", stringify!($name), "`.")]
            // SAFETY: The only field of an `Error` is a negated error code, which this is.
            pub const $name: Error = unsafe { core::mem::transmute(-(bindings::$name as i32)) };
        )+};
    }

    errors!(
        EAFNOSUPPORT,
        ECONNRESET,
        EISCONN,
        ENETDOWN,
        EOPNOTSUPP,
        ESTALE
    );
}

/// Sleeps until every RCU reader that has started is done. This can go with Linux 7.2.
pub fn synchronize_rcu() {
    // SAFETY: The function has no preconditions.
    unsafe { bindings::synchronize_rcu() }
}

/// The name of a bus's device, such as a PCI address. This can go with Linux 7.0.
pub fn device_name(dev: &Device) -> &CStr {
    // SAFETY: The device is valid. A bus never renames one, so the name lives as long as it does.
    unsafe { CStr::from_char_ptr(bindings::support_dev_name(raw_device(dev))) }
}

macro_rules! barriers {
    ($($name:ident => $shim:ident, $doc:literal;)+) => {$(
        #[doc = concat!($doc, " This can go with Linux 7.2.")]
        #[inline]
        pub fn $name() {
            // SAFETY: A barrier has no preconditions.
            unsafe { bindings::$shim() }
        }
    )+};
}

barriers! {
    mb => support_mb, "Orders all reads and writes, those of a device's memory too.";
    rmb => support_rmb, "Orders all reads, those of a device's memory too.";
    wmb => support_wmb, "Orders all writes, those to a device's memory too.";
}
