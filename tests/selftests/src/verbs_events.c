// SPDX-License-Identifier: GPL-2.0
/*
 * Provokes the asynchronous events of QPs, CQs and SRQs.
 *
 *	verbs_events [CASE [COMMAND...]]
 *
 * A case that needs a fault from outside runs COMMAND for it.
 */

#include <spawn.h>
#include <sys/wait.h>

#include "loopback.h"

static char **fault_command;

static void cause_fault(void)
{
	int status;
	pid_t child;

	if (!fault_command[0])
		errx(2, "this case needs a command that causes its fault");
	EXPECT(posix_spawnp(&child, fault_command[0], NULL, NULL, fault_command, environ), 0);
	EXPECT(waitpid(child, &status, 0), child);
	EXPECT(status, 0);
}

static void established(void)
{
	create_ends(IBV_QPT_RC, false);
	bring_up(responder.qp, responder.path, IBV_QPS_RTR);
	bring_up(requester.qp, requester.path, IBV_QPS_RTS);
	transfer(&requester, &responder, 1);
	expect_event(IBV_EVENT_COMM_EST, responder.qp);
}

static void drained(void)
{
	struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct ibv_qp_attr resume = { .qp_state = IBV_QPS_RTS };

	start(IBV_QPT_RC, false);
	transfer(&requester, &responder, 1);
	EXPECT(ibv_modify_qp(requester.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
	expect_event(IBV_EVENT_SQ_DRAINED, requester.qp);
	EXPECT(query(requester.qp).qp_state, IBV_QPS_SQD);
	EXPECT(query(requester.qp).sq_draining, 0);

	/* A drained QP holds new sends back, and goes on receiving. */
	post_receive(&responder, 2, BUFFER_SIZE);
	post_send(&requester, 2);
	transfer(&responder, &requester, 3);
	expect_empty(responder.cq);
	EXPECT(ibv_modify_qp(requester.qp, &resume, IBV_QP_STATE), 0);
	expect_completion(requester.cq, 2, IBV_WC_SUCCESS);
	expect_completion(responder.cq, 2, IBV_WC_SUCCESS);
}

#define ALTERNATE_SL 2

static void load_alternate_path(struct end *end, uint8_t port)
{
	struct ibv_qp_attr attributes = {
		.path_mig_state = IBV_MIG_REARM,
		.alt_port_num = port,
		.alt_timeout = 19,
		.alt_ah_attr = { .dlid = address_of(end->qp, port).lid, .sl = ALTERNATE_SL,
				 .port_num = port },
	};

	EXPECT(ibv_modify_qp(end->qp, &attributes, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE), 0);
}

/* Each end is armed by a packet which shows that the other is ready. */
static void arm_both(uint8_t port)
{
	load_alternate_path(&requester, port);
	load_alternate_path(&responder, port);
	transfer(&requester, &responder, 1);
	transfer(&responder, &requester, 2);
	EXPECT(query(requester.qp).path_mig_state, IBV_MIG_ARMED);
	EXPECT(query(responder.qp).path_mig_state, IBV_MIG_ARMED);
}

static void expect_migrated(struct end *end, uint8_t port)
{
	struct ibv_qp_attr attributes = query(end->qp);

	EXPECT(attributes.path_mig_state, IBV_MIG_MIGRATED);
	EXPECT(attributes.ah_attr.sl, ALTERNATE_SL);
	EXPECT(attributes.ah_attr.port_num, port);
}

static void migrated_on_request(void)
{
	struct ibv_qp_attr migrate = { .path_mig_state = IBV_MIG_MIGRATED };

	start(IBV_QPT_RC, false);
	arm_both(adapter.port);
	EXPECT(ibv_modify_qp(requester.qp, &migrate, IBV_QP_PATH_MIG_STATE), 0);
	transfer(&requester, &responder, 3);
	expect_event(IBV_EVENT_PATH_MIG, responder.qp);
	expect_migrated(&requester, adapter.port);
	expect_migrated(&responder, adapter.port);
	transfer(&responder, &requester, 4);
}

/* From port 2 through the switch to port 1; the fault pulls port 2's cable. */
static void migrated_on_failure(void)
{
	create_ends(IBV_QPT_RC, false);
	requester.path = path_to(2, address_of(responder.qp, 1));
	responder.path = path_to(1, address_of(requester.qp, 2));
	requester.path.timeout = 16;
	requester.path.retry_cnt = 2;
	connect_ends();
	arm_both(1);
	cause_fault();
	transfer(&requester, &responder, 3);
	expect_event(IBV_EVENT_PATH_MIG, requester.qp);
	expect_migrated(&requester, 1);
	expect_migrated(&responder, 1);
}

/* The responder expects the alternate path to come from another LID. */
static void migration_refused(void)
{
	struct ibv_qp_attr migrate = { .path_mig_state = IBV_MIG_MIGRATED };
	struct ibv_qp_attr wrong = { .alt_timeout = 19 };

	start(IBV_QPT_RC, false);
	arm_both(adapter.port);
	wrong.alt_port_num = adapter.port;
	wrong.alt_ah_attr = responder.path.ah_attr;
	wrong.alt_ah_attr.dlid += 0x100;
	EXPECT(ibv_modify_qp(responder.qp, &wrong, IBV_QP_ALT_PATH), 0);
	EXPECT(ibv_modify_qp(requester.qp, &migrate, IBV_QP_PATH_MIG_STATE), 0);
	post_send(&requester, 3);
	expect_event(IBV_EVENT_PATH_MIG_ERR, responder.qp);
}

static void srq_limit(void)
{
	struct ibv_srq_attr attributes = { .srq_limit = 5 };

	start(IBV_QPT_RC, true);
	for (int id = 0; id < 8; id++)
		post_receive(&responder, id, BUFFER_SIZE);
	EXPECT(ibv_modify_srq(responder.qp->srq, &attributes, IBV_SRQ_LIMIT), 0);
	for (int id = 0; id < 5; id++) {
		if (id == 2) {
			EXPECT(ibv_query_srq(responder.qp->srq, &attributes), 0);
			EXPECT(attributes.srq_limit, 5);
		}
		post_send(&requester, id);
		expect_completion(responder.cq, id, IBV_WC_SUCCESS);
	}
	expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, responder.qp->srq);
	EXPECT(ibv_query_srq(responder.qp->srq, &attributes), 0);
	EXPECT(attributes.srq_limit, 0);
}

static void last_wqe(void)
{
	start(IBV_QPT_RC, true);
	transfer(&requester, &responder, 1);
	EXPECT(try_move(responder.qp, responder.path, IBV_QPS_ERR), 0);
	expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, responder.qp);
}

static void access_error(void)
{
	struct ibv_send_wr write = { .wr_id = 1, .opcode = IBV_WR_RDMA_WRITE };
	static const uint8_t untouched[BUFFER_SIZE];

	start(IBV_QPT_RC, false);
	memset(requester.region->addr, 0xff, MESSAGE_SIZE);
	write.wr.rdma.remote_addr = (uintptr_t)responder.region->addr + BUFFER_SIZE - 1;
	write.wr.rdma.rkey = responder.region->rkey;
	post(&requester, write, segment_of(&requester, 2));
	expect_completion(requester.cq, 1, IBV_WC_REM_ACCESS_ERR);
	expect_event(IBV_EVENT_QP_ACCESS_ERR, responder.qp);
	EXPECT(memcmp(responder.region->addr, untouched, BUFFER_SIZE), 0);
}

static void request_error(void)
{
	struct ibv_send_wr add = { .wr_id = 1, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD };

	start(IBV_QPT_RC, false);
	add.wr.atomic.remote_addr = (uintptr_t)responder.region->addr + 1;
	add.wr.atomic.rkey = responder.region->rkey;
	post(&requester, add, segment_of(&requester, 8));
	expect_completion(requester.cq, 1, IBV_WC_REM_INV_REQ_ERR);
	expect_event(IBV_EVENT_QP_REQ_ERR, responder.qp);
}

static void cq_overrun(void)
{
	start(IBV_QPT_RC, false);
	for (int id = 0; id < responder.cq->cqe + 4; id++) {
		post_receive(&responder, id, BUFFER_SIZE);
		post_send(&requester, id);
	}
	expect_event(IBV_EVENT_CQ_ERR, responder.cq);
}

/* The fault strikes the QP that the card learnt of last. */
static void qp_fatal(void)
{
	start(IBV_QPT_RC, false);
	cause_fault();
	expect_event(IBV_EVENT_QP_FATAL, requester.qp);
	EXPECT(query(requester.qp).qp_state, IBV_QPS_ERR);
}

static void srq_error(void)
{
	start(IBV_QPT_RC, true);
	cause_fault();
	expect_event(IBV_EVENT_SRQ_ERR, responder.qp->srq);
	EXPECT(ibv_destroy_qp(responder.qp), 0);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "established", established },
		{ "drained", drained },
		{ "migrated-on-request", migrated_on_request },
		{ "migrated-on-failure", migrated_on_failure },
		{ "migration-refused", migration_refused },
		{ "srq-limit", srq_limit },
		{ "last-wqe", last_wqe },
		{ "access-error", access_error },
		{ "request-error", request_error },
		{ "cq-overrun", cq_overrun },
		{ "qp-fatal", qp_fatal },
		{ "srq-error", srq_error },
	};

	fault_command = argv + (argc > 1 ? 2 : 1);
	return run_case(cases, ARRAY_SIZE(cases), argv[1]);
}
