// SPDX-License-Identifier: GPL-2.0
/*
 * Registers a region and prints the outcome as strerror(3) does: verbs_register MIB
 *
 * Every page of the region is the zero page. That costs no memory, and no two
 * pages are adjacent, so each needs a translation entry of its own.
 */

#include <sys/mman.h>

#include "verbs_kit.h"

int main(int argc, char **argv)
{
	size_t size = argc == 2 ? strtoul(argv[1], NULL, 10) << 20 : 0;
	struct adapter adapter;
	void *memory;

	if (!size)
		errx(2, "usage: verbs_register MIB");
	adapter = open_adapter();
	memory = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(memory != MAP_FAILED);
	MUST(!madvise(memory, size, MADV_NOHUGEPAGE));
	puts(strerror(ibv_reg_mr(adapter.pd, memory, size, 0) ? 0 : errno));
	return 0;
}
