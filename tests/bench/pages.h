/* SPDX-License-Identifier: GPL-2.0 */
/* Memory that costs the same to register in every boot. */

#include <err.h>
#include <stdbool.h>
#include <sys/mman.h>

#define PAGE 4096

static char *map_pages(size_t size, bool huge)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | (huge ? MAP_HUGETLB | MAP_POPULATE : 0);
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	if (huge)
		return memory;
	/* Even pages first, so that neighbours are apart in physical memory on every boot. */
	if (madvise(memory, size, MADV_NOHUGEPAGE))
		err(1, "madvise");
	for (size_t first = 0; first <= PAGE; first += PAGE)
		for (size_t offset = first; offset < size; offset += 2 * PAGE)
			memory[offset] = 1;
	return memory;
}
