/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Two CPUs on one CQ. Each has a QP whose sends and receives all complete there.
 *
 * The CPUs take strict turns, so the counts can be repeated and no lock is ever contended. In a
 * round they post a batch of messages alternately, and then each polls half of the completions.
 */

#include <linux/workqueue.h>

#include "fixture.h"

#define CPUS 2

struct sharing {
	struct ib_cq *cq;
	struct ib_qp *qps[CPUS];
	enum step step;
	int batch;
	/* The CPU that posts next. */
	int poster;
	/* The completions that this round has polled. */
	int polled;
};

static long post_in_turn(void *data)
{
	struct sharing *it = data;
	struct ib_qp *qp = it->qps[it->poster];
	int error;

	sends[0].wr.wr_id = recvs[0].wr_id = it->poster;
	error = SAMPLE_IF(it->step == POST_RECV, ib_post_recv(qp, recvs, NULL)) ?:
		SAMPLE_IF(it->step == POST_SEND, ib_post_send(qp, &sends[0].wr, NULL));
	/* The message completes before the other CPU's, so the QPs alternate in the CQ. */
	mark(MARK_PAUSE);
	return error;
}

static int poll_more(struct sharing *it, int most)
{
	int count = ib_poll_cq(it->cq, most, completions + it->polled);

	it->polled += max(count, 0);
	return min(count, 0);
}

static long poll_first_half(void *data)
{
	struct sharing *it = data;
	int error;

	if (it->step == POLL_CQ)
		mark(MARK_BEGIN);
	error = poll_more(it, it->batch);
	mark(MARK_SUSPEND);
	return error;
}

static long poll_second_half(void *data)
{
	struct sharing *it = data;
	int error;

	mark(MARK_RESUME);
	error = poll_more(it, it->batch);
	if (it->polled == 2 * it->batch)
		mark(MARK_END);
	else
		mark(MARK_DISCARD);
	return error;
}

/* Polls any completions that came too late for the sample, and checks them all. */
static int finish_sharing(struct sharing *it)
{
	unsigned long deadline = jiffies + PATIENCE;
	int error = 0;

	while (!error && it->polled < 2 * it->batch) {
		if (time_after(jiffies, deadline))
			return -ETIMEDOUT;
		fsleep(1000);
		error = poll_more(it, 2 * it->batch - it->polled);
	}
	for (struct ib_wc *wc = completions; wc < completions + it->polled; wc++)
		if (wc->status != IB_WC_SUCCESS || wc->wr_id >= CPUS || wc->qp != it->qps[wc->wr_id])
			return -EIO;
	return error;
}

static int sharing_round(struct sharing *it)
{
	int error = 0;

	for (int i = 0; i < it->batch && !error; i++) {
		error = work_on_cpu(it->poster, post_in_turn, it);
		it->poster = (it->poster + 1) % CPUS;
	}
	it->polled = 0;
	return error ?: work_on_cpu(0, poll_first_half, it) ?: work_on_cpu(1, poll_second_half, it) ?:
	       finish_sharing(it);
}

static int two_cpu_series(enum step step, int batch)
{
	struct sharing it = { .cq = send_cq, .step = step, .batch = batch };
	struct rdma_ah_attr address;
	int error = cpu_online(0) && cpu_online(1) ? own_address(&address) : -ENXIO;

	for (int cpu = 0; cpu < CPUS && !error; cpu++) {
		it.qps[cpu] = create_qp_on(plain, NULL, it.cq, it.cq);
		error = PTR_ERR_OR_ZERO(it.qps[cpu]) ?: connect_qp(it.qps[cpu], &address);
	}
	prepare_requests(plain, 0, NULL, 1);
	for (int i = 0; i < ROUNDS && !error; i++)
		error = sharing_round(&it);
	for (int cpu = 0; cpu < CPUS; cpu++)
		if (!IS_ERR_OR_NULL(it.qps[cpu]))
			ib_destroy_qp(it.qps[cpu]);
	mark(MARK_END_SERIES);
	return error;
}
