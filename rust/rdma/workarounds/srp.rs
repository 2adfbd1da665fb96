// SPDX-License-Identifier: GPL-2.0

//! Reports successful sends as flushed once the adapter has failed, to protect `ib_srp`.
//!
//! **Bug:** when `ib_srp` cannot create the QP for a new connection, it takes its send buffers back
//! but keeps the old QP.
//!
//! **Without this file,** a success that it then polls from that QP would corrupt its list of free
//! buffers. A flush does no harm.
//!
//! **Patch:** none. `ib_srp` would have to keep the buffers until it has replaced the QP.

use crate::bindings;
use kernel::prelude::*;

/// Turns the successes of sends into flushes, for a device that has failed.
///
/// # Safety
///
/// A poll has just written `count` completions to `array`.
#[cold]
#[inline(never)]
pub(crate) unsafe fn flush_sends(array: *mut bindings::ib_wc, count: c_int) {
    for index in 0..count {
        // SAFETY: By the caller's guarantee, both fields of this entry have been written.
        unsafe {
            let entry = array.offset(index as isize);
            let is_send = (*entry).opcode & bindings::IB_WC_RECV == 0;
            if is_send && (*entry).status == bindings::IB_WC_SUCCESS {
                (*entry).status = bindings::IB_WC_WR_FLUSH_ERR;
            }
        }
    }
}
