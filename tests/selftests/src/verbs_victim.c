// SPDX-License-Identifier: GPL-2.0
/*
 * A process to which things happen: verbs_victim [CASE [COMMAND...]]
 *
 * A case that needs a fault from outside runs COMMAND for it. The word @ in
 * COMMAND stands for a number that the case chooses.
 */

#include <fcntl.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "loopback.h"

static char **fault;
static volatile sig_atomic_t signalled;

static void on_signal(int number __attribute__((unused)))
{
	signalled = true;
}

/* Without SA_RESTART, so that the signal interrupts whatever can be interrupted. */
static void catch(int number)
{
	MUST(!sigaction(number, &(struct sigaction){ .sa_handler = on_signal }, NULL));
}

static void run_fault(uint32_t number)
{
	char text[16];
	int status;

	MUST(fault[0]);
	snprintf(text, sizeof(text), "%u", number);
	if (!fork()) {
		for (char **word = fault; *word; word++)
			if (!strcmp(*word, "@"))
				*word = text;
		execvp(fault[0], fault);
		err(1, "%s", fault[0]);
	}
	MUST(wait(&status) > 0);
	EXPECT(status, 0);
}

static struct ibv_send_wr remote_access(enum ibv_wr_opcode opcode)
{
	return (struct ibv_send_wr){
		.opcode = opcode,
		.wr.rdma = { (uintptr_t)responder.region->addr, responder.region->rkey },
	};
}

static void transfer_once(void)
{
	start(IBV_QPT_RC, false);
	transfer(&requester, &responder, 1);
}

/* Returns whether such an event is among those that are waiting. */
static bool has_event(enum ibv_event_type type)
{
	struct ibv_async_event event;
	bool found = false;

	MUST(!fcntl(adapter.context->async_fd, F_SETFL, O_NONBLOCK));
	while (!ibv_get_async_event(adapter.context, &event)) {
		found |= event.event_type == type;
		ibv_ack_async_event(&event);
	}
	return found;
}

/* The kernel puts ordinary memory in the place of a revoked page; registers keep nothing. */
static bool doorbells_revoked(void)
{
	FILE *maps = MUST(fopen("/proc/self/maps", "r"));
	char line[256];

	while (fgets(line, sizeof(line), maps)) {
		volatile uint32_t *page = (uint32_t *)strtoul(line, NULL, 16);

		if (strstr(line, "/uverbs")) {
			page[0x200] = 0x600dcafe;
			return page[0x200] == 0x600dcafe;
		}
	}
	errx(1, "the doorbells are not mapped");
}

static const char *yes_or_no(bool value)
{
	return value ? "yes" : "no";
}

/* Keeps writes in flight, whatever becomes of them, until SIGUSR1. Never closes the device. */
static void hold(void)
{
	int in_flight = 0, done = 0;
	bool fatal, calls_fail;

	catch(SIGUSR1);
	start(IBV_QPT_RC, false);
	while (!signalled) {
		struct ibv_wc wc;

		for (; in_flight < 8; in_flight++)
			post(&requester, remote_access(IBV_WR_RDMA_WRITE),
			     segment_of(&requester, BUFFER_SIZE));
		while (ibv_poll_cq(requester.cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS) {
			in_flight--;
			if (++done == 16)
				puts("transferring");
		}
		usleep(20000);
	}
	fatal = has_event(IBV_EVENT_DEVICE_FATAL);
	calls_fail = !ibv_alloc_pd(adapter.context) && errno == EIO;
	printf("verdict: DEVICE_FATAL %s, calls fail %s, doorbells revoked %s\n", yes_or_no(fatal),
	       yes_or_no(calls_fail), yes_or_no(calls_fail && doorbells_revoked()));
	for (;;)
		pause();
}

/* Starts the fault on its own CQ, and exits without waiting for it. */
static void exit_during_fault(void)
{
	transfer_once();
	run_fault(0);
	_exit(0);
}

/* The fault names a QP that differs from ours only in a bit above the table's size. */
static void aliased_event(void)
{
	start(IBV_QPT_RC, false);
	run_fault(responder.qp->qp_num ^ 1 << 23);
	transfer(&requester, &responder, 1);
	if (has_event(IBV_EVENT_QP_FATAL))
		errx(1, "another QP's event is delivered");
	run_fault(responder.qp->qp_num);
	wait_readable(adapter.context->async_fd, "event");
	EXPECT(has_event(IBV_EVENT_QP_FATAL), true);
}

static const union ibv_gid group = { .raw = { 0xff, 0x12, 0x60, 0x1b, [15] = 1 } };

/* The fault delays the firmware, so that signals arrive in the middle of the call. */
static void interrupted_detach(void)
{
	struct itimerval often = { { 0, 50000 }, { 0, 50000 } };

	start(IBV_QPT_UD, false);
	EXPECT(ibv_attach_mcast(responder.qp, &group, 0xc001), 0);
	run_fault(0);
	catch(SIGALRM);
	MUST(!setitimer(ITIMER_REAL, &often, NULL));
	EXPECT(ibv_detach_mcast(responder.qp, &group, 0xc001), 0);
	EXPECT(signalled, true);
	EXPECT(ibv_destroy_qp(responder.qp), 0);
}

/* Any verdict will do, as long as the call returns. */
static void attach_after_fault(void)
{
	start(IBV_QPT_UD, false);
	run_fault(0);
	printf("attach: %s\n", strerror(ibv_attach_mcast(responder.qp, &group, 0xc001)));
}

/*
 * Before each attach the core asks for the QP's port, and the fault garbles the answers. A LID
 * that slipped through would be refused at detach, and the QP could never be destroyed.
 */
static void attach_under_unicast_lid(void)
{
	start(IBV_QPT_UD, false);
	run_fault(0);
	for (int i = 0; i < 200; i++)
		EXPECT(ibv_attach_mcast(responder.qp, &group, 1), EINVAL);
	EXPECT(ibv_destroy_qp(responder.qp), 0);
}

static void too_many_reads(void)
{
	struct ibv_send_wr reads[4], *bad;
	struct ibv_sge segment;
	struct ibv_wc wc;
	size_t count = 0;

	create_ends(IBV_QPT_RC, false);
	responder.path.max_dest_rd_atomic = 1;
	connect_ends();
	segment = segment_of(&requester, BUFFER_SIZE);
	for (size_t i = 0; i < ARRAY_SIZE(reads); i++) {
		reads[i] = remote_access(IBV_WR_RDMA_READ);
		reads[i].next = i + 1 < ARRAY_SIZE(reads) ? &reads[i + 1] : NULL;
		reads[i].sg_list = &segment;
		reads[i].num_sge = 1;
		reads[i].send_flags = IBV_SEND_SIGNALED;
	}
	EXPECT(ibv_post_send(requester.qp, reads, &bad), 0);
	do
		wc = next_completion(requester.cq);
	while (wc.status == IBV_WC_SUCCESS && ++count < ARRAY_SIZE(reads));
	EXPECT(wc.status, IBV_WC_REM_INV_REQ_ERR);
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "transfer", transfer_once },
		{ "hold", hold },
		{ "exit-during-fault", exit_during_fault },
		{ "aliased-event", aliased_event },
		{ "interrupted-detach", interrupted_detach },
		{ "attach-after-fault", attach_after_fault },
		{ "attach-under-unicast-lid", attach_under_unicast_lid },
		{ "too-many-reads", too_many_reads },
	};

	setlinebuf(stdout);
	fault = argv + (argc > 1 ? 2 : 1);
	return run_case(cases, ARRAY_SIZE(cases), argv[1]);
}
