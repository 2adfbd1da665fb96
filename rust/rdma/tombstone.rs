// SPDX-License-Identifier: GPL-2.0

//! The table of operations of a device that is gone.
//!
//! A client that has kept an object reaches its verbs through the device's table, at any time, and
//! the driver's module cannot wait for that. So the table must not lead into the module. It gets
//! two functions of the kernel proper that ignore their arguments: `noop_fsync()` returns 0, and
//! `noop_direct_IO()` returns `-EINVAL` in a whole register, which also makes an error pointer.
//!
//! A kernel with `CONFIG_CFI` traps on a call of another type. There the table stays as it is, and
//! the verbs refuse late calls by themselves for as long as the module is loaded.

use crate::device::Device;
use core::ptr;
use kernel::bindings::{noop_direct_IO, noop_fsync};

/// Points those of the named operations that the device has at `$function`.
macro_rules! redirect {
    ($device:expr, $function:expr, [$($operation:ident),+ $(,)?]) => {
        if !cfg!(CONFIG_CFI) {
            // SAFETY: Each field is a function pointer or null, which nobody else writes. A caller
            // loads it whole, cleans up its own arguments, and takes its result from a register.
            unsafe {
                let ops = &raw mut (*$device.as_raw()).ops;
                for slot in [$((&raw mut (*ops).$operation).cast::<*const ()>()),+] {
                    if !slot.read().is_null() {
                        slot.write_volatile($function as *const ());
                    }
                }
            }
        }
    };
}

/// Takes every operation out of the table but those that destroy an object or let go of one.
///
/// A late post is accepted and never completes, as one just before the end would not: a failure
/// would have to name the bad request.
pub(crate) fn end_verbs(device: &Device) {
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

/// Takes the rest out, once nothing of the driver's is left in any object. The core then frees an
/// object when its client destroys it.
pub(crate) fn end_destruction(device: &Device) {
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
        (*device.as_raw()).ops.owner = ptr::null_mut();
        (*device.as_raw()).ops.device_group = ptr::null();
    }
}
