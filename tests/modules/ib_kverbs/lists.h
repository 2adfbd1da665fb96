/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Long lists of mixed requests, which cross pages, wrap round their rings and need several doorbells.
 */
#ifndef IB_KVERBS_LISTS_H
#define IB_KVERBS_LISTS_H

#include "rig.h"

/* More than one doorbell of an InfiniHost can announce. */
#define LIST_DEPTH	300
#define LIST_PAYLOAD	8

struct list {
	struct work *works[WORKS];
	u32 count;
};

/* Posts the requests from number @first on, and returns the number of the one that is refused. */
static u32 post_list(struct rig *rig, struct end *end, struct list *list, u32 first, int *error)
{
	const struct ib_send_wr *send = NULL;
	const struct ib_recv_wr *recv = NULL;
	struct work **works = list->works;
	u32 i;

	for (i = first; i + 1 < list->count; i++)
		if (end == &rig->a)
			works[i]->send.next = &works[i + 1]->send;
		else
			works[i]->recv.next = &works[i + 1]->recv;
	if (end == &rig->a)
		*error = ib_post_send(end->qp, &works[first]->send, &send);
	else if (rig->srq)
		*error = ib_post_srq_recv(rig->srq, &works[first]->recv, &recv);
	else
		*error = ib_post_recv(end->qp, &works[first]->recv, &recv);
	for (i = first; i < list->count && send != &works[i]->send && recv != &works[i]->recv; i++)
		atomic_inc(&end->pending);
	return i;
}

/* Posts a list. Half of them are first posted with one request that has too many segments. */
static int post_all(struct rig *rig, struct end *end, struct list *list)
{
	static struct ib_sge too_many[256];
	u32 first = 0;
	int error;

	if (!list->count)
		return 0;
	if (below(rig, 2)) {
		struct work *work, good;

		first = below(rig, list->count);
		work = list->works[first];
		good = *work;
		if (end == &rig->a) {
			work->send.sg_list = too_many;
			work->send.num_sge = ARRAY_SIZE(too_many);
		} else {
			work->recv.sg_list = too_many;
			work->recv.num_sge = ARRAY_SIZE(too_many);
		}
		EXPECT_EQ(post_list(rig, end, list, 0, &error), first);
		EXPECT_EQ(error, -EINVAL);
		*work = good;
	}
	EXPECT_EQ(post_list(rig, end, list, first, &error), list->count);
	return error;
}

static int complete_in_order(struct list *list)
{
	for (u32 i = 0; i < list->count; i++) {
		TRY(outcome(list->works[i]));
		EXPECT_EQ(list->works[i]->order, list->works[0]->order + i);
	}
	return 0;
}

/* One in @rarity of the requests is other than a send of one byte, which has one segment. */
static int exchange_lists(struct rig *rig, struct list *sends, struct list *receives, u32 count,
			  u32 rarity)
{
	static const enum ib_wr_opcode opcodes[] = { IB_WR_SEND, IB_WR_SEND_WITH_IMM,
						     IB_WR_RDMA_WRITE, IB_WR_RDMA_READ };
	const u32 header = header_size(rig), stride = header + LIST_PAYLOAD;
	u8 lengths[LIST_DEPTH];

	prandom_bytes_state(&rig->random, rig->a.buffer, BUFFER_SIZE);
	prandom_bytes_state(&rig->random, rig->b.buffer, BUFFER_SIZE);
	sends->count = 0;
	receives->count = 0;
	for (u32 i = 0; i < count; i++) {
		bool odd = !below(rig, rarity);
		u32 kind = odd ? below(rig, header ? 2 : ARRAY_SIZE(opcodes)) : 0;

		lengths[i] = odd ? below(rig, LIST_PAYLOAD + 1) : 1;
		sends->works[sends->count++] = new_send(rig, opcodes[kind], i * stride + header,
							lengths[i]);
		if (kind < 2)
			receives->works[receives->count++] = new_receive(rig, i * stride,
									 header + lengths[i]);
	}
	TRY(post_all(rig, &rig->b, receives));
	TRY(post_all(rig, &rig->a, sends));
	TRY(complete_in_order(sends));
	TRY(complete_in_order(receives));
	for (u32 i = 0, at = header, received = 0; i < count; i++, at += stride) {
		enum ib_wr_opcode opcode = sends->works[i]->send.opcode;

		TRY(memcmp(rig->a.buffer + at, rig->b.buffer + at, lengths[i]));
		if (opcode == IB_WR_SEND || opcode == IB_WR_SEND_WITH_IMM)
			EXPECT_EQ(receives->works[received++]->wc.byte_len, header + lengths[i]);
	}
	return 0;
}

/* A list that is one too long fills its queue. Its sends wait for receives, or the reverse. */
static int overfill(struct rig *rig, struct end *end, struct list *list)
{
	struct ib_qp_init_attr init;
	struct ib_qp_attr attr;
	int error;
	u32 room;

	TRY(ib_query_qp(end->qp, &attr, IB_QP_CAP, &init));
	room = end == &rig->a ? attr.cap.max_send_wr : attr.cap.max_recv_wr;
	EXPECT(room >= LIST_DEPTH && room < WORKS);
	for (list->count = 0; list->count <= room; list->count++)
		list->works[list->count] = end == &rig->a ? new_send(rig, IB_WR_SEND, 0, 1) :
							    new_receive(rig, 0, 1);
	EXPECT_EQ(post_list(rig, end, list, 0, &error), room);
	EXPECT_EQ(error, -ENOMEM);
	list->count = room;
	TRY(set_state(end, IB_QPS_ERR));
	for (u32 i = 0; i < room; i++)
		EXPECT(outcome(list->works[i]) > IB_WC_SUCCESS);
	return 0;
}

static int long_lists(struct rig *rig)
{
	static const u32 counts[] = { 2, 3, 65, 255, 256, 257, LIST_DEPTH };
	struct list *lists __free(kvfree) = kvcalloc(2, sizeof(*lists), GFP_KERNEL);

	EXPECT(lists);
	for (int i = 0; i < ARRAY_SIZE(counts); i++) {
		TRY(exchange_lists(rig, &lists[0], &lists[1], counts[i], U32_MAX));
		TRY(exchange_lists(rig, &lists[0], &lists[1], counts[i], 1 + below(rig, 20)));
	}
	if (rig->type == IB_QPT_RC && !rig->srq) {
		TRY(overfill(rig, &rig->a, lists));
		TRY(overfill(rig, &rig->b, lists));
	}
	return 0;
}

#endif /* IB_KVERBS_LISTS_H */
