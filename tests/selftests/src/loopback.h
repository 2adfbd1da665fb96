/* SPDX-License-Identifier: GPL-2.0 */
/* Two queue pairs of one adapter, and short ways to give them work. */
#ifndef LOOPBACK_H
#define LOOPBACK_H

#include "verbs_kit.h"

#define BUFFER_SIZE 4096
#define MESSAGE_SIZE 64

struct end {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *region;
	struct ibv_qp_attr path;
};

static struct adapter adapter;
static struct end requester, responder;

/* Creates both ends, in Reset, so that a case can still change their paths. */
static inline void create_ends(enum ibv_qp_type type, bool shared_receives)
{
	adapter = open_adapter();
	requester.cq = new_cq(&adapter, 63);
	responder.cq = new_cq(&adapter, 15);
	requester.qp = new_qp(&adapter, type, requester.cq, NULL);
	responder.qp = new_qp(&adapter, type, responder.cq,
			      shared_receives ? new_srq(&adapter, 15, 1) : NULL);
	requester.region = new_region(&adapter, BUFFER_SIZE, ALL_ACCESS);
	responder.region = new_region(&adapter, BUFFER_SIZE, ALL_ACCESS);
	requester.path = path_to(adapter.port, address_of(responder.qp, adapter.port));
	responder.path = path_to(adapter.port, address_of(requester.qp, adapter.port));
}

static inline void connect_ends(void)
{
	bring_up(responder.qp, responder.path, IBV_QPS_RTS);
	bring_up(requester.qp, requester.path, IBV_QPS_RTS);
}

static inline void start(enum ibv_qp_type type, bool shared_receives)
{
	create_ends(type, shared_receives);
	connect_ends();
}

static inline struct ibv_sge segment_of(struct end *end, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->region->addr, length, end->region->lkey };
}

static inline void post_receive(struct end *end, uint64_t id, uint32_t length)
{
	struct ibv_sge segment = segment_of(end, length);
	struct ibv_recv_wr *bad, request = { .wr_id = id, .sg_list = &segment, .num_sge = 1 };

	EXPECT(end->qp->srq ? ibv_post_srq_recv(end->qp->srq, &request, &bad) :
			      ibv_post_recv(end->qp, &request, &bad),
	       0);
}

static inline void post(struct end *end, struct ibv_send_wr request, struct ibv_sge segment)
{
	struct ibv_send_wr *bad;

	request.sg_list = &segment;
	request.num_sge = 1;
	request.send_flags |= IBV_SEND_SIGNALED;
	EXPECT(ibv_post_send(end->qp, &request, &bad), 0);
}

static inline void post_send(struct end *end, uint64_t id)
{
	post(end, (struct ibv_send_wr){ .wr_id = id, .opcode = IBV_WR_SEND },
	     segment_of(end, MESSAGE_SIZE));
}

/* One message from one end to the other, with both completions. */
static inline void transfer(struct end *from, struct end *to, uint64_t id)
{
	memset(from->region->addr, id + 1, MESSAGE_SIZE);
	post_receive(to, id, BUFFER_SIZE);
	post_send(from, id);
	expect_completion(from->cq, id, IBV_WC_SUCCESS);
	EXPECT(expect_completion(to->cq, id, IBV_WC_SUCCESS).byte_len, MESSAGE_SIZE);
	EXPECT(memcmp(from->region->addr, to->region->addr, MESSAGE_SIZE), 0);
}

static inline void expect_empty(struct ibv_cq *cq)
{
	EXPECT(ibv_poll_cq(cq, 1, &(struct ibv_wc){}), 0);
}

/* Waits for this event on this QP, CQ or SRQ, and passes over others. */
static inline void expect_event(enum ibv_event_type type, const void *object)
{
	struct ibv_async_event event;

	do {
		wait_readable(adapter.context->async_fd, ibv_event_type_str(type));
		EXPECT(ibv_get_async_event(adapter.context, &event), 0);
		ibv_ack_async_event(&event);
		printf("event: %s\n", ibv_event_type_str(event.event_type));
	} while (event.event_type != type || (void *)event.element.qp != object);
}

#endif
