// SPDX-License-Identifier: GPL-2.0
/*
 * One process takes all there is of something, while another works: verbs_greed [CASE]
 *
 * The greedy one must get ENOMEM and is then killed. A second must get as much.
 */

#include <rdma/ib_user_verbs.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "loopback.h"

#define NOBODY 65534
#define LOCKED_PAGES 64

static struct adapter own;
static struct ibv_cq *own_cq;

static bool take_qp(void)
{
	struct ibv_qp_init_attr init = qp_request(IBV_QPT_RC, own_cq, NULL);

	init.cap = (struct ibv_qp_cap){ 1, 1, 1, 1, 0 };
	return ibv_create_qp(own.pd, &init);
}

static bool take_cq(void)
{
	return ibv_create_cq(own.context, 1, NULL, NULL, 0);
}

static bool take_region(void)
{
	static char byte;

	return ibv_reg_mr(own.pd, &byte, 1, IBV_ACCESS_LOCAL_WRITE);
}

static bool take_locked_page(void)
{
	rlim_t limit = LOCKED_PAGES * getpagesize();

	if (!getuid()) {
		MUST(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ limit, limit }));
		MUST(!setuid(NOBODY));
	}
	return take_region();
}

/* Returns how many a new process got. */
static int exhaust(bool (*take)(void))
{
	int report[2], count = 0;
	pid_t child;

	MUST(!pipe(report));
	child = fork();
	if (!child) {
		own = open_adapter();
		own_cq = new_cq(&own, 1);
		while (take())
			count++;
		EXPECT(errno, ENOMEM);
		EXPECT(write(report[1], &count, sizeof(count)), sizeof(count));
		pause();
	}
	close(report[1]);
	EXPECT(read(report[0], &count, sizeof(count)), sizeof(count));
	transfer(&requester, &responder, count);
	query(requester.qp);
	MUST(!kill(child, SIGKILL));
	EXPECT(waitpid(child, NULL, 0), child);
	return count;
}

static int exhaust_twice(bool (*take)(void))
{
	int count;

	/* Pinned pages must not be shared with the children. */
	EXPECT(ibv_fork_init(), 0);
	start(IBV_QPT_RC, false);
	count = MUST(exhaust(take));
	EXPECT(exhaust(take), count);
	printf("%d\n", count);
	return count;
}

static void qps(void)
{
	int count = exhaust_twice(take_qp);

	EXPECT(count <= adapter.limits.max_qp, true);
}

static void cqs(void)
{
	int count = exhaust_twice(take_cq);

	EXPECT(count <= adapter.limits.max_cq, true);
}

static void regions(void)
{
	int count = exhaust_twice(take_region);

	EXPECT(count <= adapter.limits.max_mr, true);
}

static void locked_memory(void)
{
	EXPECT(exhaust_twice(take_locked_page) < LOCKED_PAGES, true);
}

/* Another context can do nothing with our handles. */
static void foreign_handles(void)
{
	struct ib_uverbs_destroy_qp_resp response;
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_destroy_qp body;
	} command = {
		{ IB_USER_VERBS_CMD_DESTROY_QP, sizeof(command) / 4, sizeof(response) / 4 },
		{ .response = (uintptr_t)&response },
	};

	start(IBV_QPT_RC, false);
	command.body.qp_handle = requester.qp->handle;
	EXPECT(write(open_context()->cmd_fd, &command, sizeof(command)), -1);
	transfer(&requester, &responder, 1);
	EXPECT(write(adapter.context->cmd_fd, &command, sizeof(command)), sizeof(command));
}

int main(int argc __attribute__((unused)), char **argv)
{
	static const struct test_case cases[] = {
		{ "QPs", qps },
		{ "CQs", cqs },
		{ "regions", regions },
		{ "locked memory", locked_memory },
		{ "foreign handles", foreign_handles },
	};

	return run_case(cases, ARRAY_SIZE(cases), argv[1]);
}
