// SPDX-License-Identifier: GPL-2.0
/*
 * A process that outlives a reset of its adapter: verbs_survivor CASE
 *
 * It prints a word for each stage that it reaches. After "waiting" the test resets the card.
 * After "reopened" and after "destroyed" it waits for SIGUSR1, so that the test can look at the card.
 */

#include <fcntl.h>
#include <signal.h>

#include "loopback.h"

#define RETRY_MS 100

static void stop_at(const char *stage)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	MUST(!sigprocmask(SIG_BLOCK, &signals, NULL));
	puts(stage);
	MUST(sigwaitinfo(&signals, NULL) > 0);
}

/* Returns how many of the events that are waiting are DEVICE_FATAL. */
static int fatal_events(struct ibv_context *context)
{
	struct ibv_async_event event;
	int count = 0;

	MUST(!fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
	while (!ibv_get_async_event(context, &event)) {
		count += event.event_type == IBV_EVENT_DEVICE_FATAL;
		ibv_ack_async_event(&event);
	}
	return count;
}

/* Returns 0 if the device can be opened, and otherwise the error. */
static int try_to_open(void)
{
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context = ibv_open_device(MUST(devices[0]));
	int error = context ? 0 : errno;

	if (context)
		ibv_close_device(context);
	ibv_free_device_list(devices);
	return error;
}

static void expect_dead_objects(void)
{
	struct ibv_qp_init_attr init = qp_request(IBV_QPT_RC, requester.cq, NULL);
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_RESET };

	EXPECT(ibv_modify_qp(requester.qp, &attributes, IBV_QP_STATE), EIO);
	EXPECT(ibv_query_qp(requester.qp, &attributes, IBV_QP_STATE, &init), EIO);
	EXPECT(ibv_query_srq(responder.qp->srq, &(struct ibv_srq_attr){}), EIO);
	/* libmthca first registers the new buffer, and reports any failure of that as ENOMEM. */
	EXPECT(ibv_resize_cq(requester.cq, 500), ENOMEM);
	EXPECT(ibv_alloc_pd(adapter.context) ? 0 : errno, EIO);
	EXPECT(ibv_reg_mr(adapter.pd, &init, sizeof(init), 0) ? 0 : errno, EIO);
	EXPECT(ibv_create_cq(adapter.context, 1, NULL, NULL, 0) ? 0 : errno, EIO);
	init = qp_request(IBV_QPT_RC, requester.cq, NULL);
	EXPECT(ibv_create_qp(adapter.pd, &init) ? 0 : errno, EIO);
}

static void wait_for_the_card(void)
{
	struct ibv_port_attr port;
	struct ibv_context *context;
	int error, waited = 0;

	for (; (error = try_to_open()); usleep(RETRY_MS * 1000)) {
		EXPECT(error, EAGAIN);
		MUST((waited += RETRY_MS) < PATIENCE_MS);
	}
	context = open_context();
	for (;; usleep(RETRY_MS * 1000)) {
		EXPECT(ibv_query_port(context, adapter.port, &port), 0);
		if (port.state == IBV_PORT_ACTIVE)
			break;
		MUST((waited += RETRY_MS) < PATIENCE_MS);
	}
	EXPECT(fatal_events(context), 0);
	EXPECT(ibv_close_device(context), 0);
}

static void destroy_end(struct end *end)
{
	struct ibv_srq *srq = end->qp->srq;

	EXPECT(ibv_destroy_qp(end->qp), 0);
	if (srq)
		EXPECT(ibv_destroy_srq(srq), 0);
	EXPECT(ibv_destroy_cq(end->cq), 0);
	EXPECT(ibv_dereg_mr(end->region), 0);
}

static void write_to(struct end *from, const struct ibv_mr *region)
{
	post(from, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE,
					 .wr.rdma = { (uintptr_t)region->addr, region->rkey } },
	     segment_of(from, MESSAGE_SIZE));
}

/* What every case does once it has had its error. The old objects live beside the new ones. */
static void carry_on(void)
{
	static const char zeros[BUFFER_SIZE];
	struct end old[] = { requester, responder };
	struct adapter old_adapter = adapter;

	puts("failed");
	memset(old[1].region->addr, 0, BUFFER_SIZE);
	expect_dead_objects();
	wait_for_the_card();
	expect_dead_objects();
	EXPECT(fatal_events(adapter.context), 1);

	start(IBV_QPT_RC, false);
	/* A doorbell of the old context must start nothing, on an old QP or on a new one. */
	write_to(&old[0], old[1].region);
	for (int i = 0; i < 40; i++)
		transfer(&requester, &responder, i);
	write_to(&requester, old[1].region);
	expect_completion(requester.cq, 0, IBV_WC_REM_ACCESS_ERR);
	EXPECT(memcmp(old[1].region->addr, zeros, BUFFER_SIZE), 0);

	stop_at("reopened");
	for (size_t i = 0; i < ARRAY_SIZE(old); i++)
		destroy_end(&old[i]);
	EXPECT(ibv_dealloc_pd(old_adapter.pd), 0);
	EXPECT(ibv_destroy_comp_channel(old_adapter.channel), 0);
	EXPECT(ibv_close_device(old_adapter.context), 0);
	stop_at("destroyed");

	start(IBV_QPT_RC, true);
	transfer(&requester, &responder, 1);
}

/* Leaves the responder's CQ, of 16 entries, wrapped and with a receive to wait for. */
static void begin(void)
{
	start(IBV_QPT_RC, true);
	for (int i = 0; i < 21; i++)
		transfer(&requester, &responder, i);
	post_receive(&responder, 0, BUFFER_SIZE);
}

/* The usual loop of a program that ignores asynchronous events. */
static void blocks(void)
{
	struct ibv_cq *signalled;
	struct ibv_wc wc;
	void *unused;
	int count;

	begin();
	EXPECT(ibv_req_notify_cq(responder.cq, 0), 0);
	puts("waiting");
	do {
		EXPECT(ibv_get_cq_event(adapter.channel, &signalled, &unused), 0);
		ibv_ack_cq_events(signalled, 1);
		ibv_req_notify_cq(signalled, 0);
		count = ibv_poll_cq(responder.cq, 1, &wc);
	} while (!count);
	EXPECT(count < 0, true);
	carry_on();
}

/* Returns how many good completions came before the error. */
static int spin(struct ibv_cq *cq)
{
	for (int good = 0;; usleep(1000)) {
		struct ibv_wc wc;
		int count = ibv_poll_cq(cq, 1, &wc);

		if (count < 0)
			return good;
		if (count) {
			EXPECT(wc.status, IBV_WC_SUCCESS);
			good++;
		}
	}
}

static void spins(void)
{
	begin();
	puts("waiting");
	EXPECT(spin(responder.cq), 0);
	carry_on();
}

static void spins_on_a_resized_cq(void)
{
	begin();
	EXPECT(ibv_resize_cq(responder.cq, 1000), 0);
	puts("waiting");
	EXPECT(spin(responder.cq), 0);
	carry_on();
}

/* It turns to a full CQ only once another has failed. */
static void has_a_full_cq(void)
{
	begin();
	for (int i = 0; i < responder.cq->cqe; i++) {
		if (i)
			post_receive(&responder, i, BUFFER_SIZE);
		post_send(&requester, i);
		expect_completion(requester.cq, i, IBV_WC_SUCCESS);
	}
	puts("waiting");
	EXPECT(spin(requester.cq), 0);
	EXPECT(spin(responder.cq) <= responder.cq->cqe, true);
	carry_on();
}

/* For a card that is away. */
static void refused(void)
{
	EXPECT(try_to_open(), EAGAIN);
}

int main(int argc __attribute__((unused)), char **argv)
{
	static const struct test_case cases[] = {
		{ "blocks", blocks },
		{ "spins", spins },
		{ "resized", spins_on_a_resized_cq },
		{ "full", has_a_full_cq },
		{ "refused", refused },
	};

	setlinebuf(stdout);
	return run_case(cases, ARRAY_SIZE(cases), argv[1]);
}
