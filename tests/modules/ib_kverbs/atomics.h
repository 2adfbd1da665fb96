/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Plain atomics. Their operands are random, so a wrong byte order shows.
 */
#ifndef IB_KVERBS_ATOMICS_H
#define IB_KVERBS_ATOMICS_H

#include "rig.h"

#define ATOMIC_ROUNDS 16

static u64 random_operand(struct rig *rig)
{
	u64 operand;

	prandom_bytes_state(&rig->random, &operand, sizeof(operand));
	return operand;
}

/* Runs an atomic on the first word of `b`, which must hold @result afterwards. */
static int run_atomic(struct rig *rig, u32 key, enum ib_wr_opcode opcode, u64 compare_add, u64 swap,
		      u64 result)
{
	u64 *target = (u64 *)rig->b.buffer, *fetched = (u64 *)rig->a.buffer, before = *target;
	struct work *work = new_send(rig, opcode, 0, 0);

	work->sge[0] = (struct ib_sge){ rig->a.address, 8, rig->pd->local_dma_lkey };
	work->send.num_sge = 1;
	work->atomic.remote_addr = rig->b.address;
	work->atomic.rkey = key;
	work->atomic.compare_add = compare_add;
	work->atomic.swap = swap;
	*fetched = ~before;
	TRY(outcome(post(rig, work)));
	EXPECT_EQ(work->wc.opcode,
		  opcode == IB_WR_ATOMIC_CMP_AND_SWP ? IB_WC_COMP_SWAP : IB_WC_FETCH_ADD);
	EXPECT_EQ(*fetched, before);
	EXPECT_EQ(*target, result);
	return 0;
}

static int atomics_with_key(struct rig *rig, u32 key)
{
	for (int round = 0; round < ATOMIC_ROUNDS; round++) {
		u64 first = random_operand(rig), add = random_operand(rig), last = random_operand(rig);
		u64 sum = first + add;

		*(u64 *)rig->b.buffer = first;
		TRY(run_atomic(rig, key, IB_WR_ATOMIC_FETCH_AND_ADD, add, 0, sum));
		TRY(run_atomic(rig, key, IB_WR_ATOMIC_CMP_AND_SWP, swab64(sum), last, sum));
		TRY(run_atomic(rig, key, IB_WR_ATOMIC_CMP_AND_SWP, sum, last, last));
	}
	return 0;
}

static int plain_atomics(struct rig *rig)
{
	struct ib_mr *mr;
	int result;

	rig->more_access = IB_ACCESS_REMOTE_ATOMIC;
	TRY(reconnect(rig));
	/* The PD's global key allows no atomics, and ib_core has no call that makes another. */
	KEEP(mr, rig->device->ops.get_dma_mr(rig->pd, IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_ATOMIC));
	mr->device = rig->device;
	mr->pd = rig->pd;
	mr->type = IB_MR_TYPE_DMA;
	result = atomics_with_key(rig, mr->rkey);
	TRY(rig->device->ops.dereg_mr(mr, NULL));
	return result;
}

#endif /* IB_KVERBS_ATOMICS_H */
