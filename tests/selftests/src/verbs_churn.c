// SPDX-License-Identifier: GPL-2.0
/*
 * Creates and destroys one kind of object: verbs_churn [KIND]
 *
 * For each number on standard input it runs that many rounds and prints "done".
 * In between its context stays open, so that closing it can hide no leak.
 */

#include "verbs_kit.h"

static struct adapter adapter;
static struct ibv_cq *cq;

static void churn_context(void)
{
	EXPECT(ibv_close_device(MUST(ibv_open_device(adapter.context->device))), 0);
}

static void churn_pd(void)
{
	EXPECT(ibv_dealloc_pd(MUST(ibv_alloc_pd(adapter.context))), 0);
}

static void churn_mr(void)
{
	static uint8_t memory[40000];

	EXPECT(ibv_dereg_mr(MUST(ibv_reg_mr(adapter.pd, memory, sizeof(memory), ALL_ACCESS))), 0);
}

static void churn_cq(void)
{
	EXPECT(ibv_destroy_cq(new_cq(&adapter, 7)), 0);
}

static void churn_srq(void)
{
	EXPECT(ibv_destroy_srq(new_srq(&adapter, 7, 1)), 0);
}

static struct ibv_cq *shared_cq(void)
{
	cq = cq ?: new_cq(&adapter, 7);
	return cq;
}

/* The card learns of a QP only when it leaves Reset. */
static void churn_qp(void)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	static unsigned int round;
	struct ibv_qp *qp = new_qp(&adapter, types[round++ % ARRAY_SIZE(types)], shared_cq(), NULL);

	bring_up(qp, path_to(adapter.port, (struct address){}), IBV_QPS_INIT);
	EXPECT(ibv_destroy_qp(qp), 0);
}

static void churn_ah(void)
{
	struct ibv_ah_attr path = { .dlid = 1, .port_num = adapter.port };

	EXPECT(ibv_destroy_ah(MUST(ibv_create_ah(adapter.pd, &path))), 0);
}

static void churn_group(void)
{
	static union ibv_gid group = { .raw = { 0xff, 0x12 } };
	static struct ibv_qp *qp;

	qp = qp ?: new_qp(&adapter, IBV_QPT_UD, shared_cq(), NULL);
	group.global.interface_id++;
	EXPECT(ibv_attach_mcast(qp, &group, 0xc001), 0);
	EXPECT(ibv_detach_mcast(qp, &group, 0xc001), 0);
}

int main(int argc, char **argv)
{
	static const struct test_case kinds[] = {
		{ "context", churn_context }, { "PD", churn_pd },   { "MR", churn_mr },
		{ "CQ", churn_cq },	      { "SRQ", churn_srq }, { "QP", churn_qp },
		{ "AH", churn_ah },	      { "multicast group", churn_group },
	};
	unsigned int rounds;

	if (argc < 2)
		return run_case(kinds, ARRAY_SIZE(kinds), NULL);
	adapter = open_adapter();
	while (scanf("%u", &rounds) == 1) {
		while (rounds--)
			run_case(kinds, ARRAY_SIZE(kinds), argv[1]);
		puts("done");
		fflush(stdout);
	}
	return 0;
}
