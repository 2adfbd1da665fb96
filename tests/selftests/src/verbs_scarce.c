// SPDX-License-Identifier: GPL-2.0
/*
 * Creates and destroys objects while the kernel is short of memory: verbs_scarce KIND COUNT
 *
 * Each allocation of each creation fails in turn. The objects are kept until the end, so that the
 * driver's tables must grow. The caller chooses allocations that the driver cannot do without.
 */

#include <fcntl.h>

#include "verbs_kit.h"

static struct adapter adapter;
static struct ibv_cq *cq;
static int fail_nth, count;

static void fail_allocation(int nth)
{
	MUST(dprintf(fail_nth, "%d", nth) > 0);
}

/* Ends fail_allocation(), and tells whether the kernel came to that allocation. */
static bool allocation_failed(void)
{
	char left[16] = "";

	MUST(pread(fail_nth, left, sizeof(left) - 1, 0) > 0);
	fail_allocation(0);
	return !atoi(left);
}

static void *create_cq(void)
{
	return ibv_create_cq(adapter.context, 7, NULL, NULL, 0);
}

static int destroy_cq(void *object)
{
	return ibv_destroy_cq(object);
}

static void *create_srq(void)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 7, .max_sge = 1 } };

	return ibv_create_srq(adapter.pd, &init);
}

static int destroy_srq(void *object)
{
	return ibv_destroy_srq(object);
}

static void *create_qp(void)
{
	struct ibv_qp_init_attr init = qp_request(IBV_QPT_RC, cq, NULL);

	return ibv_create_qp(adapter.pd, &init);
}

static int destroy_qp(void *object)
{
	return ibv_destroy_qp(object);
}

static void sweep(void *(*create)(void), int (*destroy)(void *))
{
	void **objects = MUST(calloc(count, sizeof(*objects)));
	int refusals = 0;

	for (int i = 0; i < count; i++) {
		for (int nth = 1; !objects[i]; nth++) {
			int error;

			fail_allocation(nth);
			objects[i] = create();
			error = objects[i] ? 0 : errno;
			EXPECT(error, allocation_failed() ? ENOMEM : 0);
			refusals += !objects[i];
		}
	}
	if (!refusals)
		errx(1, "no allocation has failed");
	for (int i = 0; i < count; i++) {
		fail_allocation(1);
		EXPECT(destroy(objects[i]), 0);
		EXPECT(allocation_failed(), false);
	}
	printf("%d created, after %d refusals\n", count, refusals);
}

static void sweep_cqs(void)
{
	sweep(create_cq, destroy_cq);
}

static void sweep_srqs(void)
{
	sweep(create_srq, destroy_srq);
}

static void sweep_qps(void)
{
	cq = new_cq(&adapter, 7);
	sweep(create_qp, destroy_qp);
}

int main(int argc, char **argv)
{
	static const struct test_case kinds[] = {
		{ "CQ", sweep_cqs },
		{ "SRQ", sweep_srqs },
		{ "QP", sweep_qps },
	};

	count = argc == 3 ? atoi(argv[2]) : 0;
	if (count < 1)
		errx(2, "usage: verbs_scarce CQ|SRQ|QP COUNT");
	fail_nth = open("/proc/self/fail-nth", O_RDWR);
	MUST(fail_nth >= 0);
	adapter = open_adapter();
	return run_case(kinds, ARRAY_SIZE(kinds), argv[1]);
}
