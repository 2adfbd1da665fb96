/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a case remembers from step to step, and numbered messages that show where a receive went.
 */
#ifndef IB_SURVIVOR_TRIAL_H
#define IB_SURVIVOR_TRIAL_H

#define SLOT_SIZE	256
#define SLOTS		(BUFFER_SIZE / SLOT_SIZE)
#define MESSAGE_SIZE	200
#define GROUPS		3

struct trial {
	struct rig rig;
	bool was_away;
	/* Requests that were outstanding at the reset. A receive has the buffer's slot of its index. */
	struct work *receives[SLOTS], *sends[SLOTS];
	int receive_count, send_count;
	bool joined[GROUPS];
	struct grant grants[2];
	union ib_gid gid;
	u16 pkey;
};

static union ib_gid group_gid(int group)
{
	return (union ib_gid){ .raw = { 0xff, 0x12, [7] = 0x5e, [15] = group } };
}

#define GROUP_LID(group)	(0xc200 + (group))

static int set_membership(struct trial *trial, int group, bool joined)
{
	union ib_gid gid = group_gid(group);

	if (joined != trial->joined[group])
		TRY((joined ? ib_attach_mcast : ib_detach_mcast)(trial->rig.b.qp, &gid, GROUP_LID(group)));
	trial->joined[group] = joined;
	return 0;
}

/* Leaves a rig that rig_init() can fill again. */
static int destroy_all(struct trial *trial)
{
	struct rig *rig = &trial->rig;

	for (int group = 0; group < GROUPS; group++)
		set_membership(trial, group, false);
	rig_free(rig);
	rig->pd = NULL;
	rig->srq = NULL;
	rig->ah = NULL;
	memset(rig->mrs, 0, sizeof(rig->mrs));
	rig->a = (struct end){ .lid = rig->a.lid };
	rig->b = (struct end){ .lid = rig->b.lid };
	return 0;
}

static void poll_by_hand(struct rig *rig)
{
	if (!rig->polled_by_hand)
		return;
	ib_process_cq_direct(rig->a.cq, -1);
	ib_process_cq_direct(rig->b.cq, -1);
}

/* As outcome(), for either kind of CQ. */
static int status_of(struct rig *rig, struct work *work)
{
	unsigned long deadline = jiffies + PATIENCE;

	while (rig->polled_by_hand && !IS_ERR(work) && !work->completions) {
		if (time_after(jiffies, deadline))
			return -ETIMEDOUT;
		poll_by_hand(rig);
		fsleep(1000);
	}
	return outcome(work);
}

/* A message fills its receive, so it is cut short if the receive has lost a segment. */
static struct work *receive_into(struct rig *rig, int slot)
{
	return post_receive(rig, slot * SLOT_SIZE, header_size(rig) + MESSAGE_SIZE);
}

/* Every byte of a message is its number. */
static struct work *new_message(struct rig *rig, u8 number)
{
	u32 offset = number % SLOTS * SLOT_SIZE;

	memset(rig->a.buffer + offset, number, MESSAGE_SIZE);
	return new_send(rig, IB_WR_SEND, offset, MESSAGE_SIZE);
}

/* Waits for a receive, and returns the number of the message in its slot. */
static int message_in(struct rig *rig, struct work *receive, int slot)
{
	u8 *data = rig->b.buffer + slot * SLOT_SIZE + header_size(rig);

	TRY(status_of(rig, receive));
	EXPECT_EQ(receive->wc.byte_len, header_size(rig) + MESSAGE_SIZE);
	EXPECT(!memchr_inv(data, data[0], MESSAGE_SIZE));
	return data[0];
}

static int exchange(struct rig *rig, int count)
{
	for (int number = 1; number <= count; number++) {
		struct work *receive = receive_into(rig, SLOTS - 1);

		TRY(status_of(rig, post(rig, new_message(rig, number))));
		EXPECT_EQ(message_in(rig, receive, SLOTS - 1), number);
	}
	return 0;
}

/* Returns how many of them the ring has taken. */
static int keep_receives(struct trial *trial, int count)
{
	for (int i = 0; i < count; i++) {
		struct work *receive = receive_into(&trial->rig, trial->receive_count);

		if (IS_ERR(receive))
			return i;
		trial->receives[trial->receive_count++] = receive;
	}
	return count;
}

static int keep_send(struct trial *trial, struct work *send)
{
	KEEP(trial->sends[trial->send_count], post(&trial->rig, send));
	trial->send_count++;
	return 0;
}

#endif /* IB_SURVIVOR_TRIAL_H */
