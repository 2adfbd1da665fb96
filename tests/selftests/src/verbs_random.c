// SPDX-License-Identifier: GPL-2.0
/*
 * Writes seeded random commands to an InfiniHost's device file: verbs_random SEED COUNT
 *
 * Each starts out plausible, so that it gets past the core to the driver, and
 * then has up to three words replaced. The doorbells are never rung.
 */

#include <rdma/ib_user_verbs.h>
#include <rdma/mthca-abi.h>
#include <sys/mman.h>

#include "seeded.h"
#include "verbs_kit.h"

#define PAGE 4096
#define PAGES 64
#define RECORDS_PER_PAGE 512
/* A context is used for this many commands, and then closed with all that is in it. */
#define LIFETIME 500

enum kind { PD, MR, CQ, SRQ, QP, KINDS };

static struct ibv_context *context;
static uint8_t *memory;
static uint32_t response[256];
/* The latest handles of each kind, whether or not they are still valid. */
static uint32_t handles[KINDS][2], lkey, pdn;
static bool careful;
static long succeeded;

static uint32_t some(enum kind kind)
{
	return handles[kind][below(2)];
}

/* Spares the words in front of `first`: the address of the response. */
static bool submit(uint32_t code, void *body, size_t size, size_t first)
{
	struct {
		struct ib_uverbs_cmd_hdr header;
		uint32_t words[64];
	} message = { { code, (sizeof(message.header) + size) / 4, sizeof(response) / 4 }, {} };
	bool done;

	memcpy(message.words, body, size);
	for (int spoilt = careful ? 0 : ONE_OF(0, 0, 1, 1, 2, 3); spoilt; spoilt--)
		message.words[first + below(size / 4 - first)] = awkward_word();
	done = write(context->cmd_fd, &message, sizeof(message.header) + size) > 0;
	succeeded += done;
	return done;
}

#define ASK(code, command) submit(IB_USER_VERBS_CMD_##code, &(command), sizeof(command), 2)
#define TELL(code, command) submit(IB_USER_VERBS_CMD_##code, &(command), sizeof(command), 0)
#define RESPONSE ((uintptr_t)response)

static void keep(enum kind kind)
{
	handles[kind][1] = careful ? response[0] : handles[kind][0];
	handles[kind][0] = response[0];
}

/* A doorbell record's index, and the page that goes with it. */
#define RECORD(index, page)                                                       \
	do {                                                                      \
		(index) = below(4 * RECORDS_PER_PAGE);                            \
		(page) = (uintptr_t)memory + (index) / RECORDS_PER_PAGE * PAGE;   \
	} while (0)

static void create_pd(void)
{
	struct { struct ib_uverbs_alloc_pd core; uint64_t spare; } command = { { .response = RESPONSE }, 0 };

	if (ASK(ALLOC_PD, command)) {
		keep(PD);
		pdn = response[1];
	}
}

static void create_mr(void)
{
	struct { struct ib_uverbs_reg_mr core; struct mthca_reg_mr driver; } command = {
		.core = { .response = RESPONSE, .start = (uintptr_t)memory + 4 * PAGE,
			  .hca_va = 4 * PAGE, .length = (PAGES - 4) * PAGE, .pd_handle = some(PD),
			  .access_flags = ALL_ACCESS },
	};

	if (ASK(REG_MR, command)) {
		keep(MR);
		lkey = response[1];
	}
}

static void create_cq(void)
{
	struct { struct ib_uverbs_create_cq core; struct mthca_create_cq driver; } command = {
		.core = { .response = RESPONSE, .cqe = 1 + below(60), .comp_channel = -1 },
		.driver = { .lkey = lkey, .pdn = pdn },
	};

	RECORD(command.driver.arm_db_index, command.driver.arm_db_page);
	RECORD(command.driver.set_db_index, command.driver.set_db_page);
	if (ASK(CREATE_CQ, command))
		keep(CQ);
}

static void create_srq(void)
{
	struct { struct ib_uverbs_create_srq core; struct mthca_create_srq driver; } command = {
		.core = { .response = RESPONSE, .pd_handle = some(PD), .max_wr = 1 + below(60),
			  .max_sge = 1 + below(4) },
		.driver.lkey = lkey,
	};

	RECORD(command.driver.db_index, command.driver.db_page);
	if (ASK(CREATE_SRQ, command))
		keep(SRQ);
}

static void create_qp(void)
{
	struct { struct ib_uverbs_create_qp core; struct mthca_create_qp driver; } command = {
		.core = { .response = RESPONSE, .pd_handle = some(PD), .send_cq_handle = some(CQ),
			  .recv_cq_handle = some(CQ), .srq_handle = some(SRQ), .is_srq = !below(4),
			  .max_send_wr = 1 << below(5), .max_recv_wr = 1 << below(5),
			  .max_send_sge = 1 + below(4), .max_recv_sge = 1 + below(4),
			  .qp_type = ONE_OF(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD) },
		.driver.lkey = lkey,
	};

	RECORD(command.driver.sq_db_index, command.driver.sq_db_page);
	RECORD(command.driver.rq_db_index, command.driver.rq_db_page);
	if (ASK(CREATE_QP, command))
		keep(QP);
}

static void modify_qp(void)
{
	enum ibv_qp_type type = ONE_OF(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
	enum ibv_qp_state state = ONE_OF(IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, below(7));
	struct ib_uverbs_qp_dest path = { .dlid = 1, .port_num = 1, .is_global = !below(4) };
	struct ib_uverbs_modify_qp command = {
		.dest = path, .alt_dest = path, .qp_handle = some(QP), .qp_state = state,
		.attr_mask = required_mask(type, state) | (below(4) ? 0 : 1 << below(21)),
		.path_mtu = IBV_MTU_1024, .port_num = 1, .alt_port_num = 1, .dest_qp_num = 0xabcdef,
	};

	TELL(MODIFY_QP, command);
}

static void change_queue(void)
{
	struct { struct ib_uverbs_resize_cq core; struct mthca_resize_cq driver; } resize = {
		.core = { .response = RESPONSE, .cq_handle = some(CQ), .cqe = 1 + below(200) },
		.driver.lkey = lkey,
	};
	struct ib_uverbs_modify_srq arm = { .srq_handle = some(SRQ), .attr_mask = IBV_SRQ_LIMIT,
					    .srq_limit = below(8) };

	below(2) ? ASK(RESIZE_CQ, resize) : TELL(MODIFY_SRQ, arm);
}

static void change_membership(void)
{
	struct ib_uverbs_attach_mcast command = { .gid = { 0xff, 0x12, [15] = below(3) },
						  .qp_handle = some(QP), .mlid = 0xc001 };

	below(2) ? TELL(ATTACH_MCAST, command) : TELL(DETACH_MCAST, command);
}

/* These commands all start with a response and a handle. */
static void query_or_destroy(void)
{
	static const struct { uint32_t code; enum kind kind; } choices[] = {
		{ IB_USER_VERBS_CMD_QUERY_QP, QP },	{ IB_USER_VERBS_CMD_QUERY_SRQ, SRQ },
		{ IB_USER_VERBS_CMD_DESTROY_QP, QP },	{ IB_USER_VERBS_CMD_DESTROY_CQ, CQ },
		{ IB_USER_VERBS_CMD_DESTROY_SRQ, SRQ },
	};
	size_t choice = below(ARRAY_SIZE(choices));
	struct ib_uverbs_query_qp command = { .response = RESPONSE,
					      .qp_handle = some(choices[choice].kind) };

	submit(choices[choice].code, &command, sizeof(command), 2);
}

static void release(void)
{
	struct ib_uverbs_dereg_mr region = { some(MR) };
	struct ib_uverbs_dealloc_pd domain = { some(PD) };

	below(2) ? TELL(DEREG_MR, region) : TELL(DEALLOC_PD, domain);
}

static void new_context(void)
{
	if (context)
		EXPECT(ibv_close_device(context), 0);
	context = open_context();
	careful = true;
	create_pd();
	create_mr();
	create_cq();
	create_srq();
	create_qp();
	careful = false;
}

int main(int argc, char **argv)
{
	static void (*const actions[])(void) = {
		create_pd, create_mr, create_cq, create_srq, create_qp, create_qp, modify_qp, modify_qp,
		modify_qp, modify_qp, modify_qp, modify_qp, change_queue, change_membership,
		query_or_destroy, query_or_destroy, release,
	};
	long count = seed_and_count(argc, argv);

	/* At a fixed address, so that a seed means the same commands in every run. */
	memory = mmap((void *)(1ul << 40), PAGES * PAGE, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	MUST(memory != MAP_FAILED);
	for (long i = 0; i < count; i++) {
		if (i % LIFETIME == 0)
			new_context();
		actions[below(ARRAY_SIZE(actions))]();
	}
	printf("%ld commands, of which %ld succeeded\n", count, succeeded);
	/* With hardly a success, the driver would hardly have been tested. */
	return succeeded < count / 10;
}
