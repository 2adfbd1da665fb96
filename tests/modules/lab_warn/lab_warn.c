// SPDX-License-Identifier: GPL-2.0
/* Raises a real kernel warning when loaded, to show that the lab notices one. */

#include <linux/module.h>

static int __init lab_warn_init(void)
{
	WARN(true, "lab_warn was loaded\n");
	return 0;
}
module_init(lab_warn_init);

MODULE_DESCRIPTION("Raises a kernel warning");
MODULE_LICENSE("GPL");
