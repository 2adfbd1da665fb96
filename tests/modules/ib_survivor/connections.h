/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a reset must end: connections, and the keys of fast registration.
 */
#ifndef IB_SURVIVOR_CONNECTIONS_H
#define IB_SURVIVOR_CONNECTIONS_H

#include "rings.h"

static int post_receives(struct trial *trial)
{
	TRY(advance_ring(&trial->rig));
	EXPECT_EQ(keep_receives(trial, 9), 9);
	return 0;
}

/* With no receive there, the first goes on retrying. */
static int post_sends(struct trial *trial)
{
	TRY(advance_ring(&trial->rig));
	for (int i = 0; i < 9; i++)
		TRY(keep_send(trial, new_message(&trial->rig, 1)));
	return 0;
}

/* iSER and the NVMe target ignore flushes, so the first request must have a real error. */
static int requests_have_failed(struct trial *trial)
{
	struct work **works = trial->send_count ? trial->sends : trial->receives;

	EXPECT_EQ(outcome(works[0]), IB_WC_FATAL_ERR);
	for (int i = 1; i < trial->send_count + trial->receive_count; i++) {
		EXPECT_EQ(outcome(works[i]), IB_WC_WR_FLUSH_ERR);
		EXPECT_EQ(works[i]->order, works[0]->order + i);
	}
	return 0;
}

static int connection_is_dead(struct trial *trial)
{
	struct rig *rig = &trial->rig;

	TRY(requests_have_failed(trial));
	EXPECT(advance(rig, &rig->b, IB_QPS_RTS) < 0);
	ib_drain_qp(rig->b.qp);
	return 0;
}

/* The QPs stay dead on the card that has returned, until they go through Reset. */
static int reconnects(struct trial *trial)
{
	struct rig *rig = &trial->rig;

	TRY(requests_have_failed(trial));
	EXPECT_EQ(state_of(&rig->a), IB_QPS_ERR);
	EXPECT(outcome(post_send(rig, 8)) > IB_WC_SUCCESS);
	EXPECT_EQ(outcome(post_send(rig, 8)), IB_WC_WR_FLUSH_ERR);
	ib_drain_qp(rig->a.qp);
	TRY(reconnect(rig));
	TRY(exchange(rig, 3 * DEPTH));
	return requests_have_failed(trial);
}

static int last_wqe_is_reached(struct trial *trial)
{
	EXPECT(event_comes(&trial->rig.b, BIT(IB_EVENT_QP_LAST_WQE_REACHED)));
	return 0;
}

static int shared_ring_is_whole(struct trial *trial)
{
	TRY(last_wqe_is_reached(trial));
	TRY(reconnect(&trial->rig));
	return ring_is_whole(trial);
}

static int open_key(struct trial *trial)
{
	struct rig *rig = &trial->rig;

	TRY(fast_init(rig));
	TRY(grant(rig, 0, 0, HALF, ALL_RIGHTS, &trial->grants[0]));
	return try_key(rig, IB_WR_RDMA_WRITE, &trial->grants[0], 0, HALF, 0);
}

static int register_in_vain(struct trial *trial)
{
	struct rig *rig = &trial->rig;
	struct work *work = new_registration(rig, rig->mrs[1], HALF, HALF, ALL_RIGHTS, &trial->grants[1]);

	EXPECT(outcome(post_local(rig, work)) > IB_WC_SUCCESS);
	return 0;
}

/* Neither a key from before the reset reaches memory, nor one that a dead QP was asked to open. */
static int keys_are_stale(struct trial *trial)
{
	struct rig *rig = &trial->rig;
	struct grant fresh;

	TRY(register_in_vain(trial));
	TRY(reconnect(rig));
	TRY(advance(rig, &rig->b, IB_QPS_RTS));
	for (int i = 0; i < ARRAY_SIZE(trial->grants); i++) {
		TRY(try_key(rig, IB_WR_RDMA_WRITE, &trial->grants[i], 0, HALF, REFUSED));
		TRY(try_key(rig, IB_WR_RDMA_READ, &trial->grants[i], 0, HALF, REFUSED));
		/* A client that knows nothing of the reset invalidates the old key first. */
		TRY(outcome(post_local(rig, new_invalidation(rig, trial->grants[i].key))));
		TRY(grant(rig, i, i * HALF, HALF, ALL_RIGHTS, &fresh));
		TRY(try_key(rig, IB_WR_RDMA_WRITE, &fresh, 0, HALF, 0));
		TRY(outcome(post_local(rig, new_invalidation(rig, fresh.key))));
		TRY(try_key(rig, IB_WR_RDMA_WRITE, &fresh, 0, HALF, REFUSED));
	}
	/* The PD's own key is as it was. */
	return outcome(post(rig, new_send(rig, IB_WR_RDMA_WRITE, 0, HALF)));
}

#endif /* IB_SURVIVOR_CONNECTIONS_H */
