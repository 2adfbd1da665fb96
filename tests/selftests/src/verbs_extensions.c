// SPDX-License-Identifier: GPL-2.0
/*
 * What only the Rust ib_mthca offers a process: verbs_extensions [CASE]
 */

#include <sys/mman.h>

#include "verbs_kit.h"

#define HUGE_PAGE (2ul << 20)
#define HUGE_PAGES 6
#define PIECE 9001

static struct adapter adapter;

/* Returns a QP whose peer is on the same port. */
static struct ibv_qp *looped_qp(struct ibv_cq *cq)
{
	struct ibv_qp *qp = new_qp(&adapter, IBV_QPT_RC, cq, NULL);
	struct ibv_qp *peer = new_qp(&adapter, IBV_QPT_RC, cq, NULL);

	bring_up(qp, path_to(adapter.port, address_of(peer, adapter.port)), IBV_QPS_RTS);
	bring_up(peer, path_to(adapter.port, address_of(qp, adapter.port)), IBV_QPS_RTS);
	return qp;
}

static void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct ibv_mr *local,
		 struct ibv_mr *remote, void *address)
{
	struct ibv_sge segment = { (uintptr_t)local->addr, local->length, local->lkey };
	struct ibv_send_wr *bad, request = {
		.sg_list = &segment, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)address, remote->rkey },
	};

	EXPECT(ibv_post_send(qp, &request, &bad), 0);
}

/* The region starts and ends inside a page. It is the newest, so the model can count its pages. */
static void huge_pages(void)
{
	const size_t size = HUGE_PAGES * HUGE_PAGE, margin = 3 * PIECE;
	uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	struct ibv_qp *qp = looped_qp(new_cq(&adapter, 7));
	struct ibv_mr *piece = new_region(&adapter, PIECE, ALL_ACCESS), *region;

	MUST(memory != MAP_FAILED);
	/* Touched from the end, so that the pages are unlikely to lie in order. */
	for (size_t i = size / 4; i--;)
		((uint32_t *)memory)[i] = i;
	region = MUST(ibv_reg_mr(adapter.pd, memory + margin, size - 2 * margin, ALL_ACCESS));

	for (size_t page = 0; page <= HUGE_PAGES; page++) {
		uint8_t *place = page == 0	    ? memory + margin :
				 page == HUGE_PAGES ? memory + size - margin - PIECE :
						      memory + page * HUGE_PAGE - PIECE / 2;

		post(qp, IBV_WR_RDMA_READ, piece, region, place);
		expect_completion(qp->send_cq, 0, IBV_WC_SUCCESS);
		EXPECT(memcmp(piece->addr, place, PIECE), 0);
		memset(piece->addr, 0xa0 + page, PIECE);
		post(qp, IBV_WR_RDMA_WRITE, piece, region, place);
		expect_completion(qp->send_cq, 0, IBV_WC_SUCCESS);
		EXPECT(memcmp(piece->addr, place, PIECE), 0);
	}
	/* The rest of the last page is not the region's. */
	post(qp, IBV_WR_RDMA_READ, piece, region, memory + size - margin - PIECE + 1);
	expect_completion(qp->send_cq, 0, IBV_WC_REM_ACCESS_ERR);
}

/* Prints how many there are, once each has delivered an event. */
static void completion_vectors(void)
{
	struct ibv_mr *region = new_region(&adapter, 64, ALL_ACCESS);
	int vectors = adapter.context->num_comp_vectors;

	for (int vector = 0; vector < vectors; vector++) {
		struct ibv_cq *cq = MUST(ibv_create_cq(adapter.context, 7, NULL, adapter.channel, vector));
		struct ibv_cq *signalled;
		void *unused;

		EXPECT(ibv_req_notify_cq(cq, 0), 0);
		post(looped_qp(cq), IBV_WR_RDMA_WRITE, region, region, region->addr);
		wait_readable(adapter.channel->fd, "completion event");
		EXPECT(ibv_get_cq_event(adapter.channel, &signalled, &unused), 0);
		EXPECT(signalled == cq, true);
	}
	MUST(!ibv_create_cq(adapter.context, 7, NULL, adapter.channel, vectors));
	printf("%d\n", vectors);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "huge pages", huge_pages },
		{ "completion vectors", completion_vectors },
	};

	if (argc > 1)
		adapter = open_adapter();
	return run_case(cases, ARRAY_SIZE(cases), argv[1]);
}
