// SPDX-License-Identifier: GPL-2.0
/*
 * Write N to /sys/module/fragmenter/parameters/order, and most memory stays free, but in no block
 * above 2^N pages.
 *
 * The module keeps one page of each larger block until it is unloaded. Compaction cannot move those.
 */

#include <linux/mm.h>
#include <linux/module.h>

/* The parameter's lock guards it. */
static LIST_HEAD(kept);

static void break_blocks(unsigned int order, gfp_t zone)
{
	struct page *block;

	while ((block = alloc_pages(GFP_KERNEL | zone | __GFP_RETRY_MAYFAIL | __GFP_NOWARN, order + 1))) {
		split_page(block, order + 1);
		list_add(&block->lru, &kept);
		for (int i = 1; i < 2 << order; i++)
			__free_page(block + i);
		cond_resched();
	}
}

static int fragment(const char *text, const struct kernel_param *unused)
{
	unsigned int order;

	if (kstrtouint(text, 0, &order) || order >= MAX_PAGE_ORDER)
		return -EINVAL;
	break_blocks(order, 0);
	break_blocks(order, __GFP_DMA);
	return 0;
}

module_param_call(order, fragment, NULL, NULL, 0200);
MODULE_PARM_DESC(order, "Log2 of the pages in the largest block that stays free");

static void __exit stop(void)
{
	struct page *page, *next;

	list_for_each_entry_safe(page, next, &kept, lru)
		__free_page(page);
}
module_exit(stop);

MODULE_DESCRIPTION("Fragments free memory");
MODULE_LICENSE("GPL");
