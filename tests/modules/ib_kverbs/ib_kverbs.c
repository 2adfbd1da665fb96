// SPDX-License-Identifier: GPL-2.0
/*
 * Tests of the kernel verbs, for drivers that have no user verbs to test them by.
 *
 * Write "DEVICE CASE SEED" to /sys/module/ib_kverbs/parameters/run. The write
 * fails if the case does, and the log says where. The device's ports must be
 * active, and its DMA must not bounce.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/iopoll.h>
#include <linux/module.h>
#include <linux/vmalloc.h>

#include "atomics.h"
#include "fast_registration.h"
#include "lists.h"
#include "masked_atomics.h"
#include "rig.h"
#include "segments.h"

#define ROUNDS		200
#define GRH_SIZE	sizeof(struct ib_grh)
#define QP_ERRORS	(BIT(IB_EVENT_QP_FATAL) | BIT(IB_EVENT_QP_ACCESS_ERR))

/* Moves random bytes, then compares the whole of the buffer that they went to. */
static int transfer(struct rig *rig, enum ib_wr_opcode opcode)
{
	bool reads = opcode == IB_WR_RDMA_READ, writes = opcode == IB_WR_RDMA_WRITE;
	bool immediate = opcode == IB_WR_SEND_WITH_IMM || opcode == IB_WR_RDMA_WRITE_WITH_IMM;
	u32 header = header_size(rig);
	u32 offset = GRH_SIZE + below(rig, 5000), length = below(rig, header ? 1025 : 9000);
	u8 *from = reads ? rig->b.buffer : rig->a.buffer, *to = reads ? rig->a.buffer : rig->b.buffer;
	struct work *send, *receive = NULL;

	memset(to, 0, BUFFER_SIZE);
	prandom_bytes_state(&rig->random, from + offset, length);
	if (!reads && !writes)
		receive = post_receive(rig, offset - header, header + length);
	send = post(rig, new_send(rig, opcode, offset, length));
	TRY(outcome(send));
	EXPECT(send->wc.qp == rig->a.qp);
	EXPECT_EQ(send->wc.opcode, reads ? IB_WC_RDMA_READ :
		  opcode <= IB_WR_RDMA_WRITE_WITH_IMM ? IB_WC_RDMA_WRITE : IB_WC_SEND);

	if (receive) {
		TRY(outcome(receive));
		EXPECT(receive->wc.qp == rig->b.qp);
		EXPECT_EQ(receive->wc.opcode, opcode == IB_WR_RDMA_WRITE_WITH_IMM ?
			  IB_WC_RECV_RDMA_WITH_IMM : IB_WC_RECV);
		EXPECT_EQ(receive->wc.byte_len, header + length);
		EXPECT_EQ(!!(receive->wc.wc_flags & IB_WC_WITH_IMM), immediate);
		EXPECT(!immediate || receive->wc.ex.imm_data == send->send.ex.imm_data);
	}
	if (header) {
		EXPECT_EQ(receive->wc.src_qp, rig->a.qp->qp_num);
		EXPECT_EQ(receive->wc.slid, rig->a.lid);
	}
	TRY(memcmp(to + offset, from + offset, length));
	EXPECT(!memchr_inv(to, 0, offset - header));
	EXPECT(!memchr_inv(to + offset + length, 0, BUFFER_SIZE - offset - length));
	return 0;
}

static int exact_data(struct rig *rig)
{
	static const enum ib_wr_opcode opcodes[] = {
		IB_WR_SEND, IB_WR_SEND_WITH_IMM, IB_WR_RDMA_WRITE_WITH_IMM,
		IB_WR_RDMA_WRITE, IB_WR_RDMA_READ,
	};
	u32 offered = rig->type == IB_QPT_UD ? 2 : rig->type == IB_QPT_UC ? 3 : 5;

	for (int round = 0; round < ROUNDS; round++)
		TRY(transfer(rig, opcodes[below(rig, offered)]));
	return 0;
}

/* Entries of unsignaled requests must come free too, or the queue fills. */
static int unsignaled(struct rig *rig)
{
	for (int round = 1; round <= ROUNDS; round++) {
		struct work *work = new_send(rig, IB_WR_RDMA_WRITE, 0, 8);

		if (round % (DEPTH / 2))
			work->send.send_flags = 0;
		TRY(PTR_ERR_OR_ZERO(post(rig, work)));
		if (work->send.send_flags)
			TRY(outcome(work));
	}
	EXPECT_EQ(rig->a.completed, ROUNDS / (DEPTH / 2));
	return 0;
}

static int expect_flushed(struct work **works, int count)
{
	for (int i = 0; i < count; i++) {
		EXPECT_EQ(outcome(works[i]), IB_WC_WR_FLUSH_ERR);
		EXPECT(!i || works[i]->order > works[i - 1]->order);
	}
	return 0;
}

/* ib_drain_sq() posts an RDMA write with no address handle, so UD drains by a send. */
static int drain_end(struct rig *rig, struct end *end)
{
	if (rig->type == IB_QPT_UD) {
		ib_drain_rq(end->qp);
		if (end == &rig->a)
			EXPECT_EQ(outcome(post_send(rig, 8)), IB_WC_WR_FLUSH_ERR);
	} else {
		ib_drain_qp(end->qp);
	}
	return atomic_read(&end->pending) ? -EBUSY : 0;
}

static int drain(struct rig *rig)
{
	struct work *works[DEPTH / 2];
	int count = rig->type == IB_QPT_RC ? ARRAY_SIZE(works) : 0;

	TRY(transfer(rig, IB_WR_SEND));
	/* With no receive there, these go on retrying. */
	for (int i = 0; i < count; i++)
		works[i] = post_send(rig, 8);
	TRY(drain_end(rig, &rig->a));
	TRY(expect_flushed(works, count));

	for (int i = 0; i < ARRAY_SIZE(works); i++)
		works[i] = post_receive(rig, 0, 100);
	TRY(drain_end(rig, &rig->b));
	TRY(expect_flushed(works, ARRAY_SIZE(works)));

	TRY(reconnect(rig));
	return transfer(rig, IB_WR_SEND);
}

static int shared_queue(struct rig *rig)
{
	struct ib_srq_attr attr = { .srq_limit = 2 };

	TRY(exact_data(rig));
	for (int i = 0; i < 3; i++)
		TRY(PTR_ERR_OR_ZERO(post_receive(rig, 0, 8)));
	TRY(ib_modify_srq(rig->srq, &attr, IB_SRQ_LIMIT));
	TRY(ib_query_srq(rig->srq, &attr));
	EXPECT_EQ(attr.srq_limit, 2);
	TRY(outcome(post_send(rig, 8)));
	EXPECT(!test_bit(IB_EVENT_SRQ_LIMIT_REACHED, &rig->b.events));
	TRY(outcome(post_send(rig, 8)));
	EXPECT(event_comes(&rig->b, BIT(IB_EVENT_SRQ_LIMIT_REACHED)));

	TRY(set_state(&rig->b, IB_QPS_ERR));
	EXPECT(event_comes(&rig->b, BIT(IB_EVENT_QP_LAST_WQE_REACHED)));
	ib_drain_sq(rig->b.qp);
	return 0;
}

/* Posts @first with @second behind it, and expects just the second to be refused. */
static int refuses_second(struct rig *rig, struct work *first, struct work *second, int error)
{
	const struct ib_send_wr *bad = NULL;

	first->send.next = &second->send;
	EXPECT_EQ(ib_post_send(rig->a.qp, &first->send, &bad), error);
	EXPECT(bad == &second->send);
	return 0;
}

static int full_queues(struct rig *rig)
{
	static struct ib_sge too_many[256];
	struct work *first, *second;
	int sends, receives;

	first = new_send(rig, IB_WR_RDMA_WRITE, 0, 8);
	second = new_send(rig, IB_WR_RDMA_WRITE, 0, 8);
	second->send.sg_list = too_many;
	second->send.num_sge = ARRAY_SIZE(too_many);
	TRY(refuses_second(rig, first, second, -EINVAL));
	TRY(outcome(first));

	/* The sends wait for receives, so none leaves the queue. */
	for (sends = 0; sends < 8 * DEPTH && !IS_ERR(second = post_send(rig, 8)); sends++)
		first = second;
	EXPECT_EQ(PTR_ERR_OR_ZERO(second), -ENOMEM);
	EXPECT(sends >= DEPTH);
	while (sends--)
		TRY(outcome(post_receive(rig, 0, 8)));
	TRY(outcome(first));
	TRY(transfer(rig, IB_WR_SEND));

	for (receives = 0; receives < 8 * DEPTH && !IS_ERR(second = post_receive(rig, 0, 8));)
		receives++;
	EXPECT_EQ(PTR_ERR_OR_ZERO(second), -ENOMEM);
	EXPECT(receives >= DEPTH);
	return 0;
}

/* Expects @work to end with @status and to take the next request with it. */
static int fails(struct rig *rig, struct work *work, enum ib_wc_status status)
{
	struct work *next = new_send(rig, IB_WR_SEND, 0, 8);

	work->send.next = &next->send;
	EXPECT_EQ(outcome(post(rig, work)), status);
	EXPECT_EQ(outcome(next), IB_WC_WR_FLUSH_ERR);
	EXPECT_EQ(state_of(&rig->a), rig->type == IB_QPT_RC ? IB_QPS_ERR : IB_QPS_SQE);
	return 0;
}

static struct work *with_bad_key(struct rig *rig)
{
	struct work *work = new_send(rig, IB_WR_SEND, 0, 8);

	work->sge[0].lkey ^= 0x5a5a00;
	return work;
}

static int errors(struct rig *rig)
{
	struct work *work, *receive;

	TRY(fails(rig, with_bad_key(rig), IB_WC_LOC_PROT_ERR));

	TRY(reconnect(rig));
	receive = post_receive(rig, 0, 8);
	work = new_send(rig, IB_WR_RDMA_WRITE, 0, 8);
	work->rdma.rkey ^= 0x5a5a00;
	TRY(fails(rig, work, IB_WC_REM_ACCESS_ERR));
	EXPECT(event_comes(&rig->b, QP_ERRORS));
	EXPECT_EQ(outcome(receive), IB_WC_WR_FLUSH_ERR);

	TRY(reconnect(rig));
	receive = post_receive(rig, 0, 4);
	work = post_receive(rig, 0, 8);
	TRY(fails(rig, new_send(rig, IB_WR_SEND, 0, 8), IB_WC_REM_INV_REQ_ERR));
	EXPECT_EQ(outcome(receive), IB_WC_LOC_LEN_ERR);
	EXPECT_EQ(outcome(work), IB_WC_WR_FLUSH_ERR);

	rig->retries = 2;
	TRY(reconnect(rig));
	TRY(fails(rig, new_send(rig, IB_WR_SEND, 0, 8), IB_WC_RNR_RETRY_EXC_ERR));

	TRY(reconnect(rig));
	TRY(set_state(&rig->b, IB_QPS_RESET));
	return fails(rig, new_send(rig, IB_WR_SEND, 0, 8), IB_WC_RETRY_EXC_ERR);
}

/* Drivers may hold back the flush until the QP is put right, as the MAD layer does at once. */
static int send_error(struct rig *rig)
{
	for (int round = 0; round < 3; round++) {
		struct work *bad = with_bad_key(rig), *next = new_send(rig, IB_WR_SEND, 0, 8);
		struct ib_qp_attr attr = { .qp_state = IB_QPS_RTS, .cur_qp_state = IB_QPS_SQE };

		bad->send.next = round ? &next->send : NULL;
		EXPECT_EQ(outcome(post(rig, bad)), IB_WC_LOC_PROT_ERR);
		EXPECT_EQ(state_of(&rig->a), IB_QPS_SQE);
		TRY(ib_modify_qp(rig->a.qp, &attr, IB_QP_STATE | IB_QP_CUR_STATE));
		if (round)
			EXPECT_EQ(outcome(next), IB_WC_WR_FLUSH_ERR);
		TRY(transfer(rig, IB_WR_SEND));
		EXPECT_EQ(bad->completions, 1);
	}
	return 0;
}

/* An eHCA's driver cannot have what follows a failed UC request flushed, so it may go through. */
static int uc_send_error(struct rig *rig)
{
	struct work *bad = with_bad_key(rig), *next = new_send(rig, IB_WR_RDMA_WRITE, 0, 8);
	struct ib_qp_attr attr = { .qp_state = IB_QPS_RTS, .cur_qp_state = IB_QPS_SQE };

	bad->send.next = &next->send;
	EXPECT_EQ(outcome(post(rig, bad)), IB_WC_LOC_PROT_ERR);
	EXPECT_EQ(state_of(&rig->a), IB_QPS_SQE);
	TRY(ib_modify_qp(rig->a.qp, &attr, IB_QP_STATE | IB_QP_CUR_STATE));
	EXPECT(outcome(next) == IB_WC_WR_FLUSH_ERR || outcome(next) == IB_WC_SUCCESS);
	TRY(transfer(rig, IB_WR_SEND));
	EXPECT_EQ(bad->completions, 1);
	EXPECT_EQ(next->completions, 1);
	return 0;
}

/* What has ended before a QP stops is not flushed, however late the adapter reports it. */
static int late_completions(struct rig *rig)
{
	struct work *used = post_receive(rig, 0, 8), *unused = post_receive(rig, 0, 8);
	struct work *send, *read;
	u8 byte;

	rig->b.buffer[100] = 1;
	send = post_send(rig, 8);
	read = post(rig, new_send(rig, IB_WR_RDMA_READ, 100, 1));
	TRY(read_poll_timeout(READ_ONCE, byte, byte, USEC_PER_MSEC, jiffies_to_usecs(PATIENCE),
			      false, rig->a.buffer[100]));

	TRY(set_state(&rig->b, IB_QPS_ERR));
	TRY(set_state(&rig->a, IB_QPS_ERR));
	TRY(outcome(used));
	EXPECT_EQ(outcome(unused), IB_WC_WR_FLUSH_ERR);
	EXPECT(unused->order > used->order);
	TRY(outcome(send));
	TRY(outcome(read));
	EXPECT_EQ(outcome(post_send(rig, 8)), IB_WC_WR_FLUSH_ERR);
	return 0;
}

static int send_with(struct rig *rig, enum ib_send_flags flag)
{
	struct work *work = new_send(rig, rig->type == IB_QPT_UD ? IB_WR_SEND : IB_WR_RDMA_WRITE, 0, 8);

	work->send.send_flags |= flag;
	return outcome(post(rig, work));
}

/* For an eHCA, whose firmware has never been asked for these. */
static int refusals(struct rig *rig)
{
	struct ib_qp_attr armed = { .path_mig_state = IB_MIG_ARMED };

	EXPECT_EQ(send_with(rig, IB_SEND_SOLICITED), -EINVAL);
	EXPECT_EQ(send_with(rig, IB_SEND_FENCE), rig->type == IB_QPT_UC ? 0 : -EINVAL);
	if (rig->type != IB_QPT_UD)
		EXPECT_EQ(ib_modify_qp(rig->a.qp, &armed, IB_QP_PATH_MIG_STATE), -EINVAL);
	return transfer(rig, IB_WR_SEND);
}

static int events(struct rig *rig)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_SQD, .en_sqd_async_notify = 1 };

	TRY(transfer(rig, IB_WR_SEND));
	EXPECT(event_comes(&rig->b, BIT(IB_EVENT_COMM_EST)));
	TRY(ib_modify_qp(rig->a.qp, &attr, IB_QP_STATE | IB_QP_EN_SQD_ASYNC_NOTIFY));
	EXPECT(event_comes(&rig->a, BIT(IB_EVENT_SQ_DRAINED)));
	TRY(set_state(&rig->a, IB_QPS_RTS));
	return transfer(rig, IB_WR_SEND);
}

/* The alternate path is the primary one with the ports swapped. */
static int arm(struct end *end, struct end *peer)
{
	struct ib_qp_attr attr = {
		.alt_ah_attr = path(peer, end),
		.alt_port_num = peer->port,
		.alt_timeout = 12,
		.path_mig_state = IB_MIG_REARM,
	};

	return ib_modify_qp(end->qp, &attr, IB_QP_ALT_PATH | IB_QP_PATH_MIG_STATE);
}

static int migration(struct rig *rig)
{
	struct ib_qp_attr attr = { .path_mig_state = IB_MIG_MIGRATED };
	struct ib_qp_init_attr init;

	TRY(advance(rig, &rig->b, IB_QPS_RTS));
	TRY(arm(&rig->a, &rig->b));
	TRY(arm(&rig->b, &rig->a));
	TRY(transfer(rig, IB_WR_SEND));
	TRY(ib_modify_qp(rig->a.qp, &attr, IB_QP_PATH_MIG_STATE));
	TRY(transfer(rig, IB_WR_SEND));
	EXPECT(event_comes(&rig->b, BIT(IB_EVENT_PATH_MIG)));
	TRY(ib_query_qp(rig->b.qp, &attr, IB_QP_AV | IB_QP_PORT, &init));
	EXPECT_EQ(attr.port_num, rig->a.port);
	EXPECT_EQ(rdma_ah_get_dlid(&attr.ah_attr), rig->b.lid);
	return 0;
}

static int send_to_group(struct rig *rig, u32 length)
{
	struct work *work = new_send(rig, IB_WR_SEND, 0, length);

	work->ud.remote_qpn = IB_MULTICAST_QPN;
	return outcome(post(rig, work));
}

/* A card's code for a static rate depends on the link's. */
static int addresses(struct rig *rig)
{
	static const enum ib_rate rates[] = { IB_RATE_2_5_GBPS, IB_RATE_5_GBPS, IB_RATE_10_GBPS };
	struct rdma_ah_attr attr = path(&rig->a, &rig->b), found;

	for (int i = 0; i < ARRAY_SIZE(rates); i++) {
		rdma_ah_set_static_rate(&attr, rates[i]);
		rdma_destroy_ah(xchg(&rig->ah, NULL), RDMA_DESTROY_AH_SLEEPABLE);
		KEEP(rig->ah, rdma_create_ah(rig->pd, &attr, RDMA_CREATE_AH_SLEEPABLE));
		TRY(rdma_query_ah(rig->ah, &found));
		EXPECT_EQ(rdma_ah_get_dlid(&found), rig->b.lid);
		EXPECT_EQ(rdma_ah_get_static_rate(&found), rates[i]);
	}
	return 0;
}

/* No SM knows the group, so it works by the adapter's loopback, on one port. */
static int multicast(struct rig *rig)
{
	union ib_gid gid = { .raw = { 0xff, 0x12, [7] = 7, [8] = 8, [15] = 15 } };
	struct end group = { .lid = 0xc123 };
	struct rdma_ah_attr attr = path(&rig->a, &group);
	struct work *receive;
	int sent, received;

	rig->b.port = rig->a.port;
	TRY(reconnect(rig));
	rdma_ah_set_grh(&attr, &gid, 0, 0, 1, 0);
	rdma_destroy_ah(xchg(&rig->ah, NULL), RDMA_DESTROY_AH_SLEEPABLE);
	KEEP(rig->ah, rdma_create_ah(rig->pd, &attr, RDMA_CREATE_AH_SLEEPABLE));

	receive = post_receive(rig, 0, 100);
	TRY(send_to_group(rig, 1));
	TRY(ib_attach_mcast(rig->b.qp, &gid, group.lid));
	sent = send_to_group(rig, 2);
	received = outcome(receive);
	TRY(ib_detach_mcast(rig->b.qp, &gid, group.lid));
	TRY(sent);
	TRY(received);
	EXPECT_EQ(receive->wc.byte_len, GRH_SIZE + 2);
	EXPECT(receive->wc.wc_flags & IB_WC_GRH);
	TRY(memcmp(&((struct ib_grh *)rig->b.buffer)->dgid, &gid, sizeof(gid)));

	receive = post_receive(rig, 0, 100);
	TRY(send_to_group(rig, 3));
	ib_drain_rq(rig->b.qp);
	EXPECT_EQ(outcome(receive), IB_WC_WR_FLUSH_ERR);
	return 0;
}

/* The rig works beside @count more QPs, and after they have gone. */
static int burst(struct rig *rig, int count)
{
	struct ib_qp_init_attr init = { .send_cq = rig->a.cq, .recv_cq = rig->a.cq,
					.cap = { 1, 1, 1, 1 }, .qp_type = IB_QPT_RC };
	struct ib_qp **qps __free(kvfree) = kvcalloc(count, sizeof(*qps), GFP_KERNEL);
	int made = 0, error;

	EXPECT(qps);
	while (made < count && !IS_ERR(qps[made] = ib_create_qp(rig->pd, &init)))
		made++;
	error = transfer(rig, IB_WR_SEND);
	for (int i = 0; i < made; i++)
		ib_destroy_qp(qps[i]);
	EXPECT_EQ(made, count);
	return error ?: transfer(rig, IB_WR_SEND);
}

/* A page has the doorbell records of 512 queues. */
static int small_burst(struct rig *rig)
{
	return burst(rig, 600);
}

static int large_burst(struct rig *rig)
{
	return burst(rig, 1100);
}

/* For a device whose quota has been made small. */
static int cq_quota(struct rig *rig)
{
	struct ib_cq *cqs[64], *cq;
	int count = 0;

	while (count < ARRAY_SIZE(cqs) &&
	       !IS_ERR(cq = ib_alloc_cq(rig->device, NULL, 1, 0, IB_POLL_DIRECT)))
		cqs[count++] = cq;
	while (count--)
		ib_free_cq(cqs[count]);
	EXPECT_EQ(PTR_ERR_OR_ZERO(cq), -ENOMEM);
	return transfer(rig, IB_WR_SEND);
}

/* For a device whose firmware claims more than an int can hold. */
static int limits(struct rig *rig)
{
	const struct ib_device_attr *attr = &rig->device->attrs;
	const long long values[] = {
		attr->max_qp, attr->max_qp_wr, attr->max_cq, attr->max_cqe, attr->max_mr,
		attr->max_pd, attr->max_ah, attr->max_srq, attr->max_res_rd_atom,
		attr->max_mcast_grp, attr->max_mcast_qp_attach, attr->max_total_mcast_qp_attach,
	};

	for (int i = 0; i < ARRAY_SIZE(values); i++)
		EXPECT_EQ(values[i], clamp(values[i], 1LL, (long long)INT_MAX));
	return 0;
}

/* Waits for the test to make the QP that it names fail. */
static int qp_failure(struct rig *rig)
{
	struct work *receive = post_receive(rig, 0, 8);

	pr_info("waiting for QP %u to fail\n", rig->b.qp->qp_num);
	EXPECT(event_comes(&rig->b, BIT(IB_EVENT_QP_FATAL)));
	EXPECT_EQ(outcome(receive), IB_WC_WR_FLUSH_ERR);
	return 0;
}

/* Waits for the test to kill the adapter. */
static int device_failure(struct rig *rig)
{
	/* With no receive there, the send goes on retrying. */
	struct work *send = post_send(rig, 8), *receive;
	int count;

	receive = new_work(rig, &rig->a, 0, 8, &count);
	receive->recv = (struct ib_recv_wr){ .wr_cqe = &receive->cqe, .sg_list = receive->sge,
					     .num_sge = count };
	TRY(ib_post_recv(rig->a.qp, &receive->recv, NULL));

	pr_info("waiting for the adapter to fail\n");
	EXPECT_EQ(outcome(send), IB_WC_WR_FLUSH_ERR);
	EXPECT_EQ(outcome(receive), IB_WC_WR_FLUSH_ERR);
	EXPECT_EQ(outcome(post_send(rig, 8)), IB_WC_WR_FLUSH_ERR);
	return 0;
}

static const struct test_case {
	const char *name;
	int (*run)(struct rig *rig);
	enum ib_qp_type type;
	bool shared;
	u32 depth;
} cases[] = {
	{ "rc", exact_data, IB_QPT_RC },
	{ "uc", exact_data, IB_QPT_UC },
	{ "ud", exact_data, IB_QPT_UD },
	{ "srq", shared_queue, IB_QPT_RC, true },
	{ "atomics", plain_atomics, IB_QPT_RC },
	{ "unsignaled", unsignaled, IB_QPT_RC },
	{ "drain-rc", drain, IB_QPT_RC },
	{ "drain-ud", drain, IB_QPT_UD },
	{ "full", full_queues, IB_QPT_RC },
	{ "errors", errors, IB_QPT_RC },
	{ "send-error-ud", send_error, IB_QPT_UD },
	{ "send-error-uc", uc_send_error, IB_QPT_UC },
	{ "late", late_completions, IB_QPT_RC },
	{ "refusals-rc", refusals, IB_QPT_RC },
	{ "refusals-uc", refusals, IB_QPT_UC },
	{ "refusals-ud", refusals, IB_QPT_UD },
	{ "events", events, IB_QPT_RC },
	{ "migration", migration, IB_QPT_RC },
	{ "addresses", addresses, IB_QPT_UD },
	{ "multicast", multicast, IB_QPT_UD },
	{ "empty-rc", empty_segments, IB_QPT_RC },
	{ "empty-ud", empty_segments, IB_QPT_UD },
	{ "empty-srq", empty_segments, IB_QPT_RC, true },
	{ "huge-rc", huge_segments, IB_QPT_RC },
	{ "huge-ud", huge_segments, IB_QPT_UD },
	{ "huge-srq", huge_segments, IB_QPT_RC, true },
	{ "lists-rc", long_lists, IB_QPT_RC, false, LIST_DEPTH },
	{ "lists-ud", long_lists, IB_QPT_UD, false, LIST_DEPTH },
	{ "lists-srq", long_lists, IB_QPT_RC, true, LIST_DEPTH },
	{ "rtrs", rtrs_is_refused, IB_QPT_RC },
	{ "promise", promise, IB_QPT_RC },
	{ "reuse", reuse, IB_QPT_RC },
	{ "reuse-srq", reuse, IB_QPT_RC, true },
	{ "largest", largest_region, IB_QPT_RC },
	{ "masked-atomics", masked_atomics, IB_QPT_RC },
	{ "invalidating-peer", invalidating_peer, IB_QPT_RC },
	{ "bounds", bounds_and_rights, IB_QPT_RC },
	{ "fast-refusals", fast_refusals, IB_QPT_RC },
	{ "slow-overlap", slow_overlap, IB_QPT_RC },
	{ "slow-order", slow_order, IB_QPT_RC },
	{ "slow-drain", slow_drain, IB_QPT_RC },
	{ "slow-reset", slow_reset, IB_QPT_RC },
	{ "slow-destroy", slow_destroy, IB_QPT_RC },
	{ "send-with-invalidate", send_with_invalidate, IB_QPT_RC },
	{ "small-burst", small_burst, IB_QPT_RC },
	{ "large-burst", large_burst, IB_QPT_RC },
	{ "cq-quota", cq_quota, IB_QPT_RC },
	{ "limits", limits, IB_QPT_UD },
	{ "qp-failure", qp_failure, IB_QPT_RC },
	{ "device-failure", device_failure, IB_QPT_RC },
};

/* The request in progress. The parameter's lock admits one at a time. */
static struct {
	char device[32];
	const struct test_case *test;
	u64 seed;
	int result;
} request;

/* A case runs as a client's add callback, during which the device cannot leave. */
static int run_on(struct ib_device *device)
{
	struct rig *rig;

	if (strcmp(dev_name(&device->dev), request.device))
		return -EOPNOTSUPP;
	request.result = -ENOMEM;
	rig = vzalloc(sizeof(*rig));
	if (rig) {
		rig->device = device;
		rig->type = request.test->type;
		rig->depth = request.test->depth;
		prandom_seed_state(&rig->random, request.seed);
		request.result = rig_init(rig, request.test->shared) ?: request.test->run(rig);
		rig_free(rig);
		vfree(rig);
	}
	return -EOPNOTSUPP;
}

static int run(const char *line, const struct kernel_param *unused)
{
	struct ib_client client = { .name = KBUILD_MODNAME, .add = run_on };
	char name[32];

	if (sscanf(line, "%31s %31s %llu", request.device, name, &request.seed) != 3)
		return -EINVAL;
	for (request.test = cases; strcmp(request.test->name, name);)
		if (++request.test == cases + ARRAY_SIZE(cases))
			return -ENOENT;

	request.result = -ENODEV;
	TRY(ib_register_client(&client));
	ib_unregister_client(&client);
	return request.result;
}

module_param_call(run, run, NULL, NULL, 0200);
MODULE_PARM_DESC(run, "DEVICE CASE SEED: runs that case");

MODULE_DESCRIPTION("Tests of the InfiniBand kernel verbs");
MODULE_LICENSE("GPL");
