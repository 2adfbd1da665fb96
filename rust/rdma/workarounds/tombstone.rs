// SPDX-License-Identifier: GPL-2.0

//! Points an unregistered device's operations at harmless functions outside this module, so that a
//! client can still call them after the module has been unloaded.
//!
//! **Bug:** a client that has leaked an object reaches its verbs through the device's table, at any
//! time, and holds no reference to the driver's module.
//!
//! **Without this file,** such a call would jump into a module that has been unloaded. So the table
//! gets two functions of the kernel proper that ignore their arguments: `noop_fsync()` returns 0,
//! and `noop_direct_IO()` returns `-EINVAL` in a whole register, which also makes an error pointer.
//! The plainer way, a reference to the module for each leak, would keep the driver loaded until the
//! next boot, and cannot be taken once `rmmod` has begun, which is when the leak shows.
//!
//! **Patch:** `ipoib-silent-peer.patch` ends the one known leak.
//!
//! A kernel with `CONFIG_CFI` traps on a call through a pointer of another type, so there the table
//! stays as it is. The verbs then answer late calls by themselves, with the same results, but only
//! for as long as the module is loaded.

use crate::bindings;
use core::ptr;
use kernel::bindings::{noop_direct_IO, noop_fsync};

/// Points those of the named operations that the device has at `$function`.
macro_rules! redirect {
    ($device:expr, $function:expr, [$($operation:ident),+ $(,)?]) => {
        if !cfg!(CONFIG_CFI) {
            // SAFETY: The device is valid. Each field is a function pointer or null, which nobody
            // else writes. A caller loads it whole, cleans up its own arguments, and takes its
            // result from a register.
            unsafe {
                let ops = &raw mut (*$device).ops;
                for slot in [$((&raw mut (*ops).$operation).cast::<*const ()>()),+] {
                    if !slot.read().is_null() {
                        slot.write_volatile($function as *const ());
                    }
                }
            }
        }
    };
}

/// Redirects every operation that a kernel client can reach, except those that destroy an object or
/// drop a reference to one.
///
/// A late post succeeds and never completes, like one made just before unregistration. It cannot
/// fail, since a failure would have to set `bad_wr`.
///
/// # Safety
///
/// `device` is valid, and is not registered.
pub(crate) unsafe fn end_verbs(device: *mut bindings::ib_device) {
    redirect!(
        device,
        noop_fsync,
        [
            post_send,
            post_recv,
            post_srq_recv,
            detach_mcast,
            get_link_layer,
            get_dev_fw_str,
            process_mad,
            iw_get_qp,
            iw_destroy_listen,
        ]
    );
    redirect!(
        device,
        noop_direct_IO,
        [
            query_device,
            query_port,
            query_gid,
            query_pkey,
            modify_port,
            modify_device,
            alloc_pd,
            create_cq,
            poll_cq,
            req_notify_cq,
            create_qp,
            modify_qp,
            query_qp,
            attach_mcast,
            create_srq,
            modify_srq,
            query_srq,
            create_ah,
            query_ah,
            get_dma_mr,
            alloc_mr,
            map_mr_sg,
            reg_user_mr,
            iw_create_listen,
            iw_connect,
            iw_accept,
            iw_reject,
        ]
    );
}

/// Redirects the operations that [`end_verbs`] has spared, once no object holds data of the
/// provider. ib_core then just frees an object when its client destroys it.
///
/// # Safety
///
/// As for [`end_verbs`].
pub(crate) unsafe fn end_destruction(device: *mut bindings::ib_device) {
    redirect!(
        device,
        noop_fsync,
        [
            dealloc_pd,
            pre_destroy_cq,
            destroy_cq,
            destroy_qp,
            destroy_srq,
            destroy_ah,
            dereg_mr,
            iw_add_ref,
            iw_rem_ref,
        ]
    );
    // SAFETY: Only uverbs and sysfs read these, and both have let go of the device.
    unsafe {
        (*device).ops.owner = ptr::null_mut();
        (*device).ops.device_group = ptr::null();
    }
}
