// SPDX-License-Identifier: GPL-2.0
/*
 * As the user nobody, fills every table of the adapter at once, and keeps it all until it is killed.
 *
 * It prints how much it has got of each, and then "full". Like most users of RDMA, it may lock any
 * amount of memory.
 */

#include <sys/mman.h>
#include <sys/resource.h>

#include "verbs_kit.h"

#define NOBODY 65534
#define FILES 16384
#define MULTICAST_LID 0xc000
/* libmthca keeps address handles in the process's own memory, so they may never run out. */
#define ADDRESS_HANDLES 1024
#define LARGEST_REGION (256UL << 20)

static struct adapter own;
static struct ibv_cq *own_cq;
static struct ibv_qp **qps;
static struct ibv_mr **regions;
static char *zeros;

static bool take_context(int count __attribute__((unused)))
{
	return ibv_open_device(own.context->device);
}

static bool take_pd(int count __attribute__((unused)))
{
	return ibv_alloc_pd(own.context);
}

static bool take_cq(int count __attribute__((unused)))
{
	return ibv_create_cq(own.context, 1, NULL, NULL, 0);
}

static bool take_srq(int count __attribute__((unused)))
{
	return ibv_create_srq(own.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } });
}

static bool take_qp(int count)
{
	struct ibv_qp_init_attr init = qp_request(IBV_QPT_UD, own_cq, NULL);

	init.cap = (struct ibv_qp_cap){ 1, 1, 1, 1, 0 };
	qps[count] = ibv_create_qp(own.pd, &init);
	return qps[count];
}

static bool take_place_in_broadcast_group(int count)
{
	static const union ibv_gid ipoib = {
		.raw = { 0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, [12] = 0xff, 0xff, 0xff, 0xff }
	};

	errno = ibv_attach_mcast(MUST(qps[count]), &ipoib, MULTICAST_LID);
	return !errno;
}

static bool take_region(int count)
{
	regions[count] = ibv_reg_mr(own.pd, zeros, 1, 0);
	return regions[count];
}

static int fill(const char *what, bool (*take)(int count))
{
	int count = 0;

	while (take(count))
		count++;
	if (!count || errno != ENOMEM)
		err(1, "after %d %s", count, what);
	printf("%d %s, ", count, what);
	return count;
}

/* A group that is refused may only have met a full bucket of the hash table, so this goes on. */
static void fill_groups(void)
{
	int count = 0;

	for (int i = 0; i < 4 * own.limits.max_mcast_grp; i++) {
		union ibv_gid gid = { .raw = { 0xff, 0x0e, [13] = i >> 16, i >> 8, i } };
		int error = ibv_attach_mcast(qps[0], &gid, MULTICAST_LID);

		if (error)
			EXPECT(error, ENOMEM);
		count += !error;
	}
	printf("%d groups, ", MUST(count));
}

/* Trades small regions for ever less large ones, so that the table of regions stays full too. */
static void fill_translations(int small)
{
	size_t total = 0;

	/* A small region already has a segment of eight translations. */
	for (size_t size = LARGEST_REGION; size > 8 * (size_t)getpagesize();) {
		EXPECT(ibv_dereg_mr(regions[MUST(small) - 1]), 0);
		if (ibv_reg_mr(own.pd, zeros, size, 0)) {
			total += size;
			small--;
		} else {
			EXPECT(errno, ENOMEM);
			MUST(take_region(small - 1));
			size /= 2;
		}
	}
	printf("%zu MiB registered, ", total >> 20);
}

int main(void)
{
	MUST(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }));
	MUST(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ FILES, FILES }));
	MUST(!setuid(NOBODY));
	own = open_adapter();
	own_cq = new_cq(&own, 1);
	qps = MUST(calloc(own.limits.max_qp + 1, sizeof(*qps)));
	regions = MUST(calloc(own.limits.max_mr + 1, sizeof(*regions)));
	/* Every page is the zero page, so each needs a translation of its own, and no memory. */
	zeros = mmap(NULL, LARGEST_REGION, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(zeros != MAP_FAILED);
	MUST(!madvise(zeros, LARGEST_REGION, MADV_NOHUGEPAGE));

	/* A context needs a PD, and each queue a region, so those two come last. */
	fill("contexts", take_context);
	fill("QPs", take_qp);
	fill("places in IPoIB's broadcast group", take_place_in_broadcast_group);
	fill_groups();
	fill("CQs", take_cq);
	fill("SRQs", take_srq);
	for (int i = 0; i < ADDRESS_HANDLES; i++)
		MUST(ibv_create_ah(own.pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = own.port }));
	fill("PDs", take_pd);
	fill_translations(fill("regions", take_region));
	puts("full");
	fflush(stdout);
	pause();
	return 0;
}
