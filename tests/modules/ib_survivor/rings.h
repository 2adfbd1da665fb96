/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Receive rings in each awkward state, and the proof that a reset has lost none of their requests.
 */
#ifndef IB_SURVIVOR_RINGS_H
#define IB_SURVIVOR_RINGS_H

#include "trial.h"

#define UNUSED_QPN	0xabcde
#define FIRST_NEW	100	/* The number of the first message after the reset. */

/* Leaves the next entry among the last five of a ring of DEPTH. */
static int advance_ring(struct rig *rig)
{
	return exchange(rig, (1 + below(rig, 3)) * DEPTH - 1 - below(rig, 5));
}

static int wrap_ring(struct trial *trial)
{
	struct rig *rig = &trial->rig;

	TRY(advance_ring(rig));
	EXPECT_EQ(keep_receives(trial, 9), 9);
	/* No later completion ever frees the entries of these. */
	for (int i = 0; i < 6 && rig->type == IB_QPT_UD; i++) {
		struct work *send = new_message(rig, 1);

		send->send.send_flags = 0;
		send->ud.remote_qpn = UNUSED_QPN;
		TRY(keep_send(trial, send));
	}
	return 0;
}

static int fill_ring(struct trial *trial)
{
	int count;

	TRY(advance_ring(&trial->rig));
	count = keep_receives(trial, SLOTS - 1);
	EXPECT(count >= DEPTH && count < SLOTS - 1);
	return 0;
}

/* The card completes seven sends and seven receives of a full ring, and nobody polls them. */
static int leave_unpolled(struct trial *trial)
{
	struct rig *rig = &trial->rig;
	unsigned long deadline = jiffies + PATIENCE;
	u8 last = 7;

	TRY(fill_ring(trial));
	memset(rig->b.buffer, 0, BUFFER_SIZE);
	for (u8 number = 1; number <= last; number++)
		TRY(keep_send(trial, new_message(rig, number)));
	while (!memchr(rig->b.buffer, last, BUFFER_SIZE)) {
		EXPECT(time_before(jiffies, deadline));
		fsleep(1000);
	}
	return 0;
}

/*
 * Each receive completes once, with a whole message that no other has. One that the card had filled
 * before the reset may keep that message, or wait for another.
 */
static int ring_is_whole(struct trial *trial)
{
	struct rig *rig = &trial->rig;
	struct work *burst[DEPTH], *last;
	DECLARE_BITMAP(seen, 256) = {};
	int waiting = 0, previous = 0;

	poll_by_hand(rig);
	for (int i = 0; i < trial->receive_count; i++)
		waiting += !trial->receives[i]->completions;
	for (int i = 0; i < waiting; i++)
		TRY(status_of(rig, post(rig, new_message(rig, FIRST_NEW + i))));
	for (int i = 0; i < trial->receive_count; i++) {
		int number = message_in(rig, trial->receives[i], i);

		EXPECT(number > 0 && !__test_and_set_bit(number, seen));
		EXPECT(rig->srq || number > previous);
		previous = number;
	}
	for (int i = 0; i < waiting; i++)
		EXPECT(test_bit(FIRST_NEW + i, seen));

	/* Both rings have all their room, and go round. */
	for (int i = 0; i < DEPTH; i++)
		KEEP(burst[i], receive_into(rig, i));
	for (int i = 0; i < DEPTH; i++)
		KEEP(last, post(rig, new_message(rig, 1)));
	TRY(status_of(rig, last));
	for (int i = 0; i < DEPTH; i++)
		EXPECT_EQ(message_in(rig, burst[i], i), 1);
	TRY(exchange(rig, 3 * DEPTH));

	for (int i = 0; i < trial->receive_count; i++)
		EXPECT_EQ(trial->receives[i]->completions, 1);
	for (int i = 0; i < trial->send_count; i++) {
		struct work *send = trial->sends[i];

		if (send->send.send_flags & IB_SEND_SIGNALED)
			EXPECT_EQ(send->completions, 1);
		EXPECT(send->completions <= 1);
		EXPECT(send->wc.status == IB_WC_SUCCESS || send->wc.status == IB_WC_WR_FLUSH_ERR);
	}
	return 0;
}

#endif /* IB_SURVIVOR_RINGS_H */
