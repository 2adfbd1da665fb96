/* SPDX-License-Identifier: GPL-2.0 */

/* Everything else that this crate calls is in the kernel's own bindings. */
#include "shims.c"
