/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Segments whose lengths an InfiniHost would misread: 0 means 2 GiB to it, and bit 31 marks inline
 * data. None of them has a valid key, so a driver that passes one on harms no memory.
 */
#ifndef IB_KVERBS_SEGMENTS_H
#define IB_KVERBS_SEGMENTS_H

#include "rig.h"

#define PART		100
#define NO_KEY		0x7e57

/* Gives @work all its segments. Those in the mask @full follow each other, and the rest are empty. */
static void spread(struct rig *rig, struct end *end, struct work *work, u32 full, u32 header)
{
	u64 address = end->address;

	for (int i = 0; i < SEGMENTS; i++) {
		work->sge[i] = (struct ib_sge){ .lkey = NO_KEY };
		if (full & BIT(i)) {
			work->sge[i] = (struct ib_sge){ address, header + PART, rig->pd->local_dma_lkey };
			address += header + PART;
			header = 0;
		}
	}
}

static struct work *new_spread_send(struct rig *rig, enum ib_wr_opcode opcode, u32 full)
{
	struct work *work = new_send(rig, opcode, 0, 0);

	spread(rig, &rig->a, work, full, 0);
	work->send.num_sge = SEGMENTS;
	return work;
}

static struct work *new_spread_receive(struct rig *rig, u32 full)
{
	struct work *work = new_receive(rig, 0, 0);

	spread(rig, &rig->b, work, full, header_size(rig));
	work->recv.num_sge = SEGMENTS;
	return work;
}

static int spread_transfer(struct rig *rig, enum ib_wr_opcode opcode, u32 local, u32 remote)
{
	bool reads = opcode == IB_WR_RDMA_READ;
	u8 *from = reads ? rig->b.buffer : rig->a.buffer, *to = reads ? rig->a.buffer : rig->b.buffer;
	u32 header = header_size(rig), length = hweight32(local) * PART;
	struct work *receive = NULL;

	memset(to, 0, BUFFER_SIZE);
	prandom_bytes_state(&rig->random, from, BUFFER_SIZE);
	if (opcode == IB_WR_SEND)
		receive = give_buffer(rig, new_spread_receive(rig, remote));
	TRY(outcome(post(rig, new_spread_send(rig, opcode, local))));
	if (receive) {
		TRY(outcome(receive));
		EXPECT_EQ(receive->wc.byte_len, header + length);
	}
	TRY(memcmp(to + header, from, length));
	EXPECT(!memchr_inv(to + header + length, 0, BUFFER_SIZE - header - length));
	return 0;
}

/* Every placing of empty segments on both sides. The rings wrap meanwhile. */
static int empty_segments(struct rig *rig)
{
	for (u32 local = 0; local < BIT(SEGMENTS); local++) {
		/* A datagram needs room for its header. */
		for (u32 remote = !!header_size(rig); remote < BIT(SEGMENTS); remote++)
			if (hweight32(remote) >= hweight32(local))
				TRY(spread_transfer(rig, IB_WR_SEND, local, remote));
		if (rig->type == IB_QPT_RC) {
			TRY(spread_transfer(rig, IB_WR_RDMA_WRITE, local, 0));
			TRY(spread_transfer(rig, IB_WR_RDMA_READ, local, 0));
		}
	}
	return 0;
}

/* Each is refused in every place of a list, and leaves its queue as it was. */
static int huge_segments(struct rig *rig)
{
	static const u32 lengths[] = { BIT(31), BIT(31) + 8, U32_MAX };
	const u32 all = BIT(SEGMENTS) - 1;

	for (int round = 0; round < ARRAY_SIZE(lengths) * SEGMENTS; round++) {
		struct ib_sge huge = { .length = lengths[round / SEGMENTS], .lkey = NO_KEY };
		struct work *send = new_spread_send(rig, IB_WR_SEND, all);
		struct work *receive = new_spread_receive(rig, all);
		int last = round % SEGMENTS;

		send->sge[last] = huge;
		send->send.num_sge = last + 1;
		receive->sge[last] = huge;
		receive->recv.num_sge = last + 1;
		EXPECT_EQ(PTR_ERR_OR_ZERO(give_buffer(rig, receive)), -EINVAL);
		EXPECT_EQ(PTR_ERR_OR_ZERO(post(rig, send)), -EINVAL);
		TRY(spread_transfer(rig, IB_WR_SEND, 1, 1));
	}
	return 0;
}

#endif /* IB_KVERBS_SEGMENTS_H */
