/* SPDX-License-Identifier: GPL-2.0 */

#ifndef EXPECT_H
#define EXPECT_H

#include <linux/printk.h>

/* Logs a condition that does not hold, and fails the calling function. */
#define EXPECT(condition) do {						\
	if (!(condition)) {						\
		pr_err("%s:%d: %s\n", __func__, __LINE__, #condition);	\
		return -EIO;						\
	}								\
} while (0)

#endif
