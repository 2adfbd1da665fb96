/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What all series share: the adapter's objects, QPs that talk to themselves, and their requests.
 */
#ifndef IB_BENCH_FIXTURE_H
#define IB_BENCH_FIXTURE_H

#include <rdma/ib_verbs.h>

#include "markers.h"

#define PORT		1
#define QKEY		0x11111111
#define DEPTH		64
#define MAX_BATCH	32
#define MAX_SEGMENTS	4
#define MESSAGE		64
#define ROUNDS		48
#define PATIENCE	(30 * HZ)

#define SAMPLE_IF(condition, work) ({		\
	bool sampled = (condition);		\
	int result;				\
						\
	if (sampled)				\
		mark(MARK_BEGIN);		\
	result = (work);			\
	if (sampled)				\
		mark(MARK_END);			\
	result;					\
})

enum step { POST_SEND, POST_RECV, POLL_CQ, NO_STEP };
static const char *const step_names[] = { "post_send", "post_recv", "poll_cq" };

/* A kind of QP, and of its requests. */
static const struct shape {
	const char *name;
	enum ib_qp_type type;
	enum ib_wr_opcode opcode;
	int segments;
	bool has_srq;
} shapes[] = {
	{ "rc", IB_QPT_RC, IB_WR_SEND, 1 },
	{ "ud", IB_QPT_UD, IB_WR_SEND, 1 },
	{ "sge4", IB_QPT_RC, IB_WR_SEND, MAX_SEGMENTS },
	{ "write", IB_QPT_RC, IB_WR_RDMA_WRITE, 1 },
	{ "read", IB_QPT_RC, IB_WR_RDMA_READ, 1 },
	{ "srq", IB_QPT_RC, IB_WR_SEND, 1, true },
}, *const plain = shapes;

/* Guards all that follows. */
static DEFINE_MUTEX(bench_lock);
static struct ib_device *device;
static struct ib_pd *pd;
static struct ib_cq *send_cq, *recv_cq;
static void *buffer;
static dma_addr_t buffer_dma;
static union {
	struct ib_send_wr wr;
	struct ib_ud_wr ud;
	struct ib_rdma_wr rdma;
} sends[MAX_BATCH];
static struct ib_recv_wr recvs[MAX_BATCH];
static struct ib_sge send_sges[MAX_SEGMENTS], recv_sges[MAX_SEGMENTS];
static struct ib_wc completions[2 * MAX_BATCH];

static int own_address(struct rdma_ah_attr *address)
{
	struct ib_port_attr port;
	int error = ib_query_port(device, PORT, &port);

	if (error)
		return error;
	*address = (struct rdma_ah_attr){ .type = RDMA_AH_ATTR_TYPE_IB, .port_num = PORT };
	rdma_ah_set_dlid(address, port.lid);
	return port.state == IB_PORT_ACTIVE ? 0 : -ENETDOWN;
}

static struct ib_qp *create_qp_on(const struct shape *shape, struct ib_srq *srq,
				  struct ib_cq *sent, struct ib_cq *received)
{
	struct ib_qp_init_attr init = {
		.send_cq = sent,
		.recv_cq = received,
		.srq = srq,
		.cap = { .max_send_wr = DEPTH, .max_recv_wr = DEPTH,
			 .max_send_sge = shape->segments, .max_recv_sge = shape->segments },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = shape->type,
	};

	return ib_create_qp(pd, &init);
}

static struct ib_qp *create_qp(const struct shape *shape, struct ib_srq *srq)
{
	return create_qp_on(shape, srq, send_cq, recv_cq);
}

static int move_qp(struct ib_qp *qp, const struct rdma_ah_attr *address, enum ib_qp_state state)
{
	static const struct {
		int rc, ud;
	} masks[IB_QPS_ERR + 1] = {
		[IB_QPS_INIT] = { IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS,
				  IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY },
		[IB_QPS_RTR] = { IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
				 IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER, 0 },
		[IB_QPS_RTS] = { IB_QP_SQ_PSN | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
				 IB_QP_MAX_QP_RD_ATOMIC, IB_QP_SQ_PSN },
	};
	struct ib_qp_attr attr = {
		.qp_state = state,
		.port_num = PORT, .qkey = QKEY, .ah_attr = *address, .path_mtu = IB_MTU_1024,
		.dest_qp_num = qp->qp_num, .max_dest_rd_atomic = 1, .max_rd_atomic = 1,
		.min_rnr_timer = 12, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
		.qp_access_flags = IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE,
	};
	int mask = qp->qp_type == IB_QPT_RC ? masks[state].rc : masks[state].ud;

	return ib_modify_qp(qp, &attr, IB_QP_STATE | mask);
}

static int connect_qp(struct ib_qp *qp, const struct rdma_ah_attr *address)
{
	return move_qp(qp, address, IB_QPS_INIT) ?: move_qp(qp, address, IB_QPS_RTR) ?:
	       move_qp(qp, address, IB_QPS_RTS);
}

/* The first half of the buffer is sent, and the second half is the other end. */
static void prepare_requests(const struct shape *shape, u32 qpn, struct ib_ah *ah, int batch)
{
	u32 sent = MESSAGE / shape->segments, room = PAGE_SIZE / 2 / shape->segments;
	dma_addr_t far = buffer_dma + PAGE_SIZE / 2;

	for (int i = 0; i < shape->segments; i++) {
		send_sges[i] = (struct ib_sge){ buffer_dma + i * sent, sent, pd->local_dma_lkey };
		recv_sges[i] = (struct ib_sge){ far + i * room, room, pd->local_dma_lkey };
	}
	for (int i = 0; i < batch; i++) {
		bool last = i == batch - 1;
		struct ib_send_wr wr = {
			.next = last ? NULL : &sends[i + 1].wr, .wr_id = i, .sg_list = send_sges,
			.num_sge = shape->segments, .opcode = shape->opcode,
			.send_flags = IB_SEND_SIGNALED,
		};

		if (shape->type == IB_QPT_UD)
			sends[i].ud = (struct ib_ud_wr){ .wr = wr, .ah = ah, .remote_qpn = qpn,
							 .remote_qkey = QKEY };
		else
			sends[i].rdma = (struct ib_rdma_wr){ wr, far, pd->unsafe_global_rkey };
		recvs[i] = (struct ib_recv_wr){ .next = last ? NULL : &recvs[i + 1], .wr_id = i,
						.sg_list = recv_sges, .num_sge = shape->segments };
	}
}

#endif
