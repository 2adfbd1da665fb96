/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Two queue pairs on one device, and the means to post to them and to wait.
 */
#ifndef IB_KVERBS_RIG_H
#define IB_KVERBS_RIG_H

#include <linux/prandom.h>
#include <linux/wait_bit.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>

#define BUFFER_SIZE	SZ_16K
#define DEPTH		16
#define SEGMENTS	3
#define WORKS		1024
#define QKEY		0x1234
#define FIRST_PSN	0xfffff0	/* Soon wraps. */
#define PATIENCE	(60 * HZ)

#define EXPECT_EQ(actual, expected) do {						\
	long long __actual = (actual), __expected = (expected);				\
											\
	if (__actual != __expected) {							\
		pr_err("%s:%d: %s is %lld, not %lld\n", __func__, __LINE__, #actual,	\
		       __actual, __expected);						\
		return -EIO;								\
	}										\
} while (0)

#define EXPECT(condition)	EXPECT_EQ(!!(condition), true)
#define TRY(call)		EXPECT_EQ(call, 0)
/* Keeps an object, for rig_free() to find, unless it is an error. */
#define KEEP(place, call) do {			\
	typeof(place) __object = (call);	\
						\
	TRY(PTR_ERR_OR_ZERO(__object));		\
	(place) = __object;			\
} while (0)

struct work {
	struct ib_cqe cqe;
	struct ib_wc wc;
	int completions;
	/* The place of its completion among those of its CQ. */
	unsigned int order;
	/* Unaligned, as iSER's are. The debug kernel's Rust checks that. */
	struct {
		char skew;
		struct ib_sge sge[SEGMENTS];
		union {
			struct ib_send_wr send;
			struct ib_rdma_wr rdma;
			struct ib_atomic_wr atomic;
			struct ib_ud_wr ud;
			struct ib_reg_wr reg;
			struct ib_recv_wr recv;
		};
	} __packed;
};

struct end {
	u32 port;
	u16 lid;
	struct ib_cq *cq;
	struct ib_qp *qp;
	u8 *buffer;
	u64 address;
	unsigned long events;
	unsigned int completed;
	/* Requests that were posted and have not completed. */
	atomic_t pending;
};

/* `a` sends and `b` receives. With two ports, their packets cross the switch. */
struct rig {
	struct ib_device *device;
	enum ib_qp_type type;
	struct ib_pd *pd;
	struct ib_srq *srq;
	struct ib_ah *ah;
	struct ib_mr *mrs[2];
	struct end a, b;
	struct rnd_state random;
	u8 retries;
	/* The requests that each queue holds, if that is not DEPTH. */
	u32 depth;
	/* Its CQs raise no events, and only ib_process_cq_direct() polls them. */
	bool polled_by_hand;
	/* What the QPs allow beside reads and writes. */
	int more_access;
	/* The page size of the next fast registration. */
	u32 page_size;
	unsigned int next_work;
	struct work works[WORKS];
};

static u32 below(struct rig *rig, u32 limit)
{
	return prandom_u32_state(&rig->random) % limit;
}

static void on_event(struct ib_event *event, void *context)
{
	struct end *end = context;

	set_bit(event->event, &end->events);
	smp_mb__after_atomic();
	wake_up_var(end);
}

static void on_completion(struct ib_cq *cq, struct ib_wc *wc)
{
	struct work *work = container_of(wc->wr_cqe, struct work, cqe);
	struct end *end = cq->cq_context;

	work->wc = *wc;
	work->order = end->completed++;
	atomic_dec(&end->pending);
	store_release_wake_up(&work->completions, work->completions + 1);
}

/* Waits for any of the events in @mask. */
static bool event_comes(struct end *end, unsigned long mask)
{
	return wait_var_event_timeout(end, READ_ONCE(end->events) & mask, PATIENCE);
}

/* Waits for a request to complete, and returns its status. */
static int outcome(struct work *work)
{
	if (IS_ERR(work))
		return PTR_ERR(work);
	/* Pairs with on_completion(). */
	if (!wait_var_event_timeout(&work->completions, smp_load_acquire(&work->completions),
				    PATIENCE))
		return -ETIMEDOUT;
	return work->completions == 1 ? work->wc.status : -EALREADY;
}

/* A request whose segments cut a part of the end's buffer at random. */
static struct work *new_work(struct rig *rig, struct end *end, u32 offset, u32 length, int *count)
{
	struct work *work = &rig->works[rig->next_work++ % WORKS];
	int most = 1 + below(rig, SEGMENTS);

	*work = (struct work){ .cqe.done = on_completion };
	for (*count = 0; length; ++*count) {
		u32 part = *count + 1 == most ? length : 1 + below(rig, length);

		work->sge[*count] = (struct ib_sge){ end->address + offset, part,
						     rig->pd->local_dma_lkey };
		offset += part;
		length -= part;
	}
	return work;
}

/* A signaled request of `a`. RDMA goes to the same offset in the buffer of `b`. */
static struct work *new_send(struct rig *rig, enum ib_wr_opcode opcode, u32 offset, u32 length)
{
	int count;
	struct work *work = new_work(rig, &rig->a, offset, length, &count);

	work->send = (struct ib_send_wr){
		.wr_cqe = &work->cqe,
		.sg_list = work->sge,
		.num_sge = count,
		.opcode = opcode,
		.send_flags = IB_SEND_SIGNALED,
		.ex.imm_data = cpu_to_be32(prandom_u32_state(&rig->random)),
	};
	if (rig->type == IB_QPT_UD) {
		work->ud.ah = rig->ah;
		work->ud.remote_qpn = rig->b.qp->qp_num;
		work->ud.remote_qkey = QKEY;
	} else {
		work->rdma.remote_addr = rig->b.address + offset;
		work->rdma.rkey = rig->pd->unsafe_global_rkey;
	}
	return work;
}

static struct work *posted(struct end *end, struct work *work, int error)
{
	if (error)
		return ERR_PTR(error);
	atomic_inc(&end->pending);
	return work;
}

static struct work *post(struct rig *rig, struct work *work)
{
	return posted(&rig->a, work, ib_post_send(rig->a.qp, &work->send, NULL));
}

static struct work *post_send(struct rig *rig, u32 length)
{
	return post(rig, new_send(rig, IB_WR_SEND, 0, length));
}

static struct work *new_receive(struct rig *rig, u32 offset, u32 length)
{
	int count;
	struct work *work = new_work(rig, &rig->b, offset, length, &count);

	work->recv = (struct ib_recv_wr){ .wr_cqe = &work->cqe, .sg_list = work->sge,
					  .num_sge = count };
	return work;
}

static struct work *give_buffer(struct rig *rig, struct work *work)
{
	return posted(&rig->b, work, rig->srq ? ib_post_srq_recv(rig->srq, &work->recv, NULL) :
						ib_post_recv(rig->b.qp, &work->recv, NULL));
}

static struct work *post_receive(struct rig *rig, u32 offset, u32 length)
{
	return give_buffer(rig, new_receive(rig, offset, length));
}

/* The bytes of a receive buffer that come before the message. */
static u32 header_size(struct rig *rig)
{
	return rig->type == IB_QPT_UD ? sizeof(struct ib_grh) : 0;
}

static int set_state(struct end *end, enum ib_qp_state state)
{
	return ib_modify_qp(end->qp, &(struct ib_qp_attr){ .qp_state = state }, IB_QP_STATE);
}

static int state_of(struct end *end)
{
	struct ib_qp_init_attr init;
	struct ib_qp_attr attr;

	return ib_query_qp(end->qp, &attr, IB_QP_STATE, &init) ?: attr.qp_state;
}

static struct rdma_ah_attr path(const struct end *from, const struct end *to)
{
	return (struct rdma_ah_attr){ .type = RDMA_AH_ATTR_TYPE_IB, .port_num = from->port,
				      .ib.dlid = to->lid };
}

/* Takes a QP one step on its way from RESET to RTS. */
static int advance(struct rig *rig, struct end *end, enum ib_qp_state state)
{
	struct end *peer = end == &rig->a ? &rig->b : &rig->a;
	bool datagram = rig->type == IB_QPT_UD, reliable = rig->type == IB_QPT_RC;
	struct ib_qp_attr attr = {
		.qp_state = state,
		.port_num = end->port,
		.qkey = QKEY,
		.qp_access_flags = IB_ACCESS_REMOTE_WRITE | (reliable ? IB_ACCESS_REMOTE_READ : 0) |
				   rig->more_access,
		.ah_attr = path(end, peer),
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = peer->qp->qp_num,
		.rq_psn = FIRST_PSN,
		.sq_psn = FIRST_PSN,
		.max_dest_rd_atomic = 2,
		.max_rd_atomic = 2,
		.min_rnr_timer = IB_RNR_TIMER_010_24,
		.timeout = 12,
		.retry_cnt = rig->retries,
		.rnr_retry = rig->retries,
	};
	int mask = IB_QP_STATE;

	if (state == IB_QPS_INIT)
		mask |= IB_QP_PKEY_INDEX | IB_QP_PORT | (datagram ? IB_QP_QKEY : IB_QP_ACCESS_FLAGS);
	if (state == IB_QPS_RTR && !datagram)
		mask |= IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN;
	if (state == IB_QPS_RTR && reliable)
		mask |= IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER;
	if (state == IB_QPS_RTS)
		mask |= IB_QP_SQ_PSN;
	if (state == IB_QPS_RTS && reliable)
		mask |= IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC;
	return ib_modify_qp(end->qp, &attr, mask);
}

/* Starts both QPs afresh. `b` stays in RTR. */
static int reconnect(struct rig *rig)
{
	TRY(set_state(&rig->a, IB_QPS_RESET));
	TRY(set_state(&rig->b, IB_QPS_RESET));
	for (enum ib_qp_state state = IB_QPS_INIT; state <= IB_QPS_RTR; state++) {
		TRY(advance(rig, &rig->a, state));
		TRY(advance(rig, &rig->b, state));
	}
	return advance(rig, &rig->a, IB_QPS_RTS);
}

static int end_init(struct rig *rig, struct end *end, u32 port, struct ib_srq *srq)
{
	u32 depth = rig->depth ?: DEPTH;
	struct ib_qp_init_attr init = {
		.event_handler = on_event,
		.qp_context = end,
		.srq = srq,
		.cap = { depth, srq ? 0 : depth, SEGMENTS, srq ? 0 : SEGMENTS },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = rig->type,
	};
	struct ib_port_attr attr;
	u8 *buffer __free(kfree) = kzalloc(BUFFER_SIZE, GFP_KERNEL);

	end->port = port;
	/* A rig that is made while its ports are down has been told their LIDs. */
	if (!end->lid) {
		TRY(ib_query_port(rig->device, port, &attr));
		EXPECT_EQ(attr.state, IB_PORT_ACTIVE);
		end->lid = attr.lid;
	}

	EXPECT(buffer);
	end->address = ib_dma_map_single(rig->device, buffer, BUFFER_SIZE, DMA_BIDIRECTIONAL);
	TRY(ib_dma_mapping_error(rig->device, end->address));
	end->buffer = no_free_ptr(buffer);

	KEEP(end->cq, ib_alloc_cq(rig->device, end, 8 * depth, 0,
				  rig->polled_by_hand ? IB_POLL_DIRECT : IB_POLL_WORKQUEUE));
	init.send_cq = end->cq;
	init.recv_cq = end->cq;
	KEEP(end->qp, ib_create_qp(rig->pd, &init));
	return 0;
}

static int rig_init(struct rig *rig, bool shared)
{
	struct ib_srq_init_attr srq = {
		.event_handler = on_event,
		.srq_context = &rig->b,
		.attr = { .max_wr = rig->depth ?: DEPTH, .max_sge = SEGMENTS },
		.srq_type = IB_SRQT_BASIC,
	};
	struct rdma_ah_attr to_b;

	rig->retries = 7;
	rig->page_size = SZ_4K;
	KEEP(rig->pd, ib_alloc_pd(rig->device, IB_PD_UNSAFE_GLOBAL_RKEY));
	if (shared)
		KEEP(rig->srq, ib_create_srq(rig->pd, &srq));
	TRY(end_init(rig, &rig->a, rdma_start_port(rig->device), NULL));
	TRY(end_init(rig, &rig->b, rdma_end_port(rig->device), rig->srq));
	to_b = path(&rig->a, &rig->b);
	KEEP(rig->ah, rdma_create_ah(rig->pd, &to_b, RDMA_CREATE_AH_SLEEPABLE));
	return reconnect(rig);
}

static void end_free(struct rig *rig, struct end *end)
{
	if (end->qp)
		ib_destroy_qp(end->qp);
	if (end->cq)
		ib_free_cq(end->cq);
	if (end->buffer)
		ib_dma_unmap_single(rig->device, end->address, BUFFER_SIZE, DMA_BIDIRECTIONAL);
	kfree(end->buffer);
}

static void rig_free(struct rig *rig)
{
	/* A QP goes before the regions that its requests name, and they go before their memory. */
	if (rig->b.qp)
		ib_destroy_qp(rig->b.qp);
	rig->b.qp = NULL;
	for (int i = 0; i < ARRAY_SIZE(rig->mrs) && rig->mrs[i]; i++)
		ib_dereg_mr(rig->mrs[i]);
	end_free(rig, &rig->a);
	end_free(rig, &rig->b);
	if (rig->ah)
		rdma_destroy_ah(rig->ah, RDMA_DESTROY_AH_SLEEPABLE);
	if (rig->srq)
		ib_destroy_srq(rig->srq);
	if (rig->pd)
		ib_dealloc_pd(rig->pd);
}

#endif /* IB_KVERBS_RIG_H */
