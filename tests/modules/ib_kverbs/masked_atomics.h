/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Masked atomics, which RDS posts whatever a device can do, on a card that has only plain ones.
 */
#ifndef IB_KVERBS_MASKED_ATOMICS_H
#define IB_KVERBS_MASKED_ATOMICS_H

#include "fast_registration.h"

/* Every byte of an operand is the same, so the card's byte order does not matter. */
#define TARGET		REPEAT_BYTE(1)

struct masked_atomic {
	enum ib_wr_opcode opcode;
	u64 compare_add, swap, compare_add_mask, swap_mask;
	/* What the target holds afterwards, or 0 if the card cannot do this. */
	u64 result;
};

static int try_atomic(struct rig *rig, const struct grant *word, const struct masked_atomic *atomic,
		      int flags)
{
	u64 *target = (u64 *)rig->b.buffer, *fetched = (u64 *)rig->a.buffer;
	struct work *before = new_send(rig, IB_WR_RDMA_WRITE, 8, 8);
	struct work *work = new_send(rig, atomic->opcode, 0, 0);
	int status;

	*target = TARGET;
	*fetched = 0;
	work->sge[0] = (struct ib_sge){ rig->a.address, 8, rig->pd->local_dma_lkey };
	work->send.num_sge = 1;
	work->send.send_flags = flags;
	work->atomic.remote_addr = word->iova;
	work->atomic.rkey = word->key;
	work->atomic.compare_add = atomic->compare_add;
	work->atomic.swap = atomic->swap;
	work->atomic.compare_add_mask = atomic->compare_add_mask;
	work->atomic.swap_mask = atomic->swap_mask;
	TRY(PTR_ERR_OR_ZERO(post(rig, before)));
	TRY(PTR_ERR_OR_ZERO(post(rig, work)));
	status = outcome(work);
	TRY(outcome(before));
	EXPECT(before->order < work->order);
	EXPECT_EQ(*target, atomic->result ?: TARGET);
	if (atomic->result) {
		TRY(status);
		EXPECT_EQ(*fetched, TARGET);
		return 0;
	}
	/* RDS would take the one for a closing connection, and the other for the peer's fault. */
	EXPECT(status > 0 && status != IB_WC_WR_FLUSH_ERR && status != IB_WC_REM_ACCESS_ERR);
	return reconnect(rig);
}

static int masked_atomics(struct rig *rig)
{
	static const struct masked_atomic atomics[] = {
		{ IB_WR_MASKED_ATOMIC_FETCH_AND_ADD, REPEAT_BYTE(2), 0, 0, 0, REPEAT_BYTE(3) },
		{ IB_WR_MASKED_ATOMIC_CMP_AND_SWP, TARGET, REPEAT_BYTE(4), ~0ULL, ~0ULL, REPEAT_BYTE(4) },
		{ IB_WR_MASKED_ATOMIC_CMP_AND_SWP, REPEAT_BYTE(5), REPEAT_BYTE(4), ~0ULL, ~0ULL, TARGET },
		{ IB_WR_MASKED_ATOMIC_FETCH_AND_ADD, REPEAT_BYTE(2), 0, BIT_ULL(40) },
		{ IB_WR_MASKED_ATOMIC_CMP_AND_SWP, TARGET, REPEAT_BYTE(4), U32_MAX, ~0ULL },
		{ IB_WR_MASKED_ATOMIC_CMP_AND_SWP, TARGET, REPEAT_BYTE(4), ~0ULL, U32_MAX },
	};
	struct grant word;

	rig->more_access = IB_ACCESS_REMOTE_ATOMIC;
	TRY(reconnect(rig));
	TRY(fast_init(rig));
	TRY(grant(rig, 0, 0, 8, ALL_RIGHTS | IB_ACCESS_REMOTE_ATOMIC, &word));
	for (int i = 0; i < ARRAY_SIZE(atomics); i++) {
		TRY(try_atomic(rig, &word, &atomics[i], IB_SEND_SIGNALED));
		/* An error completes even if the request is not signaled. */
		if (!atomics[i].result)
			TRY(try_atomic(rig, &word, &atomics[i], 0));
	}
	return try_atomic(rig, &word, &atomics[0], IB_SEND_SIGNALED);
}

#endif /* IB_KVERBS_MASKED_ATOMICS_H */
