// SPDX-License-Identifier: GPL-2.0
/*
 * Expects COUNT SRQ limit events that come together: verbs_burst COUNT [COMMAND...]
 *
 * That many SRQs reach their limit. With a COMMAND there is one SRQ, and the
 * command makes the card report it that often.
 */

#include <spawn.h>
#include <sys/wait.h>

#include "loopback.h"

/* Returns a QP whose own SRQ falls below its limit with the next datagram. */
static struct ibv_qp *receiver(struct ibv_cq *cq)
{
	struct ibv_srq_attr limit = { .srq_limit = 2 };
	struct end end = responder;

	end.qp = new_qp(&adapter, IBV_QPT_UD, cq, new_srq(&adapter, 3, 1));
	bring_up(end.qp, end.path, IBV_QPS_RTR);
	for (int id = 0; id < 2; id++)
		post_receive(&end, id, BUFFER_SIZE);
	EXPECT(ibv_modify_srq(end.qp->srq, &limit, IBV_SRQ_LIMIT), 0);
	return end.qp;
}

static void reach_limits(int count)
{
	struct ibv_qp_init_attr init = qp_request(IBV_QPT_UD, new_cq(&adapter, 2 * count), NULL);
	struct ibv_send_wr *bad, *sends = MUST(calloc(count, sizeof(*sends)));
	struct ibv_ah *ah = MUST(ibv_create_ah(adapter.pd, &requester.path.ah_attr));
	struct ibv_sge segment = segment_of(&requester, MESSAGE_SIZE);
	struct ibv_qp *sender;

	init.cap.max_send_wr = count;
	sender = MUST(ibv_create_qp(adapter.pd, &init));
	bring_up(sender, requester.path, IBV_QPS_RTS);
	for (int i = 0; i < count; i++)
		sends[i] = (struct ibv_send_wr){
			.next = i + 1 < count ? &sends[i + 1] : NULL,
			.sg_list = &segment,
			.num_sge = 1,
			.opcode = IBV_WR_SEND,
			.wr.ud = { ah, receiver(init.recv_cq)->qp_num, QKEY },
		};
	EXPECT(ibv_post_send(sender, sends, &bad), 0);
}

static void run(char **command)
{
	int status;
	pid_t child;

	EXPECT(posix_spawnp(&child, command[0], NULL, NULL, command, environ), 0);
	EXPECT(waitpid(child, &status, 0), child);
	EXPECT(status, 0);
}

/* An SRQ's context says whether it has reported. */
static void expect_events(int count, bool may_repeat)
{
	for (int seen = 0; seen < count;) {
		struct pollfd events = { .fd = adapter.context->async_fd, .events = POLLIN };
		struct ibv_async_event event;

		if (poll(&events, 1, PATIENCE_MS / 4) != 1)
			errx(1, "only %d of %d events have come", seen, count);
		EXPECT(ibv_get_async_event(adapter.context, &event), 0);
		if (event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
			MUST(may_repeat || !event.element.srq->srq_context);
			event.element.srq->srq_context = &adapter;
			seen++;
		}
		ibv_ack_async_event(&event);
	}
}

int main(int argc, char **argv)
{
	int count = argc > 1 ? atoi(argv[1]) : 0;
	bool injected = argc > 2;

	if (count < 1)
		errx(2, "usage: verbs_burst COUNT [COMMAND...]");
	create_ends(IBV_QPT_UD, injected);
	if (injected)
		run(argv + 2);
	else
		reach_limits(count);
	expect_events(count, injected);
	return 0;
}
